"""The Python interface: running a study and reading its rows. `model.py` uses a trained model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def run_study(
    file_or_name: str | Path,
    overrides: Sequence[str] = (),
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    remeasure: bool = False,
) -> "pd.DataFrame":
    """Runs a study as `study run` does, and returns its rows. `overrides` are those of `--set`."""
    import pandas as pd

    from soundstudy.engine import run
    from soundstudy.engine.execution.scheduler import Progress
    from soundstudy.spec.study import load_study

    study = load_study(file_or_name, overrides)
    done = run.run_study(study, run.RunOptions(jobs, cluster, remeasure), Progress())
    return pd.DataFrame(done.rows)


def load_rows(file_or_name: str | Path, *others: str | Path) -> "pd.DataFrame":
    """Reads the rows of a study's latest run from MLflow, or compares those of several studies."""
    import pandas as pd

    from soundstudy.results.report.formats import remarked_rows
    from soundstudy.results.tracking.store import read_report
    from soundstudy.spec.study import study_name

    report = read_report([study_name(study) for study in (file_or_name, *others)])
    return pd.DataFrame(remarked_rows(report))
