"""Label tables as spreadsheets and editors save them."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from soundstudy.datasets.listing import tidy
from soundstudy.errors import InputError

MAX_TABLE_BYTES = 200 * 10**6
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.I)
_CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d([.,]\d+)?)")


@dataclass(frozen=True)
class Row:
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

    def whole_number(self, column: str) -> int:
        text = self.text(column)
        if not (match := re.fullmatch(r"(\d{1,9})([.,]0+)?", text)):
            raise self.error(f"`{column}` is '{text}'. Write a whole number, such as 1.")
        return int(match[1])

    def seconds(self, column: str) -> float:
        text = self.text(column)
        if clock := _CLOCK.fullmatch(text):
            return float(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        if _NUMBER.fullmatch(text) and math.isfinite(value := float(text.replace(",", "."))):
            return value
        raise self.error(
            f"`{column}` is '{text}'. Write seconds from the start of the file, such as 75.5, "
            "or hours:minutes:seconds, such as 0:01:15.5."
        )

    def span(self) -> tuple[float, float | None]:
        start_s = self.seconds("start") if self.optional("start") else 0.0
        end_s = self.seconds("end") if self.optional("end") else None
        if end_s is not None and end_s <= start_s:
            raise self.error(
                f"the label runs from {start_s:g} s to {end_s:g} s, so it holds no sound. "
                "Give it an end after its start, or delete it."
            )
        return start_s, end_s


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(
                f"{path}: a label file may hold {MAX_TABLE_BYTES // 10**6} MB at most."
            )
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')."
        ) from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error


def filled_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and tidied cells, without the empty rows."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(tidied := [tidy(cell) for cell in cells]):
                yield reader.line_num, tidied
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: {error}. Is a quote left open?") from error


def read_rows(path: Path, required: Sequence[str]) -> list[Row]:
    """The rows under the header, which is the first row that names the `required` columns."""
    text = read_text(path)
    for delimiter in _DELIMITERS:
        rows = filled_rows(path, text, delimiter)
        for _, (line, cells) in zip(range(_HEADER_WITHIN_ROWS), rows, strict=False):
            header = [cell.lower() for cell in cells]
            if set(required) <= set(header):
                return _under_header(Row(path, line, {}), header, rows)
    first = text.strip().partition("\n")[0][:80]
    raise InputError(
        f"{path}: no row names the columns {', '.join(required)}. "
        f"The file starts with {first!r}. Add that header, or rename the columns."
    )


def _under_header(top: Row, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> list[Row]:
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise top.error(f"two columns are called `{twice[0]}`. Rename one.")
    table = []
    for line, cells in rows:
        row = Row(top.path, line, dict(zip(header, cells + [""] * len(header), strict=False)))
        if any(cells[len(header) :]):
            raise row.error(
                f"has {len(cells)} cells, and the header {len(header)}. "
                "Put quotes round a value that holds the separator."
            )
        table.append(row)
    return table
