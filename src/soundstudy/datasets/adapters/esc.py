"""ESC-10, in its own layout or as part of ESC-50, and ESC-50."""

import re
from collections.abc import Iterator
from pathlib import Path

from soundstudy.datasets.listing import entries, is_audio
from soundstudy.datasets.rows import Row
from soundstudy.datasets.tables import read_rows
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings

_TABLE = Path("meta", "esc50.csv")
# ESC-50 renamed the ten classes. A study's `classes` should work on either copy.
_ESC10_NAMES = {
    "dog": "Dog bark",
    "rain": "Rain",
    "sea_waves": "Sea waves",
    "crying_baby": "Baby cry",
    "clock_tick": "Clock tick",
    "sneezing": "Person sneeze",
    "helicopter": "Helicopter",
    "chainsaw": "Chainsaw",
    "rooster": "Rooster",
    "crackling_fire": "Fire crackling",
}


def read_esc10(root: Path, settings: DatasetSettings) -> Iterator[Clip | str]:
    if (root / _TABLE).is_file():
        yield "Read from ESC-50, whose edition of these clips is 5 s WAV instead of Ogg."
        for row in _rows(root):
            if label := _ESC10_NAMES.get(row.text("category")):
                yield _clip(root, row, label)
        return
    for folder in entries(root):
        if folder.is_dir() and (named := re.fullmatch(r"\d+ - (.+)", folder.name)):
            for path in filter(is_audio, entries(folder)):
                if not (parts := re.fullmatch(r"(\d+)-(\d+)-\w+", path.stem)):
                    raise InputError(f"{path}: ESC-10's names are like 1-30226-A.ogg. Move it out.")
                yield Clip(path, named[1], fold=int(parts[1]), source=parts[2])


def read_esc50(root: Path, settings: DatasetSettings) -> Iterator[Clip]:
    for row in _rows(root):
        yield _clip(root, row, row.text("category"))


def _rows(root: Path) -> list[Row]:
    return read_rows(root / _TABLE, ["filename", "fold", "category", "src_file"])


def _clip(root: Path, row: Row, label: str) -> Clip:
    path = root / "audio" / row.text("filename")
    return Clip(path, label, fold=row.whole_number("fold"), source=row.text("src_file"))
