"""The code that computes a row. When it changes, logged rows are computed again and superseded.

Plots, formats and the store have no part in it, so changing them logs nothing twice.
"""

_RESULTS = (
    *("accuracy", "costs", "detection", "metrics", "predictions", "provenance", "rows"),
    *("scores", "statistics"),
)
ROW_CODE = (
    *(f"soundstudy.results.{name}" for name in _RESULTS),
    "soundstudy.monitoring.answers",
    "soundstudy.monitoring.events",
    "soundstudy.agent.decisions",
    "soundstudy.records.measurement",  # the budget's verdict and the latency's median
)
