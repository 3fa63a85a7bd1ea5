"""What the engine asks of a model family, and the records that pass between them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from soundstudy.models.features import tables
from soundstudy.models.pretrained.model_files import file_of
from soundstudy.models.recipe import Recipe
from soundstudy.records.bundle import Bundle, Stage
from soundstudy.spec.model import PRECISIONS, ModelSettings
from soundstudy.tasks.objectives import Objective
from soundstudy.tasks.task import task_named

Advance = Callable[[float], None]  # takes the share done, 0..1
ClipFeatures = Sequence[list[NDArray[Any]]]  # [clip][array]


class Extractor(Protocol):
    """Turns one clip into arrays that the engine caches. Frozen, hashable and picklable."""

    @property
    def sample_rate_hz(self) -> int: ...

    def __hash__(self) -> int: ...

    def identity(self) -> str:
        """A digest of its settings, code and weights; never of a fold or a head."""

    def __call__(self, pcm: NDArray[np.int16]) -> list[NDArray[Any]]:
        """Arrays of shape (steps, width), all of one type and width."""


@dataclass(frozen=True, eq=False)
class Examples:
    labels: NDArray[np.int64]
    features: dict[str, ClipFeatures]  # by the extractor's name
    # (clips, classes), with NaN for what is not known. A detector's negatives are among its
    # examples, and their label is the number of classes.
    targets: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    # For each clip, the classes that are not known because they fill only these stretches of it.
    partly: Sequence[Sequence[tuple[int, float, float]]] = ()
    # Numbers that are equal for clips that must stay together. Without them each stands alone.
    units: Sequence[int] = ()
    # Likewise for negatives of one class, folder or site. It is -1 for a clip that has a class.
    kinds: Sequence[int] = ()


@dataclass(frozen=True, eq=False)
class TrainingData:
    train: Examples
    validation: Examples  # may be empty
    class_names: tuple[str, ...]
    # Training recordings of none of the classes, for a family that `uses_negatives`. Labels are -1.
    negatives: Examples = field(default_factory=lambda: Examples(np.zeros(0, np.int64), {}))


@dataclass(frozen=True)
class History:
    curves: dict[str, list[float]]  # per epoch: loss, accuracy, val_loss, val_accuracy, ...
    chosen_epoch: int  # counted from 1


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """Cross-validated scores: each is from a model that had not learnt that training clip."""

    positions: NDArray[np.int64]  # of the clips, counted through `train` and then `negatives`
    window_counts: NDArray[np.int64]  # of each, at the bundle's hop
    scores: NDArray[np.float32]  # (windows, classes)
    levels_dbfs: NDArray[np.float32]


class Family(ModelSettings):
    """A model's settings and its stages. Only `train`, `convert` and `untrained` are heavy."""

    training: Recipe = Recipe()
    tasks: ClassVar[tuple[str, ...]] = ("classification",)  # those that it can learn

    @property
    def objective(self) -> Objective:
        return task_named(self.task).objective

    @property
    def trainable(self) -> bool:
        return True

    def unseen(self, dataset: str, folds: Sequence[int], dataset_count: int) -> list[int] | None:
        """Returns the folds that it may be tested on, or None if it may have learnt any of them."""
        return list(folds) if self.trainable else None

    def learnt_from(self) -> frozenset[str] | None:
        """Returns the identities of the recordings that an earlier model learnt, if it knows."""
        return None

    @property
    def has_thresholds(self) -> bool:
        """Whether its bundle comes with thresholds, which a study must leave as they are."""
        return False

    def precisions(self) -> tuple[str, ...]:
        return PRECISIONS

    def prepare(self) -> None:
        """Downloads the model's own weights, or checks the user's files. It is called first."""

    def prepare_training(self, class_names: tuple[str, ...]) -> None:
        """Fetches what only training needs, and raises InputError if the classes do not suit."""

    @property
    def runs_user_code(self) -> bool:
        """Whether a study first builds the model untrained, to find its faults before training."""
        return False

    @property
    def uses_negatives(self) -> bool:
        """Whether training learns from a dataset's `negatives`, and so depends on them."""
        return False

    @property
    def has_soft_targets(self) -> bool:
        """Whether scores stay modest on training clips, which can then choose the thresholds."""
        return False

    def learnt_responses(self) -> set[str]:
        """Returns the digests of the user's rooms and microphones that training hears."""
        return set()

    @property
    def rehearses(self) -> bool:
        """Whether it cross-validates on its training clips, so that none need be held out."""
        return False

    def rehearsal(self, trained_folder: Path) -> dict[str, Rehearsal]:
        """Returns one for `clean` sound and one for the `street`, if it rehearses and could."""
        return {}

    def method(self, trained_folders: Sequence[Path] = ()) -> str:
        """Says how the model was made, in words that go on from its name."""
        return ""

    def extractors(self) -> dict[str, Extractor]:
        """Returns the extractors for training clips."""
        return self.validation_extractors()

    @abstractmethod
    def validation_extractors(self) -> dict[str, Extractor]:
        """Returns those for validation clips, which need no augmentation and no teacher."""

    @abstractmethod
    def training_identity(self) -> str:
        """A digest of all that `train` depends on, apart from its arguments."""

    @abstractmethod
    def conversion_identity(self, precision: str) -> str:
        """A digest of all that `convert` depends on, apart from its arguments."""

    @abstractmethod
    def train(self, data: TrainingData, seed: int, folder: Path, advance: Advance) -> History:
        """Write the chosen epoch's weights into `folder`."""

    @abstractmethod
    def convert(
        self,
        data: TrainingData,
        seed: int,
        trained_folder: Path | None,
        precision: str,
        advance: Advance,
    ) -> Bundle:
        """Calibrate on, and for `int8-qat` fine-tune on, the data that `train` was given."""

    @abstractmethod
    def untrained(self, class_count: int, precision: str) -> Bundle:
        """The same graph with random weights, for profiling."""

    @abstractmethod
    def rough_seconds(self, clip_count: int, audio_s: float) -> float:
        """Returns the rough time of one training on one core."""


def make_bundle(
    model: ModelSettings,
    precision: str,
    stages: tuple[Stage, ...],
    class_names: Sequence[str],
    notes: tuple[str, ...] = (),
    credits: tuple[str, ...] = (),
) -> Bundle:
    params, macs = zip(*(file_of(stage).costs() for stage in stages), strict=True)
    return Bundle(
        model=model.name,
        precision=precision,
        frontend=tables(model.frontend),
        hop_samples=model.hop_samples,
        stages=stages,
        class_names=tuple(class_names),
        params=sum(params),
        macs=sum(macs),
        notes=notes,
        credits=credits,
        **task_named(model.task).bundle_fields(len(class_names)),
    )
