"""The main table alone, cut down to fit a column of a paper."""

import re
from dataclasses import replace

from soundstudy.errors import InputError
from soundstudy.results.report import columns
from soundstudy.results.report.columns import IDENTITY, Column, Line, Table, make_table
from soundstudy.results.report.devices import chief_scores
from soundstudy.results.report.notes import has_figures
from soundstudy.results.report.pivot import pivoted_table
from soundstudy.results.report.selection import Report
from soundstudy.results.report.tables import chosen_column
from soundstudy.results.rows import Row

_TIME = re.compile(r"(?<!published_)(latency|p95|frontend|model|backbone|head)_ms$|^cpu_load$")
_INTERVAL_NOTE = "In brackets, 95% intervals."


def bare_table(report: Report) -> Table:
    """Returns the table, with notes that give only the caveats, such as what was emulated."""
    rows = [row for row in report.lines if has_figures(row)]
    if not rows:
        raise InputError("--bare has no table to write, since none of these rows ran.")
    wanted, notes = _scores_with_intervals(report, rows)
    if columns.DATASET not in wanted:
        dataset, *others = dict.fromkeys(map(columns.dataset_text, rows))
        if others:  # scores on different clips must not pass for rivals
            wanted.insert(0, columns.DATASET)
        elif rows[0]["marks"]:
            notes.insert(0, f"{dataset}.")
    if columns.SOURCE not in wanted and any(map(_is_time, wanted)):
        wanted = [columns.marked(each) if _is_time(each) else each for each in wanted]
        notes += columns.source_notes(rows)
    if columns.MODEL in wanted and any(row["may_know_test_clips"] for row in rows):
        wanted[wanted.index(columns.MODEL)] = replace(columns.MODEL, text=_warned_model)
        notes.append(columns.TRAINED_ON_TEST_NOTE)
    if "ram_bytes" in report.keys and columns.RAM_KIND not in wanted:
        notes += _ram_kinds(rows)
    table = Table("Results", wanted, rows, notes)
    return pivoted_table(table) if report.pivot else table


def _scores_with_intervals(report: Report, rows: list[Row]) -> tuple[list[Column], list[str]]:
    """Every score that `--columns` names gets its interval. By default, only the ranking one."""
    if report.keys:
        wanted = [chosen_column(key, rows) for key in report.keys]
        keys = {key for key in report.keys if f"{key}_ci_low" not in report.keys}
    else:
        names = [c for c in IDENTITY if c == columns.MODEL or len(set(map(c.text, rows))) > 1]
        usual = [*names, *chief_scores(rows), columns.timed("latency_ms")]
        wanted = [_without_spread(column) for column in make_table("", usual, rows).columns]
        keys = {columns.dotted(row["ranked_in"], row["ranked_by"]) for row in rows}
    keys = {key for key in keys if any(row.get(f"{key}_ci_low") is not None for row in rows)}
    wanted = [_with_interval(each, rows[0]) if each.key in keys else each for each in wanted]
    return wanted, [_INTERVAL_NOTE] if keys else []


def _without_spread(column: Column) -> Column:
    return columns.figure("accuracy") if column.key == "accuracy" else column


def _with_interval(column: Column, first: Row) -> Column:
    key = column.key or ""
    kind = key.rpartition(".")[2]

    def number(value: float) -> str:
        return columns.written_for(first, kind, value).removesuffix("%")

    def text(row: Line) -> str:
        value, low, high = (row.get(key + end) for end in ("", "_ci_low", "_ci_high"))
        if value is None:
            return ""
        if low is None or high is None:
            return number(value)
        between = " to " if low < 0 else "–"
        return f"{number(value)} [{number(low)}{between}{number(high)}]"

    is_share = columns.written_for(first, kind, 1).endswith("%")
    return replace(column, title=f"{column.title} (%)" if is_share else column.title, text=text)


def _is_time(column: Column) -> bool:
    return bool(_TIME.search(column.key or ""))


def _warned_model(row: Line) -> str:
    return columns.MODEL.text(row) + columns.trained_on_test_sign(row)


def _ram_kinds(rows: list[Row]) -> list[str]:
    platforms: dict[object, dict[str, None]] = {}
    for row in rows:
        platforms.setdefault(row.get("ram_kind"), {})[row["platform"]] = None
    kinds = (f"the {kind}'s on {', '.join(names)}" for kind, names in platforms.items())
    return [f"RAM is {' and '.join(kinds)}."]
