"""Text that a spreadsheet shows and never runs."""

from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def csv_cells(values: Iterable[object]) -> list[object]:
    return [as_text(value) if isinstance(value, str) else value for value in values]


def as_text(value: str) -> str:
    """For a CSV cell that holds a name. Quoting it is the CSV writer's job.

    A leading apostrophe is doubled, so that dropping one always gives the name back.
    """
    risky = value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r", "\n", "'"))
    return f"'{value}" if risky else value
