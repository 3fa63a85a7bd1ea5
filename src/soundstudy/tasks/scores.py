"""The types of a task's figures, and how they become a row's keys."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from soundstudy.hashing import digest
from soundstudy.records.manifest import Stream
from soundstudy.records.outcome import Outcome, TestSet
from soundstudy.tasks.intervals import Estimate


@dataclass(frozen=True)
class FoldScores:
    """One fold's figures. A task's subclass adds its own, among them the one that ranks."""

    fold: int | None
    seed: int


@dataclass(frozen=True)
class Scores:
    """The figures on one kind of sound. A task's subclass adds its own.

    The figure that ranks is an `Estimate`, so that ties between rows can be found.
    """

    clips: int  # or events
    sources: int  # the recordings that those come from
    chance: float  # what guessing gets in the figure that ranks
    folds: Sequence[FoldScores]


def flat(figures: Any) -> dict[str, Any]:
    """Returns a dataclass as a row's keys. An `Estimate` gives three, and adds to `evidence`."""
    row: dict[str, Any] = {}
    for name in (field.name for field in fields(figures)):
        value = getattr(figures, name)
        if isinstance(value, Estimate):
            row |= {name: value.value, f"{name}_ci_low": value.low, f"{name}_ci_high": value.high}
            if value.evidence and isinstance(figures, Scores):
                row.setdefault("evidence", {})[name] = value.evidence
        elif isinstance(value, list):
            row[name] = [flat(each) if is_dataclass(each) else each for each in value]
        else:
            row[name] = value
    return row


def sound_digest(outcome: Outcome, test_set: TestSet) -> str:
    """Identifies the labelled sound that was scored, whatever the model, seed or file names."""
    heard = set()
    for fold in outcome.folds:
        scored = fold.scored[test_set]
        for clip in scored.clips:
            spans = (clip.events, clip.unknown) if isinstance(clip, Stream) else ()
            labelled = [[(e.label, e.start_s, e.end_s) for e in each] for each in spans]
            labels = clip.label, clip.unsure, labelled
            heard.add(f"{fold.split.fold} {scored.heard_in} {clip.digest} {labels}")
    return digest(sorted(heard))


def mean(values: Iterable[float | None]) -> float | None:
    """Returns the mean of the values that are known."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
