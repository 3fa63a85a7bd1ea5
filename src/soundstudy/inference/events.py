"""From the scores of a stream's windows to its events. The exported C follows the same rules.

For each class, a run is a series of windows that score at least half of its threshold, with short
pauses between them. A run becomes an event, and raises its alarm, once the mean score of its
latest windows reaches the threshold. Scores are counted in whole steps, so every processor adds
them up alike. A classifier's window has the full score for its answer, and none for other classes.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.decisions import STEPS, UNKNOWN, rule_of
from soundstudy.records.bundle import Bundle, Trigger

# Bridges the pauses between barks or hammer blows.
DEFAULT_GAP_S = 1.0


@dataclass(eq=False)
class WindowRun:
    """A run's first and last window, counted from the start of the stream."""

    first: int
    last: int
    raised: int | None = None  # the window at which it became an event


class Alarm:
    """Finds one class's events. Windows that score less than `holding_steps` may be left out."""

    def __init__(self, trigger: Trigger, gap_windows: int) -> None:
        steps = max(1, math.ceil(trigger.threshold * STEPS))
        self.holding_steps = (steps + 1) // 2
        self.raising_steps = steps * trigger.windows
        self.run: WindowRun | None = None
        self.windows, self.gap_windows = trigger.windows, gap_windows
        self._latest: deque[int] = deque(maxlen=trigger.windows)

    def hear(self, window: int, steps: int) -> WindowRun | None:
        """Takes one window's score, and returns the event that has ended, if there is one."""
        holds = steps >= self.holding_steps
        last_missed = window - 1 if holds else window
        ended = None
        if self.run and last_missed - self.run.last > self.gap_windows:
            ended = self.close()
        if holds:
            run = self.run = self.run or WindowRun(window, window)
            missed_count = window - run.last - 1
            self._latest.extend([0] * missed_count + [steps])
            run.last = window
            if run.raised is None and sum(self._latest) >= self.raising_steps:
                run.raised = window
        return ended

    def close(self) -> WindowRun | None:
        """Ends the run, and returns it if it had become an event."""
        run, self.run = self.run, None
        self._latest.clear()
        return run if run and run.raised is not None else None


def gap_windows(bundle: Bundle, gap_s: float | None = None) -> int:
    """Returns how many windows in a row an event may miss. By default that is at least one."""
    gap_ms = 1000 * (DEFAULT_GAP_S if gap_s is None else gap_s)
    count = int((gap_ms + bundle.window_ms) / bundle.hop_ms + 1e-9) - 1
    return max(count, 1 if gap_s is None else 0)


def alarms_of(bundle: Bundle, gap_s: float | None = None) -> list[Alarm]:
    return [Alarm(trigger, gap_windows(bundle, gap_s)) for trigger in rule_of(bundle).triggers]


@dataclass(frozen=True)
class FoundEvent:
    """An event of the class at `position`, with its times from the stream's start."""

    position: int
    start_s: float
    end_s: float


class EventFinder:
    """Takes a stream's windows in order, and gives each event as soon as it has ended."""

    def __init__(self, bundle: Bundle, gap_s: float | None = None) -> None:
        self._bundle = bundle
        self._alarms = alarms_of(bundle, gap_s)
        self._rule = rule_of(bundle)
        self._holding_steps = np.array([alarm.holding_steps for alarm in self._alarms])
        self.runs: dict[int, WindowRun] = {}  # those that go on, by their class's position
        self.window = -1  # the latest
        self.answer = UNKNOWN  # for that window
        self.present: list[int] = []  # the classes whose events hold that window

    def add(self, scores: NDArray[np.float32], level_dbfs: float) -> list[FoundEvent]:
        self.window += 1
        level = np.array(level_dbfs, np.float32)
        steps = self._rule.steps(scores, level)
        holding = np.flatnonzero(steps >= self._holding_steps).tolist()
        # Where events cannot overlap, one gives way to the next.
        displaces = bool(holding) and not self._rule.overlapping
        limit_s = self.window * self._bundle.hop_ms / 1000 if displaces else math.inf
        followed = sorted({*self.runs, *holding})
        ended = []
        for at in followed:
            if displaces and at not in holding:
                run = self._alarms[at].close()
            else:
                run = self._alarms[at].hear(self.window, int(steps[at]))
            if run:
                ended.append(self._event(at, run, limit_s))
        self.runs = {at: run for at in followed if (run := self._alarms[at].run)}
        self.present = [at for at in holding if self.runs[at].raised is not None]
        self.answer = self._rule.answer(scores, level, self.present)
        return ended

    def finish(self) -> list[FoundEvent]:
        """Returns the events that are still going on."""
        closed = [(at, self._alarms[at].close()) for at in self.runs]
        self.runs = {}
        return [self._event(at, run, math.inf) for at, run in closed if run]

    def _event(self, position: int, run: WindowRun, limit_s: float) -> FoundEvent:
        hop_ms = self._bundle.hop_ms
        end_s = (run.last * hop_ms + self._bundle.window_ms) / 1000
        return FoundEvent(position, run.first * hop_ms / 1000, min(end_s, limit_s))
