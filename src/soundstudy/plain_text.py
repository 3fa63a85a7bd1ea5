"""Names and messages where one line of text is all there is: terminals, tables and plots."""

import unicodedata

# Control characters, line and paragraph separators, and the stand-ins for undecodable bytes.
# Joiners are left alone, though Python calls them unprintable: Persian and Hindi spell with them.
_UNSAFE_CATEGORIES = {"Cc", "Zl", "Zp", "Cs"}
# These would reverse the figures that follow a name.
_DIRECTION_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
_NOT_IN_XML = "\ufffe\uffff"


def one_line(text: str) -> str:
    """With a space for each run of white space or of what could drive a terminal."""
    return " ".join("".join(" " if _is_unsafe(letter) else letter for letter in text).split())


def escaped(text: str) -> str:
    """With such letters spelt as Python does, so that different names still look different."""
    return "".join(ascii(letter)[1:-1] if _is_unsafe(letter) else letter for letter in text)


def shortened(text: str, limit: int) -> str:
    """Keeps both ends, since the names in a sweep differ at the end."""
    return text if len(text) <= limit else f"{text[: limit // 3]}…{text[limit // 3 - limit + 1 :]}"


def utf_8(text: str) -> bytes:
    """A path may hold bytes that are no text. They are spelt out."""
    return text.encode(errors="backslashreplace")


def _is_unsafe(letter: str) -> bool:
    return not letter.isprintable() and (
        unicodedata.category(letter) in _UNSAFE_CATEGORIES
        or unicodedata.bidirectional(letter) in _DIRECTION_CONTROLS
        or letter in _NOT_IN_XML
    )
