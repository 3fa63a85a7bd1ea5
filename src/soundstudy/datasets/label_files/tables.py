"""Reads tables as spreadsheets and editors save them, and the numbers and times in their cells."""

import csv
import io
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from soundstudy.datasets.classes import DROPPED
from soundstudy.errors import InputError
from soundstudy.text import first_few, from_text, normalised, normalised_words

_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.I)
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Thousands separators that cannot be decimal marks: 1,200.5 and 1.200,5 and 1 200.
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:([,.])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+|([ '])\d{3}\b.*)")
_CLOCK = re.compile(r"(?:(\d{1,9}):(?=[0-5]?\d:))?(\d{1,9}):([0-5]\d([.,]\d+)?)")
MAX_TABLE_BYTES = 200 * 10**6
_NO_ANSWERS = ("(unknown)", "(quiet)")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
# Between tabs, a quote that does not enclose its cell is a letter of it, such as a ditto mark.
_LONE_QUOTE = re.compile(r'(?<![^\t\n]) *"(?!(?:[^"\t]|"")*" *(?:[\t\n]|\Z))')

_Lines = Iterator[tuple[int, list[str]]]  # the number and the cells of each line that is not empty


@dataclass(frozen=True)
class TableRow:
    """Holds a line of a table by the names of its columns. Its errors name the file and line."""

    path: Path
    line: int
    cells: dict[str, str]

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}:{self.line}: {message}")

    def optional(self, column: str) -> str:
        return self.cells.get(column, "")

    def text(self, column: str) -> str:
        if not self.optional(column):
            raise self.error(f"`{column}` is empty. Fill it in, or delete the row.")
        return self.cells[column]

    def label(self) -> str:
        """Returns the label. One that is blank, or that gives no class, is a dropped span's."""
        label = from_text(self.optional("label"))
        return DROPPED if label in _NO_ANSWERS else label

    def whole_number(self, column: str) -> int:
        text = self.text(column)
        if not (match := re.fullmatch(r"(\d{1,9})([.,]0+)?", text)):
            raise self.error(f"`{column}` is '{text}'. Write a whole number, such as 1.")
        return int(match[1])

    def seconds(self, column: str) -> float:
        if (value := as_seconds(self.text(column))) is None:
            raise self.error(
                f"`{column}` is '{self.text(column)}'. Write the time from the start of the file "
                "in seconds, such as 75.5, or as on a clock, such as 1:15.5 or 0:01:15.5."
            )
        return value

    def span(self) -> tuple[float, float | None]:
        """Returns the start and the end in seconds. No end means the end of the file."""
        start_s = self.seconds("start") if self.optional("start") else 0.0
        end_s = self.seconds("end") if self.optional("end") else None
        if end_s is not None and end_s <= start_s:
            raise self.error(
                f"the label runs from {start_s:g} s to {end_s:g} s, so it holds no sound. "
                "Give it an end after its start, or delete it."
            )
        return start_s, end_s

    def band_hz(self) -> tuple[float, float] | None:
        """Returns the label's lowest and highest frequency.

        A selection in a waveform runs from 0 Hz to the top, which says nothing of its sound.
        """
        low_hz, high_hz = as_seconds(self.optional("low")), as_seconds(self.optional("high"))
        return (low_hz, high_hz) if low_hz and high_hz and low_hz < high_hz else None

    def is_marker(self) -> bool:
        """A marker, or point label, ends where it starts."""
        has_times = self.optional("start") and self.optional("end")
        return bool(has_times) and self.seconds("start") == self.seconds("end")


def as_seconds(text: str) -> float | None:
    """Reads seconds, minutes:seconds or hours:minutes:seconds. Anything else gives None."""
    plain = unicodedata.normalize("NFKC", text)
    if grouped := _THOUSANDS.fullmatch(plain):
        plain = plain.replace(grouped[1] or grouped[2], "")
    if clock := _CLOCK.fullmatch(plain):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    if _NUMBER.fullmatch(plain) and math.isfinite(value := float(plain.replace(",", "."))):
        return value
    return None


def marker_notes(markers: Sequence[TableRow]) -> list[str]:
    """Returns a note on the markers that are left out, if there are any."""
    places = [f"{row.path.name}:{row.line} {row.optional('label')!r}" for row in markers]
    note = f"Markers (point labels) have no length and are not used ({len(places):,})"
    return [f"{note}: {first_few(places)}."] if places else []


def blank_notes(blanks: Sequence[TableRow]) -> list[str]:
    """Returns a note on the spans that have no label, if there are any."""
    places = [f"{row.path.name}:{row.line}" for row in blanks]
    note = f"Spans without a label are left out, and are not background ({len(places):,})"
    remedy = "Fill them in, or give the dataset a `label` if none has one."
    return [f"{note}: {first_few(places)}. {remedy}"] if places else []


def check_decimal_marks(rows: Sequence[TableRow], columns: Sequence[str], usual: str) -> None:
    """Refuses a time such as 1,234 unless the table shows that it means 1.234, and not 1234."""
    times = [(row, row.optional(column)) for row in rows for column in columns]
    doubtful = [(row, text) for row, text in times if _GROUPED.fullmatch(text)]
    if not doubtful:
        return
    plain = {text for _, text in times} - {text for _, text in doubtful}
    certain = {mark for text in plain for mark in re.findall("[.,]", text)[-1:]}
    used = certain | {text[-4] for _, text in doubtful}
    for row, text in doubtful:
        if text[-4] not in certain and (len(used) > 1 or text[-4] not in usual):
            raise row.error(
                f"'{text}' may mean {text[:-4]}{text[-3:]} s or {text[:-4]}.{text[-3:]} s. "
                "Write every time with a decimal point and no thousands separator."
            )


def read_text(path: Path) -> str:
    """Returns a label file's text. Every failure is an InputError."""
    try:
        _check_size(path, path.stat().st_size)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')."
        ) from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error


