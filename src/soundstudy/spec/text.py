"""YAML values that remember where they were written."""

from pathlib import Path


class Text(str):
    place: str  # "studies/mine.yaml:7"
    folder: Path  # where a relative path starts
    typed: str | int | float | bool  # what YAML itself would make of it
