"""Errors that users see. Each message names the place, the cause and the way out."""

from __future__ import annotations

import difflib
import errno
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

AMOUNT = "{}"


@dataclass(frozen=True)
class Cause:
    """Why something could not be done. Reports group the rows that share `what` and `remedy`."""

    what: str  # with `{}` in place of each amount
    remedy: str = ""
    amounts: tuple[int, ...] = ()  # sizes and loads, which differ among rows with one cause
    detail: str = ""  # a sentence on this case alone, such as the layer at fault or the log

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Cause:
        """Reads what `dataclasses.asdict` gave."""
        return cls(stored["what"], stored["remedy"], tuple(stored["amounts"]), stored["detail"])

    def told_with(self, amounts: Sequence[str]) -> str:
        """Returns the message with these words for its amounts, such as "3 to 5"."""
        text = self.what
        for amount in amounts:
            text = text.replace(AMOUNT, amount, 1)
        for sentence in filter(None, (self.remedy, self.detail)):
            text = f"{text.rstrip('.')}. {sentence}"
        return text

    def __str__(self) -> str:
        return self.told_with([f"{amount:,}" for amount in self.amounts])


class StudyError(Exception):
    """Something went wrong for a known reason; shown without a traceback.

    It takes a message or, where it can end a row, a `Cause`.
    """


class InputError(StudyError):
    """A file, name or option is wrong. Commands exit with status 2."""


class UnsupportedError(StudyError):
    """The model cannot run on the platform, for instance because it is too large."""


class UnavailableError(StudyError):
    """The device cannot be reached, or none was named."""


def cause_of(error: StudyError) -> Cause:
    """Returns the error's `Cause`, or makes one of its message."""
    given = error.args[0] if error.args else None
    return given if isinstance(given, Cause) else Cause(str(error))


def describe(error: BaseException) -> str:
    """Returns any exception as one message."""
    if isinstance(error, StudyError):
        return str(error)
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return "The disk is full. Free some space (see `study cache`) and run this again."
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return f"{type(error).__name__}: {error}"


def unknown(what: str, name: str, valid: Iterable[str], hint: str = "") -> str:
    """Returns the message for a name that is not among the valid ones, with the nearest of them."""
    names = sorted(valid)
    by_lower = {each.lower(): each for each in names}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    if nearest:
        return f"unknown {what} '{name}'. Did you mean '{by_lower[nearest[0]]}'? {hint}".strip()
    return f"unknown {what} '{name}'. {hint or 'Choose from: ' + ', '.join(names) + '.'}"
