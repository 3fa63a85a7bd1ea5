"""One spelling for names and labels, and short lists of them for messages."""

import unicodedata
from collections.abc import Sequence


def tidy(text: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    if text.isascii():
        return text.strip()
    printable = text.encode(errors="backslashreplace").decode()  # a file's name may not be UTF-8
    return unicodedata.normalize("NFC", printable).strip()


def tidy_label(text: str) -> str:
    """Also one kind of space, since nobody can see the difference."""
    return " ".join(tidy(text).split())


def some(names: Sequence[str], limit: int = 3) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
