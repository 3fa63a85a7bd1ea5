"""Label tables as spreadsheets and editors save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from soundstudy.datasets.rows import Row, check_decimal_marks
from soundstudy.datasets.text import tidy, tidy_label
from soundstudy.errors import InputError

MAX_TABLE_BYTES = 200 * 10**6
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50


def read_text(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():  # a device or a pipe has no size to check
            raise InputError(f"{path}: is not a plain file. Give the label file itself.")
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


def _filled_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and tidied cells, without the empty rows."""
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=delimiter, skipinitialspace=True)
    line, last_line = 1, text.count("\n") + 2
    with suppress(csv.Error):  # a cell of absurd size
        for cells in reader:
            if reader.line_num == last_line:
                if cells:  # a cell has swallowed the empty line that was added
                    break
                return
            if any(tidied := [tidy(cell) for cell in cells]):
                yield line, tidied
            line = reader.line_num + 1
    raise InputError(f"{path}:{line}: a quote is opened and never closed. Close or remove it.")


def read_rows(path: Path, required: Sequence[str]) -> list[Row]:
    """The rows under the header, which is the first row that names the `required` columns."""
    text = read_text(path)
    for delimiter in _DELIMITERS:
        rows = _filled_rows(path, text, delimiter)
        if top := _find_header(rows, required):
            table = _under_header(Row(path, top[0], {}), top[1], rows)
            check_decimal_marks(table, usual=".," if delimiter != "," else ".")
            return table
    first = text.strip().partition("\n")[0][:80]
    raise InputError(
        f"{path}: no row names the columns {', '.join(required)}. "
        f"The file starts with {first!r}. Add that header, or rename the columns."
    )


def read_headerless(path: Path, columns: Sequence[str]) -> list[Row]:
    return _under_header(Row(path, 1, {}), list(columns), _filled_rows(path, read_text(path), ","))


def _find_header(
    rows: Iterator[tuple[int, list[str]]], required: Sequence[str]
) -> tuple[int, list[str]] | None:
    with suppress(InputError):  # quotes need not pair up under the wrong delimiter
        for line, cells in islice(rows, _HEADER_WITHIN_ROWS):
            header = [tidy_label(cell).lower() for cell in cells]
            if set(required) <= set(header):
                return line, header
    return None


def _under_header(top: Row, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> list[Row]:
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise top.error(f"two columns are called `{twice[0]}`. Rename one.")
    table = []
    for line, cells in rows:
        row = Row(top.path, line, dict(zip(header, cells + [""] * len(header), strict=False)))
        if any(cells[len(header) :]):
            raise row.error(
                f"has {len(cells)} cells, but there are {len(header)} columns. "
                "Put quotes round a value that holds the separator."
            )
        table.append(row)
    return table
