"""Makes users' names and messages safe to show in terminals, tables, spreadsheets and plots."""

import io
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType

# Control characters, line and paragraph separators, and the stand-ins for undecodable bytes.
# Joiners are left alone, though Python calls them unprintable: Persian and Hindi spell with them.
_UNSAFE_CATEGORIES = {"Cc", "Zl", "Zp", "Cs"}
# These would reverse the figures that follow a name.
_DIRECTION_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
_NOT_IN_XML = "\ufffe\uffff"
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def one_line(text: str) -> str:
    """Replaces each run of white space or control characters by one space."""
    return " ".join("".join(" " if _is_unsafe(letter) else letter for letter in text).split())


def escaped(text: str) -> str:
    """Escapes control characters as Python does, so that different names stay different."""
    return "".join(ascii(letter)[1:-1] if _is_unsafe(letter) else letter for letter in text)


def shortened(text: str, limit: int) -> str:
    """Cuts out the middle of a long name, since the names in a sweep differ at the end."""
    if len(text) <= limit:
        return text
    head = limit // 3
    tail = limit - head - 1
    return f"{text[:head]}…{text[-tail:]}"


def first_few(names: Sequence[str], limit: int = 3) -> str:
    """Lists the first names and counts the rest: "a, b, c and 12 more"."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def listed(words: Sequence[str]) -> str:
    """Lists words as a sentence does: "a, b and c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def normalised(text: str) -> str:
    """Strips the text and gives accents one spelling; macOS stores them apart from letters."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", utf_8(text).decode()).strip()


def normalised_words(text: str) -> str:
    """Also leaves one plain space between words, since nobody can see the difference."""
    return " ".join(normalised(text).split())


def utf_8(text: str) -> bytes:
    """Encodes the text, with escapes for the bytes of a path that could not be decoded."""
    return text.encode(errors="backslashreplace")


def _is_unsafe(letter: str) -> bool:
    return not letter.isprintable() and (
        unicodedata.category(letter) in _UNSAFE_CATEGORIES
        or unicodedata.bidirectional(letter) in _DIRECTION_CONTROLS
        or letter in _NOT_IN_XML
    )


def csv_cells(values: Iterable[object]) -> list[object]:
    """Returns a row whose texts no spreadsheet takes for formulas."""
    return [as_text(value) if isinstance(value, str) else value for value in values]


def as_text(value: str) -> str:
    """Keeps a spreadsheet from taking a name for a formula. Quoting it is the CSV writer's job.

    A leading apostrophe is doubled, so that dropping one always gives the name back.
    """
    risky = value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r", "\n", "'"))
    return f"'{value}" if risky else value


def from_text(cell: str) -> str:
    """Returns the name that `as_text` made this cell of."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


@contextmanager
def without_glyph_warnings() -> Iterator[None]:
    """Keeps Matplotlib quiet about the letters of users' names that its font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 clip" or "2,000 clips"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(
    titles: Sequence[str],
    lines: Iterable[Sequence[str]],
    numeric: Sequence[bool] = (),
    width: int | None = None,
    rule: bool = False,
) -> str:
    """Returns a table without colour. To keep to a width, it folds the columns that hold words."""
    from rich.box import Box
    from rich.table import Column, Table
    from rich.text import Text

    columns = [
        Column(Text(title), justify="right", no_wrap=True)
        if is_figure
        else Column(Text(title), overflow="fold")
        for title, is_figure in zip_longest(titles, numeric)
    ]
    rule_under_titles = Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)
    table = Table(
        *columns,
        box=rule_under_titles if rule else None,
        show_edge=False,
        pad_edge=False,
        padding=(0, 0, 0, 1 if rule else 2),
    )
    for line in lines:
        table.add_row(*map(Text, line))
    return _rendered(table, width)


def wrapped(paragraphs: Sequence[str], width: int | None) -> str:
    """Returns the paragraphs, each on a line of its own, and folded if there is a width."""
    from rich.text import Text

    return _rendered(Text("\n".join(paragraphs), overflow="fold"), width)


def _rendered(content: "RenderableType", width: int | None) -> str:
    from rich.console import Console

    stream = io.StringIO()
    console = Console(width=width or 1_000_000, file=stream, color_system=None)
    console.print(content)
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())
