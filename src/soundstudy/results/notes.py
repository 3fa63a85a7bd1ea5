"""What must be said wherever a row's figures are shown."""

from dataclasses import dataclass

from soundstudy.plain_text import one_line
from soundstudy.records.measurement import EMULATION_MARGIN
from soundstudy.results.rows import Row
from soundstudy.results.units import counted

_MEMORY = {
    "process": "RAM is what the model adds to a process's memory; flash is the model files.",
    "firmware": "RAM and flash are the firmware's, stack included.",
}
_SCOPES = (("platform",), ("dataset",), ("model",), ("model", "platform"))


@dataclass(frozen=True)
class Footnotes:
    lines: list[str]
    references: list[str]  # for each row, such as "[1] [3]"


def row_notes(row: Row) -> list[str]:
    notes = {
        f"{row['status']}: {row['reason']}": row["status"] != "ok",
        "synthetic: generated sounds, which say nothing of real recordings.": row["synthetic"],
        "partial: only a part of the dataset, so not comparable with published figures.": (
            row["partial"]
        ),
        f"{counted(row['skipped_clips'], 'unreadable clip')} skipped.": row["skipped_clips"],
        "leaking: windows of one recording are on both sides of the split, which inflates "
        "the scores. Such rows are never ranked.": row["leaking"],
        "Ranked by macro F1, since the classes are very unequal.": (
            row["ranked_by"] == "f1_macro" and not row["leaking"]
        ),
        _timing_note(row): row["latency_source"],
        f"marginal: the emulated load is within {EMULATION_MARGIN:.0%} of the budget, so only "
        "a board can tell.": row["budget_verdict"] == "marginal",
    }
    return [*(note for note, applies in notes.items() if applies), *row["notes"]]


def footnotes(rows: list[Row]) -> Footnotes:
    """A note on all the rows of a dataset, platform or model stands under that name."""
    rows_of: dict[str, list[int]] = {}
    for index, row in enumerate(rows):
        for note in row_notes(row):
            rows_of.setdefault(one_line(note), []).append(index)
    named: dict[str, list[str]] = {}
    numbered: list[str] = []
    references: list[list[str]] = [[] for _ in rows]
    for note, indices in rows_of.items():
        if scope := _scope(rows, indices):
            named.setdefault(scope, []).append(note)
            continue
        number = f"[{len(numbered) + 1}]"
        numbered.append(f"{number} {note}")
        for index in indices:
            references[index].append(number)
    lines = [f"{scope}: {note}" for scope, notes in named.items() for note in notes]
    return Footnotes(lines + numbered, [" ".join(numbers) for numbers in references])


def _scope(rows: list[Row], indices: list[int]) -> str | None:
    noted = [rows[index] for index in indices]
    if len(noted) == len(rows):
        return "all rows"
    # A note on figures need not name the rows that have none.
    peers = [row for row in rows if row["status"] == "ok"]
    if any(row["status"] != "ok" for row in noted):
        peers = rows
    for keys in _SCOPES:
        names = [noted[0][key] for key in keys]
        members = [row for row in peers if [row[key] for key in keys] == names]
        if members == noted:
            return one_line(" on ".join(names))
    return None


def _timing_note(row: Row) -> str:
    if not row["latency_source"]:
        return ""
    threads = f", {counted(int(row['threads']), 'thread')}" if row["threads"] else ""
    return (
        f"Times {row['latency_source']} on {row['timed_at'][:10]} ({row['device']}{threads}). "
        + _MEMORY[row["ram_kind"]]
    )
