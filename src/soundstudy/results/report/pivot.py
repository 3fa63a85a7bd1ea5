"""Puts platforms side by side, for tables and for data alike."""

from collections.abc import Sequence
from typing import Any

from soundstudy.results.report import columns
from soundstudy.results.report.columns import CANDIDATE, Column, Line, Table, make_table
from soundstudy.results.rows import grouped

_SAME_LINE = ("study", "dataset", "protocol", "model", "precision")


def side_by_side(rows: Sequence[Line]) -> list[dict[str, Any]]:
    """Returns a line for each model and precision, with its rows under `platforms`."""
    lines = []
    for same in grouped(rows, *_SAME_LINE):
        line = {**same[0], "platforms": {row["platform"]: row for row in same}}
        for row in same:
            line |= {f"{row['platform']} {key}": value for key, value in row.items()}
        lines.append(line)
    return lines


def pivoted_table(table: Table) -> Table:
    names = [each for each in table.columns if each.names_line and each != columns.PLATFORM]
    shown = [column for column in table.columns if not column.names_line]
    platforms = dict.fromkeys(row["platform"] for row in table.rows)
    wanted = [_on_platform(column, platform) for platform in platforms for column in shown]
    lines = side_by_side(table.rows)
    return make_table("Results by platform", [*(names or CANDIDATE), *wanted], lines, table.notes)


def _on_platform(column: Column, platform: str) -> Column:
    def text(line: Line) -> str:
        return column.text(line["platforms"][platform]) if platform in line["platforms"] else ""

    return Column(f"{platform} {column.title}", text, column.key and f"{platform} {column.key}")


def pivoted_records(
    records: Sequence[Line], names: Sequence[str], keys: Sequence[str]
) -> list[dict[str, Any]]:
    """Keeps the `names` of each line, and each platform's `keys`: by default, all that it has."""
    keys = [key for key in keys or _keys(records) if key not in (*names, "platform")]
    pivoted = []
    for line in side_by_side(records):
        wanted = [f"{platform} {key}" for platform in line["platforms"] for key in keys]
        known = [key for key in wanted if line.get(key) is not None]
        pivoted.append({key: line[key] for key in (*names, *known)})
    return pivoted


def _keys(records: Sequence[Line]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record))
