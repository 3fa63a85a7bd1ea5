"""UrbanSound8K: clips in ten official folds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from soundstudy.datasets.rows import Row
from soundstudy.datasets.tables import read_rows
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings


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
            salience=salience_of(row),
        )


def salience_of(row: Row) -> Literal["foreground", "background"]:
    code = row.whole_number("salience")
    if code not in (1, 2):
        raise row.error(f"`salience` is {code}. Write 1 for foreground or 2 for background.")
    return "foreground" if code == 1 else "background"
