"""One spelling for names and labels, and short lists of them for messages."""

import unicodedata
from collections.abc import Sequence

from soundstudy.plain_text import utf_8


def tidy(text: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", utf_8(text).decode()).strip()


def tidy_label(text: str) -> str:
    """Also one kind of space, since nobody can see the difference."""
    return " ".join(tidy(text).split())


def some(names: Sequence[str], limit: int = 3) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
