"""BDLib2."""

import re
from collections.abc import Iterator
from pathlib import Path
from string import digits

from soundstudy.datasets.listing import entries, is_audio
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings


def read_bdlib(root: Path, settings: DatasetSettings) -> Iterator[Clip]:
    """The fold is in the folder's name and the class in the file's."""
    for folder in entries(root):
        if fold := re.fullmatch(r"fold-(\d+)", folder.name):
            for path in filter(is_audio, entries(folder)):
                yield Clip(path, path.stem.rstrip(digits), fold=int(fold[1]), source=path.stem)
