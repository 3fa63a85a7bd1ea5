"""Class names where one line of plain text is all there is: terminals, labels and plots."""

import unicodedata
from collections.abc import Sequence

# Control characters, line and paragraph separators, and the stand-ins for undecodable bytes.
_ESCAPED_CATEGORIES = {"Cc", "Zl", "Zp", "Cs"}


def escaped(text: str) -> str:
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in _ESCAPED_CATEGORIES else letter
        for letter in text
    )


def answer_names(class_names: Sequence[str]) -> list[str]:
    """Indexed by an answer: the classes, then QUIET and UNKNOWN, named unlike any class."""
    names = [escaped(name) for name in class_names]
    for name in ("(quiet)", "(unknown)"):
        while name in names:
            name = f"({name})"
        names.append(name)
    return names
