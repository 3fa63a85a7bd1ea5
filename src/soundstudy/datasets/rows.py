"""A row of a label file, and the numbers and times in its cells."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from soundstudy.errors import InputError

_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.I)
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Thousands separators that cannot be decimal marks: 1,200.5 and 1.200,5 and 1 200.
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:([,.])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+|([ '])\d{3}\b.*)")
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
        plain = unicodedata.normalize("NFKC", text)
        if grouped := _THOUSANDS.fullmatch(plain):
            plain = plain.replace(grouped[1] or grouped[2], "")
        if clock := _CLOCK.fullmatch(plain):
            return float(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        if _NUMBER.fullmatch(plain) and math.isfinite(value := float(plain.replace(",", "."))):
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


def check_decimal_marks(rows: Sequence[Row], usual: str) -> None:
    """1,234 is 1234 or 1.234. It is read as the latter only if nothing speaks against that."""
    times = [(row, row.optional(column)) for row in rows for column in ("start", "end")]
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