def _check_size(path: Path, size: int) -> None:
    if not path.is_file():  # a device or a pipe has no size to check
        raise InputError(f"{path}: is not a plain file. Give the label file itself.")
    if size > MAX_TABLE_BYTES:
        raise InputError(f"{path}: a label file may hold {MAX_TABLE_BYTES // 10**6} MB at most.")


def _csv_lines(path: Path, text: str, delimiter: str) -> _Lines:
    """Parses CSV. A quote that is never closed is an error, where `csv` would swallow lines."""
    if delimiter == "\t":
        # No quote opens a cell after this space, which is stripped later.
        text = _LONE_QUOTE.sub('\N{NO-BREAK SPACE}"', text)
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=delimiter, skipinitialspace=True)
    line = 1
    last_line = text.count("\n") + 2
    marks = "\n", delimiter
    with suppress(csv.Error):  # a cell of absurd size
        for cells in reader:
            if reader.line_num == last_line:
                if cells:  # a cell has swallowed the empty line that was added
                    break
                return
            if any(cell.startswith(marks) and all(m in cell for m in marks) for cell in cells):
                break  # a lone quote has swallowed the lines up to the next
            if any(filled := [normalised(cell) for cell in cells]):
                yield line, filled
            line = reader.line_num + 1
    raise InputError(f"{path}:{line}: a quote is opened and never closed. Close or remove it.")


def _sheets(path: Path) -> list[_Lines]:
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as zipped:
            _check_size(path, sum(member.file_size for member in zipped.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and the like
            closing(load_workbook(path, read_only=True, data_only=True)) as values,
            closing(load_workbook(path, read_only=True)) as formulas,
        ):
            sheets = zip(values.worksheets, formulas.worksheets, strict=True)
            return [iter(list(_sheet_lines(*pair))) for pair in sheets]
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(f"{path}: cannot be read as an .xlsx workbook ({error}).") from error


def _sheet_lines(values: Any, formulas: Any) -> _Lines:
    values.reset_dimensions()  # some programs state them wrongly
    formulas.reset_dimensions()
    for line, (cells, typed) in enumerate(zip(values.rows, formulas.values, strict=True), 1):
        if any(filled := list(map(_cell_text, cells, typed))):
            yield line, filled


def _cell_text(cell: Any, typed: object) -> str:
    value = cell.value
    if value is None:
        # A formula that was never calculated must not pass for an empty cell.
        return "" if typed is None or cell.data_type == "str" else str(typed)
    if isinstance(value, time | timedelta) and "s" not in cell.number_format.lower():
        return f"{value} (hours and minutes)"  # as a spreadsheet takes 1:15
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return normalised(str(value).removesuffix(".0") if isinstance(value, float) else str(value))


@dataclass(frozen=True)
class LabelTable:
    """Holds the rows under a header, whose names are in lower case."""

    header: list[str]
    rows: list[TableRow]
    usual_decimal_marks: str


def find_table(
    path: Path, is_header: Callable[[list[str]], bool], wanted: str, exact: Collection[str] = ()
) -> LabelTable:
    """Reads a CSV file, or the first sheet of a workbook that has such a header.

    A column with one of the `exact` names comes before another that differs from it only in case.
    """
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        readings = [(lines, ".") for lines in _sheets(path)]
    else:
        text = read_text(path)
        readings = [(_csv_lines(path, text, d), "." if d == "," else ".,") for d in _DELIMITERS]
    first = None
    for lines, marks in readings:
        header = None
        with suppress(InputError):  # quotes need not pair up under the wrong delimiter
            for line, cells in islice(lines, _HEADER_WITHIN_ROWS):
                first = first or ",".join(cells)[:80]
                names = _column_names(cells, exact)
                if is_header(names):
                    header, header_line = names, line
                    break
        if header:
            return LabelTable(header, _under_header(path, header_line, header, lines), marks)
    raise InputError(f"{path}: starts with {first or ''!r}, and no row names the columns {wanted}.")


def _column_names(cells: list[str], exact: Collection[str]) -> list[str]:
    taken = {cell.lower() for cell in cells if cell in exact}
    names = []
    for cell in map(normalised_words, cells):
        gives_way = cell.lower() in taken and cell not in exact
        names.append(f"{cell.lower()} (second)" if gives_way else cell.lower())
    return names


def read_rows(path: Path, required: Sequence[str]) -> list[TableRow]:
    """Returns the rows under the first one that names the `required` columns."""
    return find_table(path, set(required).issubset, ", ".join(required)).rows


def read_headerless(path: Path, columns: Sequence[str]) -> list[TableRow]:
    """Returns the rows of a CSV file that has these columns and does not name them."""
    return _under_header(path, 1, list(columns), _csv_lines(path, read_text(path), ","))


def _under_header(path: Path, header_line: int, header: list[str], rows: _Lines) -> list[TableRow]:
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path}:{header_line}: two columns are called `{twice[0]}`. Rename one.")
    table = []
    for line, cells in rows:
        padded = cells + [""] * len(header)
        row = TableRow(path, line, dict(zip(header, padded, strict=False)))
        if any(cells[len(header) :]):
            raise row.error(
                f"has {len(cells)} cells, but there are {len(header)} columns. "
                "Put quotes round a value that holds the separator."
            )
        table.append(row)
    return table
