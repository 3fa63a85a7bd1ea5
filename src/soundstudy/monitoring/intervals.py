"""The dominant source of each interval, such as each quarter of an hour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from soundstudy.agent.decisions import QUIET, UNKNOWN
from soundstudy.monitoring.answers import Span, Window, label_of

DEFAULT_INTERVAL_S = 900.0
# A tally has a place for each class, and two at its end that QUIET and UNKNOWN index.
EXTRA_ANSWERS = 2


@dataclass(frozen=True, eq=False)
class Interval(Span):
    level_dbfs: float  # of the mean power
    shares: dict[str, float]  # of its windows, for each class
    unknown_share: float
    quiet_share: float

    @property
    def share(self) -> float:
        """The dominant answer's."""
        if self.label is not None:
            return self.shares[self.label]
        return self.quiet_share if self.answer == QUIET else self.unknown_share


def dominant(tally: NDArray[np.int64]) -> int:
    """The commonest class, unless most of what was heard is unknown, or nothing was heard."""
    classes = tally[:-EXTRA_ANSWERS]
    if tally[UNKNOWN] > classes.sum():
        return UNKNOWN
    return int(classes.argmax()) if classes.any() else QUIET


def interval_index(window: Window, interval_s: float, offset_s: float) -> int:
    # A window that starts on a boundary must not be rounded into the interval before it.
    return math.floor((window.start_s + offset_s) / interval_s + 1e-9)


class IntervalCounter:
    """A window counts where it starts. The stream begins `offset_s` into its first interval."""

    def __init__(self, class_names: Sequence[str], interval_s: float, offset_s: float = 0) -> None:
        self._class_names = class_names
        self._interval_s = interval_s
        self._offset_s = offset_s
        self._tally = np.zeros(len(class_names) + EXTRA_ANSWERS, np.int64)
        self._power = 0.0
        self._index = 0
        self._heard_until_s = 0.0

    def add(self, window: Window) -> Interval | None:
        index = interval_index(window, self._interval_s, self._offset_s)
        self._heard_until_s = window.end_s
        ended = self.finish() if index != self._index else None
        self._index = index
        self._tally[window.answer] += 1
        self._power += 10 ** (window.level_dbfs / 10)
        return ended

    def finish(self) -> Interval | None:
        windows = int(self._tally.sum())
        if not windows:
            return None
        start_s = self._index * self._interval_s - self._offset_s
        answer, shares = dominant(self._tally), (self._tally / windows).tolist()
        interval = Interval(
            start_s=max(start_s, 0.0),
            end_s=min(start_s + self._interval_s, self._heard_until_s),
            answer=answer,
            label=label_of(answer, self._class_names),
            level_dbfs=10 * math.log10(self._power / windows),
            shares=dict(zip(self._class_names, shares[:-EXTRA_ANSWERS], strict=True)),
            unknown_share=shares[UNKNOWN],
            quiet_share=shares[QUIET],
        )
        self._tally[:], self._power = 0, 0.0
        return interval
