"""What a report shows: which rows, in what order, and which of their keys."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from soundstudy.errors import InputError, unknown
from soundstudy.results.ranking import best_first, is_contender
from soundstudy.results.rows import CELL_KEYS, Row, changed, grouped, scored, with_dotted_scores

_CONDITION = re.compile(r"\s*([^!<>=]+?)\s*(!=|<=|>=|==?|<|>)\s*(.*?)\s*", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_WORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True)
class Report:
    """Rows that have been compared, and how they are to be shown."""

    rows: list[Row]
    unfiltered: Sequence[Row] = ()  # all rows in the study's order, if they were filtered or sorted
    remarks: Sequence[str] = ()  # sentences on the whole report, which every format must carry
    # With several studies, the `dataset` and `model` that tell each row apart, by the row's run.
    names: Mapping[str | None, Mapping[str, str]] = field(default_factory=dict)
    keys: Sequence[str] = ()  # of the main table's columns, if they were chosen
    is_sorted: bool = False  # whether the user chose the order
    pivot: bool = False  # whether platforms stand side by side
    bare: bool = False  # whether the main table is written alone

    @property
    def title(self) -> str:
        return ", ".join(dict.fromkeys(row["study"] or "Study" for row in self.all_lines))

    @cached_property
    def all_lines(self) -> list[Row]:
        """Every row as a line, even one that a filter hides."""
        return self._as_lines(self.unfiltered or self.rows)

    @cached_property
    def lines(self) -> list[Row]:
        """The rows that are shown, with the added keys that tables, sentences and plots read."""
        return self._as_lines(self.rows)

    @property
    def ranked_lines(self) -> list[Row]:
        """Returns the lines with each dataset's best first, unless the user has sorted them."""
        if self.is_sorted:
            return self.lines
        contests = grouped(self.lines, "dataset", "protocol")
        return [row for rivals in contests for row in best_first(rivals)]

    @property
    def compares_devices(self) -> bool:
        """Whether any row ran on a device. If not, times and memory are left out."""
        return not all(row["on_this_computer"] for row in scored(self.unfiltered or self.rows))

    def _as_lines(self, rows: Sequence[Row]) -> list[Row]:
        """Adds dotted scores, and the count of the other rows that could be picked in its place."""
        everything = scored(map(self._named, self.unfiltered or self.rows))
        contenders = Counter(_contest(row) for row in everything if is_contender(row))
        lines = []
        for row in map(self._named, rows):
            rival_count = contenders[_contest(row)]
            if row["status"] == "ok" and is_contender(row):
                rival_count -= 1
            lines.append(changed(with_dotted_scores(row), rival_count=rival_count))
        return lines

    def _named(self, row: Row) -> Row:
        if not self.names:
            return row
        own = {"own_model": row["model"], "compared_study": row["study"]}
        return changed(row, **own, **self.names[row["run_id"]])


def _contest(row: Row) -> tuple[str, ...]:
    return row["dataset"], row["protocol"], row["platform"]


def select(
    report: Report, conditions: Sequence[str], sort_keys: Sequence[str], keys: Sequence[str] = ()
) -> Report:
    """Filters and sorts rows. A key after `-` sorts downwards, and rows without it come last."""
    rows = list(map(with_dotted_scores, report.rows))
    originals = dict(zip(map(id, rows), report.rows, strict=True))
    tests = [_test(rows, condition) for condition in conditions]
    chosen = [row for row in rows if all(test(row) for test in tests)]
    for signed in reversed(_listed(sort_keys)):
        key = _known(rows, signed.removeprefix("-"), "--sort")
        known = [row for row in chosen if row.get(key) is not None]
        known.sort(key=operator.itemgetter(key), reverse=signed.startswith("-"))
        chosen = known + [row for row in chosen if row.get(key) is None]
    if not chosen:
        raise InputError(f"None of the {len(rows)} rows has {' and '.join(conditions)}.")
    remarks = list(report.remarks)
    if len(chosen) < len(rows):
        remarks.append(
            f"The filter {' and '.join(conditions)} shows {len(chosen)} of {len(rows)} rows."
        )
    keys = [_known(rows, key, "--columns") for key in _listed(keys)]
    if keys and "study" not in keys and _share_names(chosen):
        keys.insert(0, "study")
    return replace(
        report,
        rows=[originals[id(row)] for row in chosen],
        unfiltered=report.rows,
        remarks=remarks,
        keys=keys,
        is_sorted=bool(sort_keys),
    )


def _share_names(rows: list[Row]) -> bool:
    """Tells whether two rows differ in nothing but their study."""
    return len(grouped(rows, *CELL_KEYS)) < len(rows)


def _listed(options: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(key.strip() for keys in options for key in keys.split(",")))


def _known(rows: list[Row], key: str, option: str) -> str:
    nested = {name for row in rows for name, value in row.items() if isinstance(value, list | dict)}
    keys = {name for row in rows for name in row} - nested
    if key not in keys:
        raise InputError(f"{option}: {unknown('key', key, sorted(keys))}")
    return key


def _test(rows: list[Row], condition: str) -> Callable[[Row], bool]:
    found = _CONDITION.fullmatch(condition)
    if not found:
        raise InputError(
            f"--filter {condition!r} is not KEY=VALUE, or a comparison such as 'accuracy>=0.8'."
        )
    key, sign, wanted = found.groups()
    _known(rows, key, "--filter")
    if sign == "!=":
        return lambda row: not _matches(row.get(key), wanted)
    if sign not in _ORDERS:
        return lambda row: _matches(row.get(key), wanted)
    limit = _number(wanted)
    if limit is None or any(isinstance(row.get(key), str) for row in rows):
        raise InputError(f"--filter {condition!r}: {sign} compares numbers. Shares are 0 to 1.")
    return lambda row: row.get(key) is not None and _ORDERS[sign](row[key], limit)


def _matches(value: Any, wanted: str) -> bool:
    """`wanted` is a value, or a list of values and patterns with commas between them."""
    choices = [wanted, *(choice.strip() for choice in wanted.split(","))]
    if isinstance(value, str):
        # Sweeps put brackets in names, so only * and ? are special.
        return any(fnmatchcase(value, choice.replace("[", "[[]")) for choice in choices)
    if value is None or isinstance(value, bool):
        words = [_WORDS[choice.lower()] for choice in choices if choice.lower() in _WORDS]
        return value in words
    return value in map(_number, choices)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
