"""Writes a report in each format for data, and lists the writers of all formats."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from soundstudy.results.report.columns import Line
from soundstudy.results.report.documents import to_html, to_markdown
from soundstudy.results.report.latex import to_latex
from soundstudy.results.report.method import method
from soundstudy.results.report.notes import status_and_notes
from soundstudy.results.report.pivot import pivoted_records
from soundstudy.results.report.selection import Report
from soundstudy.results.rows import Row, changed, scored, with_dotted_scores
from soundstudy.text import csv_cells, one_line, utf_8

Lines = Iterable[Sequence[object]]

_NESTED = {
    "folds",
    "classes",
    "confusion",
    "coverage_curve",
    "events",
    "published",
    "cause",
    "environments",
    "test_on",
    "curves",
    "recall_curve",
    "curve",
}
_NAMES = ("dataset", "model", "precision", "protocol", "marks")
_SHARES = re.compile(r"(accuracy|f1|recall|precision|baseline|coverage|cpu_load|_rate)\w*$")


def to_json(report: Report) -> bytes:
    """Writes one row to a line, since a row holds matrices."""
    is_whole = not (report.pivot or report.keys)
    records: Sequence[Line] = remarked_rows(report) if is_whole else _records(report)
    lines = ",\n".join(json.dumps(record, allow_nan=False) for record in records)
    return f"[\n{lines}\n]\n".encode()


def to_csv(report: Report) -> bytes:
    return csv_bytes(_lines(_records(report)))


def csv_bytes(lines: Lines) -> bytes:
    stream = io.StringIO()
    csv.writer(stream).writerows(map(csv_cells, lines))
    return utf_8(stream.getvalue())


def to_xlsx(report: Report) -> bytes:
    from openpyxl import Workbook

    sheets = {"results": _records(report)}
    for key in ("folds", "classes", "events"):
        sheets[key] = list(_part_records(report, key))
    sheets["method"] = [
        {"topic": title, "text": text}
        for title, texts in method(report.lines).items()
        for text in texts
    ]
    book = Workbook()
    book.remove(book.active)
    for title, records in sheets.items():
        if records:
            _fill(book.create_sheet(title), records)
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def _part_records(report: Report, key: str) -> Iterator[dict[str, Any]]:
    """Yields a record for each of the folds, classes or events of each row."""
    for row in scored(report.rows):
        names = _flat({name: row[name] for name in (*_names(report), "platform")})
        for part in row[key] or ():
            # A class has a precision too.
            own = {"class_precision" if name == "precision" else name: part[name] for name in part}
            yield names | _flat(own)


def _fill(sheet: Any, records: Sequence[Line]) -> None:
    from openpyxl.styles import Font

    for column_number, values in enumerate(zip(*_lines(records), strict=True), 1):
        holds_shares = _SHARES.search(str(values[0]))
        for line_number, value in enumerate(values, 1):
            cell = sheet.cell(line_number, column_number)
            cell.value = one_line(value) if isinstance(value, str) else value
            if isinstance(value, str):
                cell.data_type = "s"  # or a name that starts with = would be a formula
            elif isinstance(value, float) and holds_shares:
                cell.number_format = "0.0%"
        title = sheet.cell(1, column_number)
        title.font = Font(bold=True)
        longest = max(len(value) for value in values if isinstance(value, str))
        sheet.column_dimensions[title.column_letter].width = min(max(longest, 8) + 3, 50)
    sheet.freeze_panes = "C2"
    sheet.auto_filter.ref = sheet.dimensions


def remarked_rows(report: Report) -> list[Row]:
    """Returns the rows with the report's remarks among their notes, as data has no other place."""
    return [changed(row, notes=[*row["notes"], *report.remarks]) for row in report.rows]


def _names(report: Report) -> tuple[str, ...]:
    return ("study", *_NAMES) if report.names else _NAMES


def _records(report: Report) -> list[dict[str, Any]]:
    """Returns the lines of the main table as flat data, with the keys that were chosen."""
    records = list(map(_flat, remarked_rows(report)))
    if report.pivot:
        return pivoted_records(records, _names(report), report.keys)
    if report.keys:
        return [{key: record.get(key) for key in report.keys} for record in records]
    if report.names:  # of several studies, whose names then come first
        return [{"study": record["study"]} | record for record in records]
    return records


def _flat(row: Line) -> dict[str, Any]:
    row = with_dotted_scores(row) if "environments" in row else row
    flat = {key: value for key, value in row.items() if key not in _NESTED}
    if "notes" in row:
        flat["notes"] = " ".join(status_and_notes(row))
    for name, part in (flat.pop("power_parts", None) or {}).items():
        flat[f"power_{name}_mw"], flat[f"power_{name}_source"] = part["mw"], part["source"]
    for key, value in flat.items():
        if isinstance(value, dict):
            flat[key] = "; ".join(f"{name}: {text}" for name, text in value.items())
        elif isinstance(value, list):
            flat[key] = "; ".join(map(str, value))
    return flat


def _lines(records: Iterable[Line]) -> Iterator[list[object]]:
    records = list(records)
    header = list(dict.fromkeys(key for record in records for key in record))
    yield [*header]
    for record in records:
        yield [record.get(key) for key in header]


WRITERS: dict[str, Callable[[Report], bytes]] = {
    "md": to_markdown,
    "csv": to_csv,
    "json": to_json,
    "latex": to_latex,
    "xlsx": to_xlsx,
    "html": to_html,
}
