"""Follows streams of windows: writes their records, raises alerts and feeds the plot."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from soundstudy.errors import InputError, unknown
from soundstudy.inference.answers import EventMerger, Window
from soundstudy.monitoring.clock import interval_around, seconds_between, wall_clock
from soundstudy.monitoring.intervals import DEFAULT_INTERVAL_S, IntervalCounter
from soundstudy.monitoring.plots import UNITS_S, DailyPlot, TimelinePlot
from soundstudy.monitoring.sites import SiteTotals
from soundstudy.monitoring.writers import Describer, LineWriter, Per, Record
from soundstudy.records.bundle import Bundle
from soundstudy.text import escaped, without_glyph_warnings

_LONGEST_INTERVAL_S = 366 * UNITS_S["days"]


@dataclass(frozen=True)
class Reporting:
    """Says what a line of output stands for, and what else is wanted of a stream."""

    per: Per = "window"
    gap_s: float | None = None
    interval_s: float | None = None
    alerts: frozenset[str] = frozenset()
    plot: Path | None = None
    sensitivity_dbfs: float | None = None


class _Summariser(Protocol):
    """Takes windows in order, and gives each record as soon as it is complete."""

    def add(self, window: Window) -> Sequence[Record]: ...

    def finish(self) -> Sequence[Record]: ...


class _EachWindow:
    def add(self, window: Window) -> list[Window]:
        return [window]

    def finish(self) -> list[Window]:
        return []


class Monitor:
    """Passes each window of its streams on to the output, the alerts and the plot."""

    def __init__(
        self, bundle: Bundle, reporting: Reporting, first_at: datetime | None = None
    ) -> None:
        """With `first_at`, the earliest of all the streams' starts, the plot follows the clock."""
        names, hop_s = bundle.class_names, bundle.hop_ms / 1000
        if foreign := reporting.alerts - set(names):
            raise InputError(f"--alert: {escaped(unknown('class', min(foreign), names))}")
        interval_s = DEFAULT_INTERVAL_S if reporting.interval_s is None else reporting.interval_s
        if not hop_s <= interval_s <= _LONGEST_INTERVAL_S:
            raise InputError(
                f"--interval must be at least this model's hop of {hop_s:.3f} s, and at most 366d."
            )
        self.describer = Describer(names, reporting.alerts, None, reporting.sensitivity_dbfs)
        self.heard_s = 0.0
        self._bundle, self._reporting, self._interval_s = bundle, reporting, interval_s
        self._first_at = first_at
        self._sites = SiteTotals()
        self._daily = DailyPlot(names)
        if reporting.per != "interval" and not reporting.interval_s:
            self._timeline = TimelinePlot(names, hop_s)
        elif first_at:
            offset_s = seconds_between(interval_around(first_at, interval_s)[0], first_at)
            self._timeline = TimelinePlot(names, interval_s, offset_s)
        else:
            self._timeline = TimelinePlot(names, interval_s)

    def follow(
        self,
        windows: Iterable[Window],
        writer: LineWriter,
        describer: Describer,
        duration_s: float = 0,
    ) -> None:
        """Passes on one stream's windows. If it breaks off, what came before is still written."""
        reporting, started_at = self._reporting, describer.started_at
        writer.begin(describer, self.heard_s)
        shift_s = self.heard_s
        self.heard_s += duration_s
        outlets = [self._lines(writer, describer)]
        if reporting.plot and self._first_at and started_at:
            shift_s = (wall_clock(started_at) - wall_clock(self._first_at)).total_seconds()
            hours = IntervalCounter(self._bundle, UNITS_S["hours"], started_at, reporting.gap_s)
            outlets.append((hours, self._daily.add))
        alerting = EventMerger(self._bundle, reporting.gap_s)
        try:
            for window in windows:
                if reporting.plot:
                    self._timeline.add(window, shift_s)
                if reporting.alerts:
                    _alert(window, alerting, describer)
                for summariser, take in outlets:
                    for record in summariser.add(window):
                        take(record)
        finally:
            for summariser, take in outlets:
                for record in summariser.finish():
                    take(record)

    def write_sites(self, writer: LineWriter, describer: Describer) -> None:
        """Writes the intervals that were added up across files."""
        for site, interval in self._sites:
            writer.begin(replace(describer, site=site, started_at=interval.clock))
            writer.write(interval)

    def draw(self, title: str) -> None:
        reporting = self._reporting
        if not reporting.plot or not len(self._timeline.tallies):
            return
        if self._daily.spans_days:
            figure = self._daily.figure(escaped(title), reporting.alerts)
        else:
            figure = self._timeline.figure(escaped(title), reporting.alerts, self._first_at)
        with without_glyph_warnings():
            figure.savefig(reporting.plot, dpi=150)

    def _lines(
        self, writer: LineWriter, describer: Describer
    ) -> tuple[_Summariser, Callable[[Any], None]]:
        """Returns what makes a stream's records, and what takes them."""
        per, gap_s = self._reporting.per, self._reporting.gap_s
        site, started_at = describer.site, describer.started_at
        if per == "window":
            return _EachWindow(), writer.write
        if per == "event":
            return EventMerger(self._bundle, gap_s), writer.write
        if site is None or started_at is None:
            return IntervalCounter(self._bundle, self._interval_s, started_at, gap_s), writer.write
        started_at = self._sites.on_clock_of(site, started_at)
        counter = IntervalCounter(self._bundle, self._interval_s, started_at, gap_s)
        return counter, lambda interval: self._sites.add(site, interval)


def _alert(window: Window, events: EventMerger, describer: Describer) -> None:
    """Alerts as soon as an event is known, since its line of output may be minutes away."""
    events.add(window)
    for position in events.raised:
        if (name := describer.class_names[position]) in describer.alerts:
            cells = ["ALERT " + describer.when(window), name, f"{window.scores[position]:.2f}"]
            cells += [describer.file] if describer.file else []
            print("  ".join(map(escaped, cells)), file=sys.stderr, flush=True)
