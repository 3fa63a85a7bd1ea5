"""Chooses a classifier's confidence and level thresholds on validation windows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.decisions import UNKNOWN, is_quiet
from soundstudy.records.bundle import Thresholds
from soundstudy.spec.evaluation import Monitoring
from soundstudy.tasks.held_out import AUDIBLE_DBFS

# A dataset may be much louder than a sensor: a typical MEMS microphone gives this at 40 dB SPL.
LOUDEST_SKIPPED_DBFS = -80.0
FAINT_SHARE = 0.05
LEVEL_MARGIN_DB = 6.0
# Scores on training clips are too high: a threshold drops about this many times as many right
# answers on new clips. So on training clips it is set to keep 95% of them, not 85%.
TRAINED_ON_MARGIN = 3
ENOUGH_NEGATIVES = 300  # windows; if none of so many is named, under 1% are, with 95% confidence
_CONFIDENCES = [step / 100 for step in range(100)]


class Windows(NamedTuple):
    """Scored validation windows. There may be none."""

    scores: NDArray[np.float32]
    levels_dbfs: NDArray[np.float32]
    labels: NDArray[np.int64]  # UNKNOWN for a window of the negatives
    trained_on: bool = False  # whether they are training windows, for lack of others


def choose_thresholds(windows: Windows, settings: Monitoring) -> Thresholds:
    """Returns the thresholds that the settings give, or that `auto` chooses on these windows."""
    scores, levels_dbfs, labels, trained_on = windows
    if trained_on:
        kept = 1 - (1 - settings.keep_overall) / TRAINED_ON_MARGIN
        settings = settings.model_copy(update={"keep_overall": kept, "target_accuracy": None})
    labelled = labels != UNKNOWN
    level_dbfs = settings.level_threshold(_choose_level(levels_dbfs[labelled], labels[labelled]))
    if settings.confidence == "auto":
        heard = ~is_quiet(levels_dbfs, Thresholds(level_dbfs=level_dbfs))
        confidence = _choose_confidence(scores[heard], labels[heard], settings)
    else:
        confidence = 0.0 if settings.confidence == "none" else settings.confidence
    return Thresholds(confidence, level_dbfs)


def _choose_level(levels_dbfs: NDArray[np.float32], labels: NDArray[np.integer]) -> float | None:
    """Returns a level well below the faintest windows of the faintest class."""
    audible = levels_dbfs >= AUDIBLE_DBFS
    if not audible.any():
        return None
    faint_dbfs = min(
        float(np.quantile(levels_dbfs[audible & (labels == label)], FAINT_SHARE))
        for label in np.unique(labels[audible])
    )
    below_dbfs = float(math.floor(faint_dbfs - LEVEL_MARGIN_DB))
    return min(max(below_dbfs, AUDIBLE_DBFS), LOUDEST_SKIPPED_DBFS)


def _choose_confidence(
    scores: NDArray[np.float32], labels: NDArray[np.integer], settings: Monitoring
) -> float:
    """Returns the highest threshold that keeps enough right answers, unless a lower one will do.

    Validation holds few sounds that the model never learnt, so a threshold that only removed the
    mistakes seen there would give most such sounds a class. Right answers are also counted for each
    class, so that a rare or hard class is not silenced.
    """
    best = scores.max(-1)
    right = scores.argmax(-1) == labels
    negatives = best[labels == UNKNOWN]
    right_per_class = np.bincount(labels[right], minlength=scores.shape[-1])
    chosen = 0.0
    for confidence in _CONFIDENCES:
        answered = best >= np.float32(confidence)
        kept = np.bincount(labels[right & answered], minlength=scores.shape[-1])
        too_few = kept.sum() < max(1, settings.keep_overall * right.sum())
        if too_few or (kept < settings.keep_correct * right_per_class).any():
            break
        chosen = confidence
        if settings.target_accuracy:
            if kept.sum() >= settings.target_accuracy * answered.sum():
                break
        elif len(negatives) >= ENOUGH_NEGATIVES and negatives.max() < np.float32(confidence):
            break
    return chosen
