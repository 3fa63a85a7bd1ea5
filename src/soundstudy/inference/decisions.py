"""From scores to an answer for each window, by a bundle's thresholds, and for each clip."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.windows import SILENCE_DBFS
from soundstudy.records.bundle import Bundle, Thresholds, Trigger
from soundstudy.records.outcome import Voting

UNKNOWN = -1
QUIET = -2
STEPS = 2**15  # a score of 1 in fixed point, which the rules for events count in
Counts = NDArray[np.int64]
Floats = NDArray[np.float64]


def is_quiet(levels_dbfs: NDArray[np.float32], thresholds: Thresholds) -> NDArray[np.bool_]:
    """Says which windows the level gate skips. `Gate` marks its own with minus infinity."""
    return levels_dbfs < (SILENCE_DBFS if thresholds.level_dbfs is None else thresholds.level_dbfs)


def decide(
    scores: NDArray[np.float32], levels_dbfs: NDArray[np.float32], thresholds: Thresholds
) -> NDArray[np.int64]:
    """Returns for each window the position of its best class, or UNKNOWN, or QUIET."""
    sure = scores.max(-1) >= np.float32(thresholds.confidence)
    answers = np.where(sure, scores.argmax(-1), UNKNOWN)
    return np.where(is_quiet(levels_dbfs, thresholds), QUIET, answers)


class Rule(ABC):
    """Turns scores into answers. The exported C has the same two rules, so a task adds none."""

    overlapping: bool  # whether several classes may hold one window

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._thresholds = bundle, bundle.thresholds

    @property
    @abstractmethod
    def triggers(self) -> tuple[Trigger, ...]:
        """Each class's trigger, which is applied to `steps`."""

    @property
    @abstractmethod
    def unknown_means(self) -> str:
        """When a window is answered `unknown`, in words for an export's manual."""

    @abstractmethod
    def steps(self, scores: NDArray[np.float32], levels_dbfs: NDArray[np.float32]) -> Counts:
        """Returns each window's fixed-point score for each class. A quiet window's are 0."""

    @abstractmethod
    def answer(
        self, scores: NDArray[np.float32], level_dbfs: NDArray[np.float32], present: Sequence[int]
    ) -> int:
        """Returns one window's answer, given the classes whose events hold it."""

    @abstractmethod
    def overall(self, means: NDArray[np.float32], answers: Counts) -> int:
        """Returns one answer for a recording, from its mean scores and its windows' answers."""

    @abstractmethod
    def doubts(self, scores: NDArray[np.float32]) -> list[tuple[int, float]]:
        """Returns the classes that a window may be in doubt about, each with its margin."""

    @abstractmethod
    def described(self) -> list[str]:
        """Returns the thresholds on scores in words."""

    @abstractmethod
    def without_thresholds(self) -> Thresholds:
        """Returns the fewest thresholds with which there are still answers."""


class BestClass(Rule):
    """A window is answered with its best class, if that reaches the confidence."""

    overlapping = False

    @property
    def triggers(self) -> tuple[Trigger, ...]:
        return (Trigger(),) * len(self._bundle.class_names)

    @property
    def unknown_means(self) -> str:
        return "the best score is below the confidence threshold"

    def steps(self, scores: NDArray[np.float32], levels_dbfs: NDArray[np.float32]) -> Counts:
        answers = decide(scores, levels_dbfs, self._thresholds)[..., None]
        is_event = [name != self._bundle.background_class for name in self._bundle.class_names]
        is_answer = answers == np.arange(len(is_event))
        return STEPS * (is_answer & is_event)

    def answer(
        self, scores: NDArray[np.float32], level_dbfs: NDArray[np.float32], present: Sequence[int]
    ) -> int:
        return int(decide(scores, level_dbfs, self._thresholds))

    def overall(self, means: NDArray[np.float32], answers: Counts) -> int:
        return int(means.argmax()) if (answers >= 0).any() else UNKNOWN

    def doubts(self, scores: NDArray[np.float32]) -> list[tuple[int, float]]:
        at = int(scores.argmax())
        others = scores.tolist()
        best = others.pop(at)
        # Mere noise gives all classes about the same score, which is no near miss.
        above_chance = min(0.5, 2 / len(scores))
        to_beat = max(self._thresholds.confidence, above_chance, *others)
        return [(at, abs(best - to_beat))]

    def described(self) -> list[str]:
        confidence = self._thresholds.confidence
        return [f"unknown below a score of {confidence:g}"] if confidence else []

    def without_thresholds(self) -> Thresholds:
        return Thresholds()


