"""All that is known of one cell of a study, from which its row is computed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import Cause
from soundstudy.records.manifest import Clip, Manifest, Split
from soundstudy.records.measurement import Budget, Device, Timing
from soundstudy.records.power import Supply

Status = Literal["ok", "unsupported", "unavailable", "failed"]
Protocol = Literal["folds", "random-windows"]
Voting = Literal["weighted", "mean", "majority"]
ALL_FOLDS = "all folds"  # what a final model was trained for
# Beside the environments' names, these name the scores on clean clips and on the second dataset.
CLEAN, TEST_ON = "clean", "test_on"


@dataclass(frozen=True)
class Cell:
    """One combination of a study's axes, which gives one row."""

    dataset: str
    model: str
    precision: str
    platform: str
    protocol: Protocol = "folds"


@dataclass(frozen=True)
class Training:
    """The record of one training, shared by the rows of every platform that used its weights."""

    key: str
    curves: dict[str, list[float]]  # per epoch: loss, accuracy, val_loss, val_accuracy, ...
    chosen_epoch: int  # counted from 1
    seconds: float


class TestSet(NamedTuple):
    """Names some of the sound that a fold's model is scored on."""

    kind: Literal[
        "clips",  # the test clips; for a detector, streams that hold its negatives too
        "recordings",  # long recordings, from start to end
        "negatives",  # recordings of none of the classes
        "test_on",  # the second dataset
        "curves",  # a sample of the test clips, at each of `CURVE_STEPS` in turn
        "street",  # the validation clips, in a simulated street
    ]
    environment: str | None = None  # the one that the sound was heard in


CLEAN_CLIPS = TestSet("clips")
# Each changes one setting of an environment, for the plot of accuracy against that setting.
CURVE_STEPS = (
    *(("gain_db", gain_db) for gain_db in (-15, -30, -45)),
    *(("snr_db", snr_db) for snr_db in (20, 10, 0)),
)


@dataclass(frozen=True, eq=False)
class ScoredClips:
    """The scores of some clips' windows, clip after clip."""

    clips: tuple[Clip, ...]
    window_counts: NDArray[np.int64]
    scores: NDArray[np.float32]  # (windows, classes)
    levels_dbfs: NDArray[np.float32]
    checked_windows: int = 0  # how many of a host build's scores the chip confirmed
    heard_in: str = ""  # a digest of the environment's settings and recordings

    def by_clip(self) -> Iterator[tuple[Clip, NDArray[np.float32], NDArray[np.float32]]]:
        """Yields each clip with the scores and levels of its windows."""
        ends = self.window_counts.cumsum()[:-1]
        return zip(self.clips, np.split(self.scores, ends), np.split(self.levels_dbfs, ends))


@dataclass(frozen=True, eq=False)
class FoldResult:
    """What one fold's model, trained with one seed, gave on one platform."""

    split: Split
    seed: int
    bundle_folder: Path
    scored: dict[TestSet, ScoredClips]
    training: Training | None = None  # None for a finished .tflite file
    validation_accuracy: float | None = None  # from `Task.merit`
    # The digests of the training clips that chose its thresholds, where no fold was held out.
    rehearsed_on: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return f"fold {self.split.fold}, seed {self.seed}"


@dataclass(frozen=True, eq=False)
class Outcome:
    """A cell's status and, if it ran, the results of all its jobs."""

    cell: Cell
    key: str  # of all inputs; equal keys mean equal rows
    status: Status
    manifest: Manifest
    settings: dict[str, Any]  # resolved, as JSON: dataset, model, platform, evaluation, seeds
    voting: Voting
    budget: Budget
    cause: Cause | None = None  # why it did not run
    device: Device | None = None
    timing: Timing | None = None
    supply: Supply | None = None  # None where no currents are known
    folds: tuple[FoldResult, ...] = ()
    bundle_folder: Path | None = None  # of the model that stands for the row
    trained_for: str | None = None  # the fold of that model, or "all folds"
    environments: dict[str, dict[str, str]] = field(default_factory=dict)  # `source` and `steps`
    may_know_test_clips: bool = False  # it was trained elsewhere, on clips that are not known
    params: int | None = None
    macs: int | None = None
    sweep: str | None = None  # names the sweep that this model is a candidate of
    sweep_winner: bool = False  # whether each fold has picked its own candidate of that sweep
    notes: tuple[str, ...] = ()  # such as overridden training settings
    published: list[dict[str, Any]] = field(default_factory=list)  # the entries for this cell

    def facts_of_test_on(self) -> dict[str, str]:
        """Describes the second dataset, as `environments` describes those."""
        second = self.settings.get("dataset", {}).get(TEST_ON) or {}
        count = len(self.manifest.test_on)
        return {
            "name": self.manifest.test_on_name,
            "source": "synthetic" if second.get("synthetic") else "recorded",
            "steps": f"a second dataset of {count:,} clips, which no model trained on",
        }
