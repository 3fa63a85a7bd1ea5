"""The notes on a report's rows."""

from collections.abc import Sequence

from soundstudy.records.outcome import TEST_ON
from soundstudy.results.report import columns
from soundstudy.results.report.causes import row_names
from soundstudy.results.report.columns import Line
from soundstudy.results.report.tasks import task_of
from soundstudy.results.rows import Row, other_places
from soundstudy.text import counted, one_line

LEAKING_NOTE = (
    "leaking: windows of one recording are on both sides of the split, which inflates the scores. "
    "Such rows are never ranked."
)
_DOUBTS = {
    "marginal": "marginal: the range of its load holds the budget, so only the device can tell.",
    "unknown": "unknown: a figure that the budget limits is not known without real hardware.",
}
_MEMORY = {
    "process": "RAM is what the model adds to a process's memory; flash is the model files.",
    "firmware": "RAM and flash are the firmware's, stack included.",
}
_SCOPES = (("platform",), ("dataset",), ("compared_study",), ("model",), ("model", "platform"))


def has_figures(row: Line) -> bool:
    """A row that failed can have figures too, which are those of an earlier run."""
    return row["latency_ms"] is not None


def status_and_notes(row: Line) -> list[str]:
    """Returns a row's notes, led by the reason if it did not run."""
    status = [] if row["status"] == "ok" else [f"{row['status']}: {row['reason']}"]
    return status + row_notes(row)


def row_notes(row: Line, has_costs: bool = True) -> list[str]:
    """Returns the caveats on a row's figures."""
    notes = []
    if row["synthetic"]:
        notes.append("synthetic: generated sounds, which say nothing of real recordings.")
    if row["partial"]:
        published = ", so not comparable with published figures" if _is_published(row) else ""
        notes.append(f"partial: only a part of the dataset{published}.")
    if row["skipped_clips"]:
        notes.append(f"{counted(row['skipped_clips'], 'unreadable clip')} skipped.")
    if row["leaking"]:
        notes.append(LEAKING_NOTE)
    if row["latency_source"] and has_costs:
        notes.append(_timing_note(row))
    if row["budget_verdict"] in _DOUBTS:
        notes.append(_DOUBTS[row["budget_verdict"]])
    return [*notes, *task_of(row).notes(row), *row["notes"]]


def _is_published(row: Line) -> bool:
    return "citation" in row["credit"]


def place_notes(rows: list[Row]) -> list[str]:
    """Returns a sentence on each kind of sound that was scored beside the clean test clips."""
    notes = [
        f"{columns.place_text(place, scores)}: "
        f"{'' if place == TEST_ON else 'the test clips with '}{scores['steps']}."
        for row in rows
        for place, scores in other_places(row).items()
    ]
    return list(dict.fromkeys(notes))


def footnotes(rows: list[Row], has_costs: bool) -> tuple[list[str], list[str]]:
    """Returns the notes under a table, and each row's references to them, such as "[1] [3]".

    The notes on all the rows of a dataset, platform or model share a line under that name, with
    no number. So do those on rows without figures, which have no line in the table to carry one.
    """
    rows_of: dict[str, list[int]] = {}
    for index, row in enumerate(rows):
        for note in row_notes(row, has_costs):
            rows_of.setdefault(one_line(note), []).append(index)
    listed = [row for row in rows if has_figures(row)]
    named: dict[str, list[str]] = {}
    numbered: dict[tuple[int, ...], list[str]] = {}
    for note, indices in rows_of.items():
        in_table = tuple(index for index in indices if has_figures(rows[index]))
        if not in_table:
            named.setdefault(row_names([rows[index] for index in indices], rows), []).append(note)
        elif scope := _scope([rows[index] for index in in_table], listed):
            named.setdefault(scope, []).append(note)
        else:
            numbered.setdefault(in_table, []).append(note)
    numbers = {indices: f"[{number}]" for number, indices in enumerate(numbered, 1)}
    lines = [f"{scope}: {_joined(notes)}" for scope, notes in named.items()]
    lines += [f"{numbers[indices]} {_joined(notes)}" for indices, notes in numbered.items()]
    references: list[list[str]] = [[] for _ in rows]
    for in_table, number in numbers.items():
        for index in in_table:
            references[index].append(number)
    return lines, list(map(" ".join, references))


def _joined(notes: list[str]) -> str:
    return " ".join(note if note.endswith((".", "!", "?")) else f"{note}." for note in notes)


def _scope(noted: list[Row], rows: Sequence[Row]) -> str | None:
    """Returns the name that exactly these rows share, such as their platform's, if there is one."""
    if len(noted) == len(rows):
        return "all rows"
    for keys in _SCOPES:
        names = [noted[0].get(key) for key in keys]
        if all(names) and noted == [r for r in rows if [r.get(key) for key in keys] == names]:
            return one_line(" on ".join(map(str, names)))
    return None


def _timing_note(row: Line) -> str:
    threads = f", {counted(int(row['threads']), 'thread')}" if row["threads"] else ""
    date = f" on {row['timed_at'][:10]}" if row["latency_source"] == "measured" else ""
    sentences = [f"Times {row['latency_source']}{date} ({row['device']}{threads})."]
    if row["scored_on"]:
        sentences.append(f"Scored on {row['scored_on']}.")
    return " ".join([*sentences, _MEMORY[row["ram_kind"]]])