class EachClass(Rule):
    """Each class has a trigger of its own, and a window is answered by the alarms that are on."""

    overlapping = True

    @property
    def triggers(self) -> tuple[Trigger, ...]:
        return self._thresholds.triggers

    @property
    def unknown_means(self) -> str:
        return "no class's alarm is on"

    def steps(self, scores: NDArray[np.float32], levels_dbfs: NDArray[np.float32]) -> Counts:
        heard = ~is_quiet(levels_dbfs, self._thresholds)[..., None]
        return (np.where(heard, scores, 0).clip(0, 1) * STEPS).astype(np.int64)

    def answer(
        self, scores: NDArray[np.float32], level_dbfs: NDArray[np.float32], present: Sequence[int]
    ) -> int:
        if not present:
            return QUIET if is_quiet(level_dbfs, self._thresholds) else UNKNOWN
        steps = self.steps(scores, level_dbfs)
        return max(present, key=lambda at: steps[at])

    def overall(self, means: NDArray[np.float32], answers: Counts) -> int:
        named = answers[answers >= 0]
        return int(np.bincount(named).argmax()) if len(named) else UNKNOWN

    def doubts(self, scores: NDArray[np.float32]) -> list[tuple[int, float]]:
        distances = abs(scores - [trigger.threshold for trigger in self.triggers])
        return list(enumerate(distances.tolist()))

    def described(self) -> list[str]:
        names = self._bundle.class_names
        if len(names) > 1 and len(set(self.triggers)) == 1:
            names = ("each class",)
        return [
            f"{name} from {each.threshold:.3g} over {each.windows} window"
            + ("" if each.windows == 1 else "s")
            for name, each in zip(names, self.triggers)
        ]

    def without_thresholds(self) -> Thresholds:
        """Without its trigger a class would always be on, so the triggers stay."""
        return Thresholds(triggers=self.triggers)


def rule_of(bundle: Bundle) -> Rule:
    """A task chooses the rule by giving its bundles triggers, or none."""
    return EachClass(bundle) if bundle.thresholds.triggers else BestClass(bundle)


def mean_scores(
    scores: NDArray[np.float32], window_counts: Counts, weights: Floats | None = None
) -> Floats:
    """Averages (windows, classes) to (clips, classes). Every clip has at least one window."""
    if not len(window_counts):
        return np.zeros((0, scores.shape[-1]))
    column = np.ones((len(scores), 1)) if weights is None else weights[:, None]
    starts = np.cumsum(window_counts) - window_counts
    return np.add.reduceat(column * scores, starts) / np.add.reduceat(column, starts)


def vote_weights(levels_dbfs: NDArray[np.float32], voting: Voting = "weighted") -> Floats:
    """Weights go by amplitude, so that the background between events cannot outvote them."""
    if voting != "weighted":
        return np.ones(len(levels_dbfs))
    return 10 ** (levels_dbfs.astype(np.float64) / 20)


def vote(
    scores: NDArray[np.float32],
    levels_dbfs: NDArray[np.float32],
    window_counts: Counts,
    voting: Voting,
) -> Counts:
    """Returns the position of each clip's class. A tie of votes goes to the higher mean score."""
    means = mean_scores(scores, window_counts, vote_weights(levels_dbfs, voting))
    if voting != "majority":
        return means.argmax(-1)
    clip_of_window = np.repeat(np.arange(len(means)), window_counts)
    votes = count_pairs(clip_of_window, scores.argmax(-1), means.shape)
    return np.where(votes == votes.max(-1, keepdims=True), means, -np.inf).argmax(-1)


def count_pairs(rows: Counts, columns: Counts, shape: tuple[int, ...]) -> Counts:
    """How often each pair occurs: a confusion matrix, when given labels and answers."""
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape)
