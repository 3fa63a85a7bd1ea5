"""From scores to an answer, by a bundle's thresholds. The generated C follows the same rules."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from soundstudy.agent.frontend import FULL_SCALE
from soundstudy.records.bundle import Thresholds

UNKNOWN = -1
QUIET = -2
SILENCE_DBFS = -120.0


def level_dbfs(windows: NDArray[np.int16]) -> NDArray[np.float32]:
    """Each window's RMS level; a full-scale square wave is 0."""
    energy = np.einsum("...i,...i->...", windows, windows, dtype=np.float64)
    power = energy / (windows.shape[-1] * FULL_SCALE**2)
    return (10 * np.log10(np.maximum(power, 10 ** (SILENCE_DBFS / 10)))).astype(np.float32)


def is_quiet(levels_dbfs: NDArray[np.float32], thresholds: Thresholds) -> NDArray[np.bool_]:
    return levels_dbfs < (-np.inf if thresholds.level_dbfs is None else thresholds.level_dbfs)


def decide(
    scores: NDArray[np.float32], levels_dbfs: NDArray[np.float32], thresholds: Thresholds
) -> NDArray[np.int64]:
    """For each window the first best class's position, or UNKNOWN, or QUIET."""
    sure = scores.max(-1) >= np.float32(thresholds.confidence)
    answers = np.where(sure, scores.argmax(-1), UNKNOWN)
    return np.where(is_quiet(levels_dbfs, thresholds), QUIET, answers)
