"""Opens cached features as the examples that a family trains on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from soundstudy.engine.ragged import Selection, Shards
from soundstudy.models.family import Examples, TrainingData


@dataclass(frozen=True)
class StoredExamples:
    clip_digests: tuple[str, ...]
    labels: tuple[int, ...]
    shards: dict[str, tuple[Path, ...]]  # by the extractor's name

    def open(self) -> Examples:
        return Examples(
            np.array(self.labels, np.int64),
            {
                name: Selection(Shards(folders), self.clip_digests)
                for name, folders in self.shards.items()
            },
        )


@dataclass(frozen=True)
class StoredData:
    """A split's training and validation clips. Its test clips are out of a family's reach."""

    train: StoredExamples
    validation: StoredExamples
    class_names: tuple[str, ...]

    def open(self) -> TrainingData:
        return TrainingData(self.train.open(), self.validation.open(), self.class_names)
