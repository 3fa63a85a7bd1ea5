"""Has a family train on cached features, and convert what it has trained to a bundle."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soundstudy.engine.cache.entries import Advance
from soundstudy.engine.cache.shards import Selection, Shards
from soundstudy.models.family import Examples, Family, TrainingData
from soundstudy.records.outcome import Training


@dataclass(frozen=True)
class StoredExamples:
    clip_digests: tuple[str, ...]
    labels: tuple[int, ...]
    shards: dict[str, tuple[Path, ...]]  # by the extractor's name
    targets: NDArray[np.float32]
    partly: tuple[list[tuple[int, float, float]], ...] = ()
    units: Sequence[int] = ()
    kinds: Sequence[int] = ()

    def open(self) -> Examples:
        return Examples(
            np.array(self.labels, np.int64),
            {
                name: Selection(Shards(folders), self.clip_digests)
                for name, folders in self.shards.items()
            },
            self.targets,
            self.partly,
            self.units,
            self.kinds,
        )


@dataclass(frozen=True)
class StoredData:
    """A split's training and validation clips. Its test clips are out of a family's reach."""

    train: StoredExamples
    validation: StoredExamples
    class_names: tuple[str, ...]
    negatives: StoredExamples

    def open(self) -> TrainingData:
        train = self.train.open()
        validation = self.validation.open()
        return TrainingData(train, validation, self.class_names, self.negatives.open())


def train(folder: Path, advance: Advance, model: Family, data: StoredData, seed: int) -> None:
    started = time.monotonic()
    history = model.train(data.open(), seed, folder, advance)
    described = asdict(history) | {"seconds": time.monotonic() - started}
    (folder / "training.json").write_bytes(json.dumps(described).encode())


def read_training(folder: Path) -> Training:
    return Training(folder.name, **json.loads((folder / "training.json").read_bytes()))


def convert(
    folder: Path,
    advance: Advance,
    model: Family,
    data: StoredData,
    seed: int,
    trained_folder: Path | None,
    precision: str,
) -> None:
    model.convert(data.open(), seed, trained_folder, precision, advance).save(folder)


def convert_untrained(
    folder: Path, advance: Advance, model: Family, class_count: int, precision: str
) -> None:
    model.untrained(class_count, precision).save(folder)
