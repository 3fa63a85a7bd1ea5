"""All that is known of one cell of a study, from which its row is computed."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from soundstudy.records.manifest import Manifest, Recording, Split
from soundstudy.records.measurement import Budget, Device, Scoring, Timing

Status = Literal["ok", "unsupported", "unavailable", "failed"]
Protocol = Literal["folds", "random-windows"]
Voting = Literal["mean", "majority"]


@dataclass(frozen=True)
class Cell:
    dataset: str
    model: str
    precision: str
    platform: str
    protocol: Protocol = "folds"


@dataclass(frozen=True)
class Training:
    """One training run, shared by the rows of every platform that used its weights."""

    key: str
    curves: dict[str, list[float]]  # per epoch: loss, accuracy, val_loss, val_accuracy, ...
    chosen_epoch: int  # counted from 1
    seconds: float


@dataclass(frozen=True, eq=False)
class StreamResult:
    """A held-out recording scored from start to end, at the bundle's hop."""

    recording: Recording
    scores: NDArray[np.float32]
    levels_dbfs: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class FoldResult:
    split: Split
    seed: int
    bundle_folder: Path
    window_counts: NDArray[np.int64]  # for each of `split.test`; scores are in that order
    scoring: Scoring
    training: Training | None = None  # None for a finished .tflite file
    validation_accuracy: float | None = None  # per clip, from the bundle
    streams: tuple[StreamResult, ...] = ()


@dataclass(frozen=True, eq=False)
class Outcome:
    cell: Cell
    key: str  # of all inputs; equal keys mean equal rows
    status: Status
    reason: str | None
    manifest: Manifest
    settings: dict[str, Any]  # resolved, as JSON: dataset, model, platform, evaluation, seeds
    voting: Voting
    budget: Budget
    device: Device | None = None
    timing: Timing | None = None
    folds: tuple[FoldResult, ...] = ()
    final_bundle_folder: Path | None = None  # trained on all folds
    params: int | None = None
    macs: int | None = None
    sweep: str | None = None  # names the sweep that this model is a candidate of
    notes: tuple[str, ...] = ()  # such as overridden training settings
    published: list[dict[str, Any]] = field(default_factory=list)  # the entries for this cell
