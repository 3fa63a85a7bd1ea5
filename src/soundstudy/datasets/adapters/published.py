"""Reads the layouts of ESC-10, ESC-50, UrbanSound8K, UrbanSound and BDLib2."""

import re
from collections.abc import Iterator
from pathlib import Path
from string import digits

from soundstudy.audio.folders import entries, is_audio
from soundstudy.datasets.audio_files import passed_over, recordings_by_stem, stem_of
from soundstudy.datasets.label_files.tables import (
    TableRow,
    marker_notes,
    read_headerless,
    read_rows,
)
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip, Salience
from soundstudy.spec.dataset import DatasetSettings

_TABLE = Path("meta", "esc50.csv")
# ESC-50's names for the ten classes, and ESC-10's, so that `classes` works on either copy.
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
    """The class is in the folder's name and the fold in the file's. ESC-50 holds a copy too."""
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
    """One table gives each file's class, fold and source."""
    for row in _rows(root):
        yield _clip(root, row, row.text("category"))


def _rows(root: Path) -> list[TableRow]:
    return read_rows(root / _TABLE, ["filename", "fold", "category", "src_file"])


def _clip(root: Path, row: TableRow, label: str) -> Clip:
    path = root / "audio" / row.text("filename")
    return Clip(path, label, fold=row.whole_number("fold"), source=row.text("src_file"))


def read_urbansound8k(root: Path, settings: DatasetSettings) -> Iterator[Clip]:
    """The table's `start` and `end` refer to the source recording, so they are not used."""
    columns = ["slice_file_name", "fsid", "salience", "fold", "class"]
    for row in read_rows(root / "metadata" / "UrbanSound8K.csv", columns):
        fold = row.whole_number("fold")
        yield Clip(
            root / f"audio/fold{fold}/{row.text('slice_file_name')}",
            row.text("class"),
            fold=fold,
            source=row.text("fsid"),
            salience=_salience_of(row),
        )


def _salience_of(row: TableRow) -> Salience:
    code = row.whole_number("salience")
    if code not in (1, 2):
        raise row.error(f"`salience` is {code}. Write 1 for foreground or 2 for background.")
    return "foreground" if code == 1 else "background"


def read_urbansound(root: Path, settings: DatasetSettings) -> Iterator[Clip | str]:
    """With `excerpt_s`, a recording gives one clip, which starts at its first annotation."""
    for folder in filter(Path.is_dir, entries(root / "data")):
        files = entries(folder)
        recordings = recordings_by_stem(files)
        tables = {stem_of(path): path for path in files if path.suffix.lower() == ".csv"}
        bare = [path for stem, path in recordings.items() if stem not in tables]
        yield from passed_over(bare, root, "having no annotations")
        for stem, table in tables.items():
            audio = recordings.get(stem) or _in_another_codec(stem, files)
            yield from _annotated_clips(table, audio, settings)


def _annotated_clips(table: Path, audio: Path, settings: DatasetSettings) -> Iterator[Clip | str]:
    rows = read_headerless(table, ("start", "end", "salience", "class"))
    if not rows:
        raise InputError(f"{table}: holds no annotations. Copy it again.")
    if settings.excerpt_s:
        rows = [min(rows, key=lambda row: row.seconds("start"))]
    else:
        yield from marker_notes([row for row in rows if row.is_marker()])
        rows = [row for row in rows if not row.is_marker()]
    for row in rows:
        start_s, end_s = (row.seconds("start"), None) if settings.excerpt_s else row.span()
        yield Clip(
            audio,
            row.text("class"),
            source=table.stem,
            start_s=start_s,
            end_s=end_s,
            salience=_salience_of(row),
        )


def _in_another_codec(stem: Path, files: list[Path]) -> Path:
    """Returns the recording under any other extension, for the check to decode or refuse."""
    others = (p for p in files if p.stem == stem.name and p.suffix.lower() not in (".csv", ".json"))
    return next(others, stem.with_suffix(".wav"))


def read_bdlib(root: Path, settings: DatasetSettings) -> Iterator[Clip]:
    """The fold is in the folder's name and the class in the file's."""
    for folder in entries(root):
        if fold := re.fullmatch(r"fold-(\d+)", folder.name):
            for path in filter(is_audio, entries(folder)):
                yield Clip(path, path.stem.rstrip(digits), fold=int(fold[1]), source=path.stem)
