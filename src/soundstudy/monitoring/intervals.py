"""Sums a stream's windows and events over intervals of time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.answers import EventMerger, TimedAnswer, Window, label_of
from soundstudy.inference.decisions import QUIET, UNKNOWN
from soundstudy.monitoring.clock import ORIGIN, interval_around, later, seconds_between
from soundstudy.records.bundle import Bundle

DEFAULT_INTERVAL_S = 900.0
# A tally has a place for each class, and two at its end that QUIET and UNKNOWN index.
EXTRA_ANSWERS = 2
_ROUNDING_S = 1e-6
_SHORTEST_S = 1e-3  # resampling can add a sample to a file


def answers_of(window: Window, class_names: Sequence[str]) -> list[int]:
    """Returns the answer, and the positions of any other classes that are present beside it."""
    others = (name for name in window.labels if name != window.label)
    return [window.answer, *map(class_names.index, others)]


def dominant(tally: NDArray[np.int64]) -> int:
    """Returns the commonest class, unless most that was heard is unknown, or all was quiet."""
    classes = tally[:-EXTRA_ANSWERS]
    if tally[UNKNOWN] > classes.sum():
        return UNKNOWN
    return int(classes.argmax()) if classes.any() else QUIET


class Totals:
    """Holds the sums of one interval, from any number of recordings."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self.class_names = class_names
        self.tally = np.zeros(len(class_names) + EXTRA_ANSWERS, np.int64)  # of windows' answers
        self.events = np.zeros(len(class_names), np.int64)
        self.windows = 0
        self.power = 0.0
        self.recorded_s = 0.0

    def count(self, window: Window) -> None:
        for answer in answers_of(window, self.class_names):
            self.tally[answer] += 1
        self.windows += 1
        self.power += 10 ** (window.level_dbfs / 10)

    def add(self, other: "Totals") -> None:
        self.tally += other.tally
        self.events += other.events
        self.windows += other.windows
        self.power += other.power
        self.recorded_s += other.recorded_s

    def as_interval(self, start_s: float, end_s: float, clock: datetime) -> "Interval":
        answer = dominant(self.tally)
        names = self.class_names
        shares = (self.tally / self.windows).tolist()
        return Interval(
            start_s=start_s,
            end_s=end_s,
            answer=answer,
            label=label_of(answer, names),
            level_dbfs=10 * math.log10(self.power / self.windows),
            shares=dict(zip(names, shares[:-EXTRA_ANSWERS], strict=True)),
            unknown_share=shares[UNKNOWN],
            quiet_share=shares[QUIET],
            recorded_s=self.recorded_s,
            counts=dict(zip(names, self.events.tolist(), strict=True)),
            clock=clock,
            totals=self,
        )


@dataclass(frozen=True, eq=False)
class Interval(TimedAnswer):
    """One interval's dominant answer, the share of each answer, and its counts of events."""

    level_dbfs: float  # of the mean power
    shares: dict[str, float]  # of its windows, for each class
    unknown_share: float
    quiet_share: float
    recorded_s: float
    counts: dict[str, int]  # of the events that start in it, for each class
    clock: datetime = field(repr=False)  # the start of the clock's interval that it lies in
    totals: Totals = field(repr=False)

    @property
    def share(self) -> float:
        """The dominant answer's share."""
        if self.label is not None:
            return self.shares[self.label]
        return self.quiet_share if self.answer == QUIET else self.unknown_share


@dataclass(frozen=True)
class _OpenInterval:
    start_s: float
    end_s: float
    clock: datetime
    totals: Totals


class IntervalCounter:
    """Sums a stream over intervals, which follow the clock if there is a `started_at`.

    Each window and each event counts in the interval in which it starts.
    """

    def __init__(
        self,
        bundle: Bundle,
        interval_s: float,
        started_at: datetime | None = None,
        gap_s: float | None = None,
    ) -> None:
        self._class_names = bundle.class_names
        self._events = EventMerger(bundle, gap_s)
        self._interval_s, self._started_at = interval_s, started_at or ORIGIN
        self._open: list[_OpenInterval] = []
        self._latest: Window | None = None

    def add(self, window: Window) -> list[Interval]:
        """Returns the intervals that have ended, and in which no more events can start."""
        self._latest = window
        self._count(window, window.start_s)
        self._events.add(window)
        for position, start_s in self._events.raised.items():
            self._reach(start_s, window)
            begun = [each for each in self._open if each.start_s <= start_s + _ROUNDING_S]
            begun[-1].totals.events[position] += 1
        settled_s = min(window.start_s, self._events.undecided_from_s) + _ROUNDING_S
        ended = [each for each in self._open if each.end_s <= settled_s]
        del self._open[: len(ended)]
        return [self._closed(each, window.end_s) for each in ended]

    def finish(self) -> list[Interval]:
        if not (latest := self._latest):
            return []
        self._reach(latest.end_s - _SHORTEST_S, latest)
        ended, self._open = self._open, []
        return [self._closed(each, latest.end_s) for each in ended]

    def _reach(self, time_s: float, window: Window) -> None:
        """Opens the intervals up to this time. No window starts in them, so this one counts."""
        while self._open[-1].end_s <= time_s + _ROUNDING_S:
            self._count(window, self._open[-1].end_s)

    def _count(self, window: Window, time_s: float) -> None:
        time_s += _ROUNDING_S
        if not self._open or self._open[-1].end_s <= time_s:
            start, end = interval_around(later(self._started_at, time_s), self._interval_s)
            start_s = max(0.0, seconds_between(self._started_at, start))
            end_s = seconds_between(self._started_at, end)
            self._open.append(_OpenInterval(start_s, end_s, start, Totals(self._class_names)))
        self._open[-1].totals.count(window)

    @staticmethod
    def _closed(interval: _OpenInterval, heard_until_s: float) -> Interval:
        end_s = min(interval.end_s, heard_until_s)
        interval.totals.recorded_s = end_s - interval.start_s
        return interval.totals.as_interval(interval.start_s, end_s, interval.clock)
