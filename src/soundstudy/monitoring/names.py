"""What to call each answer, where a class and `unknown` share one column of text."""

from collections.abc import Sequence

from soundstudy.plain_text import escaped


def answer_names(class_names: Sequence[str]) -> list[str]:
    """Indexed by an answer: the classes, then QUIET and UNKNOWN, named unlike any class."""
    names = [escaped(name) for name in class_names]
    for name in ("(quiet)", "(unknown)"):
        while name in names:
            name = f"({name})"
        names.append(name)
    return names
