"""YAML values that remember where they were written."""

from pathlib import Path


class Text(str):
    place: str  # "studies/mine.yaml:7"
    folder: Path  # where a relative path starts
    typed: str | int | float | bool  # what YAML itself would make of it


def text_at(value: str, place: str, folder: Path) -> Text:
    text = Text(value)
    text.place, text.folder, text.typed = place, folder, str(value)
    return text


def place_of(value: object, otherwise: str = "") -> str:
    """Where a scalar stands, or where a list or mapping begins."""
    if isinstance(value, dict | list) and value:
        return place_of(next(iter(value)), otherwise)
    return value.place if isinstance(value, Text) else otherwise
