"""Says why rows did not run: for each row, or in one line for each cause."""

from collections.abc import Sequence
from dataclasses import replace

from soundstudy.errors import Cause
from soundstudy.results.report.columns import Line
from soundstudy.results.rows import Row, candidate_name, grouped
from soundstudy.text import counted, first_few, one_line

HEADING = "Did not run"
_NAMED_MODELS = 4
_IN_PLAIN_WORDS = {
    "unsupported": "It cannot run there",
    "unavailable": "It needs a device or a tool",
    "failed": "It failed",
}


def why_not_run(row: Line) -> str:
    """Returns why a row did not run, to stand in place of its figures."""
    reason = row["reason"]
    return _IN_PLAIN_WORDS[row["status"]] + (f": {reason}" if reason else ".")


def cause_lines(rows: list[Row]) -> list[str]:
    """Returns a line for each cause, which names the rows, says why, and says what to do."""
    by_cause: dict[object, list[Row]] = {}
    for row in rows:
        if row["status"] != "ok":
            cause = _cause(row)
            by_cause.setdefault((row["status"], cause.what, cause.remedy), []).append(row)
    return [
        one_line(
            f"{same[0]['status']}, {counted(len(same), 'row')} ({row_names(same, rows)}): "
            + _shared_reason(same)
        )
        for same in by_cause.values()
    ]


def _cause(row: Row) -> Cause:
    return Cause.from_json(row["cause"]) if row["cause"] else Cause("no reason is known.")


def _shared_reason(rows: list[Row]) -> str:
    """Words one reason for several rows, with the range of their amounts and the first detail."""
    causes = list(map(_cause, rows))
    first = causes[0]
    if first.detail and any(cause.detail != first.detail for cause in causes):
        first = replace(first, detail=f"For {candidate_name(rows[0])}: {first.detail}")
    amounts = zip(*(cause.amounts for cause in causes), strict=False)
    return first.told_with([_span(min(same), max(same)) for same in amounts])


def _span(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def row_names(some: Sequence[Row], rows: Sequence[Row]) -> str:
    """Names some of the rows in few words, such as "all on rpi4; int8 on rpi4-coral"."""
    dataset_count = len(grouped(rows, "dataset"))
    where: dict[str, dict[str, list[str]]] = {}
    for group in grouped(some, "dataset", "platform"):
        dataset, platform = group[0]["dataset"], group[0]["platform"]
        peers = [row for row in rows if (row["dataset"], row["platform"]) == (dataset, platform)]
        where.setdefault(_models(group, peers), {}).setdefault(platform, []).append(dataset)

    def place(platform: str, datasets: list[str]) -> str:
        if len(datasets) == dataset_count:
            return platform
        return f"{platform} for {', '.join(datasets)}"

    return "; ".join(
        f"{models} on {', '.join(place(*each) for each in platforms.items())}"
        for models, platforms in where.items()
    )


def _models(some: list[Row], peers: list[Row]) -> str:
    """Names some of a platform's rows, by their precision or model alone where that is enough."""
    names = set(map(candidate_name, some))

    def are_all(key: str, value: str) -> bool:
        return all(candidate_name(row) in names for row in peers if row[key] == value)

    if len(names) == 1:
        return candidate_name(some[0])
    if names == set(map(candidate_name, peers)):
        return "every model"
    precisions = list(dict.fromkeys(row["precision"] for row in some))
    if all(are_all("precision", precision) for precision in precisions):
        return " and ".join(precisions)
    short = (r["model"] if are_all("model", r["model"]) else candidate_name(r) for r in some)
    return first_few(list(dict.fromkeys(short)), _NAMED_MODELS)
