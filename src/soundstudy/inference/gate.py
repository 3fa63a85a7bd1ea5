"""The part of the level gate that follows the background. The exported C follows the same rule.

The background falls at once to a quieter window's level, and rises slowly towards a louder one's.
With `wake_db`, a window is quiet unless it is that much above the background before it.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.decisions import is_quiet
from soundstudy.records.bundle import Bundle

# A steady sound that starts 10 dB above the background is heard for a quarter of a minute.
RISE_DB_PER_S = 0.5

Levels = NDArray[np.float32]


def rise_db(bundle: Bundle) -> float:
    """Returns how far the background may rise from one window to the next."""
    return RISE_DB_PER_S * bundle.hop_ms / 1000


class Gate:
    """Follows the background of one stream, whose first window is always above it."""

    def __init__(self, bundle: Bundle) -> None:
        self._wake_db = bundle.thresholds.wake_db
        self._rise_db = rise_db(bundle)
        self._background_dbfs = math.inf

    def levels(self, levels_dbfs: Levels) -> Levels:
        """Returns the next windows' levels, with minus infinity for those that are background."""
        if self._wake_db is None:
            return levels_dbfs
        series = np.concatenate([[self._background_dbfs], levels_dbfs])
        # Less its rise so far, the background is a running minimum.
        risen_db = self._rise_db * np.arange(len(series))
        backgrounds = np.minimum.accumulate(series - risen_db) + risen_db
        self._background_dbfs = float(backgrounds[-1])
        before = backgrounds[:-1]
        is_background = np.isfinite(before) & (levels_dbfs < before + self._wake_db)
        return np.where(is_background, -np.inf, levels_dbfs).astype(np.float32)


def gated_levels(bundle: Bundle, levels_dbfs: Levels, window_counts: NDArray[np.int64]) -> Levels:
    """As `Gate.levels`, for the windows of several streams, one stream after another."""
    streams = np.split(levels_dbfs, np.cumsum(window_counts)[:-1])
    return np.concatenate([Gate(bundle).levels(stream) for stream in streams])


def asleep_share(bundle: Bundle, levels_dbfs: Levels, window_counts: NDArray[np.int64]) -> float:
    """Returns the share of windows for which firmware runs neither front end nor network.

    The front end stops after a quiet window, and catches up on all the sound of a heard one.
    """
    overlapping = math.ceil(bundle.window_ms / bundle.hop_ms) - 1
    asleep, counted = 0, 0
    for stream in np.split(levels_dbfs, np.cumsum(window_counts)[:-1]):
        heard = ~is_quiet(Gate(bundle).levels(stream), bundle.thresholds)
        # A sensor's stream has no start, so a recording's first window only sets the background.
        awake = heard[:-1] | heard[1:]
        for ahead in range(1, overlapping + 1):
            awake[:-ahead] |= heard[1 + ahead :]
        asleep += int((~awake).sum())
        counted += len(awake)
    return asleep / max(counted, 1)
