"""Draws what `study classify` heard: a timeline, or over several days each class by the hour."""

import math
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.answers import Window
from soundstudy.monitoring.clock import wall_clock
from soundstudy.monitoring.intervals import EXTRA_ANSWERS, Interval, Totals, answers_of, dominant
from soundstudy.monitoring.writers import answer_names
from soundstudy.text import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
MAX_COLUMNS = 400
UNITS_S = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_MOST_CLASSES = 50
_MAX_NAME_LETTERS = 40
_MOST_DATE_TICKS, _MOST_DAYS = 8, 1100
_LEAST_SHARE_PERCENT = 0.1
_NOT_RECORDED = "0.85"


class TimelinePlot:
    """Keeps a column for each interval, and joins neighbours when there are too many to see."""

    def __init__(self, class_names: Sequence[str], column_s: float, offset_s: float = 0) -> None:
        """The plot begins `offset_s` into its first column."""
        self._class_names = class_names
        self.column_s = column_s
        self._offset_s = offset_s
        self._tallies = np.zeros((MAX_COLUMNS, len(class_names) + EXTRA_ANSWERS), np.int64)
        self._columns = 0
        self._end_s = 0.0

    @property
    def tallies(self) -> NDArray[np.int64]:
        """How many windows of each column gave each answer."""
        return self._tallies[: self._columns]

    def add(self, window: Window, shift_s: float = 0) -> None:
        """The window's stream begins `shift_s` into the plot."""
        # A window that starts on a boundary must not be rounded into the column before it.
        time_s = self._offset_s + shift_s + window.start_s + 1e-6
        while (column := int(time_s // self.column_s)) >= MAX_COLUMNS:
            joined = self._tallies[::2] + self._tallies[1::2]
            self._tallies = np.concatenate([joined, np.zeros_like(joined)])
            self.column_s *= 2
            self._columns = (self._columns + 1) // 2
        self._tallies[column, answers_of(window, self._class_names)] += 1
        self._columns = max(self._columns, column + 1)
        self._end_s = max(self._end_s, shift_s + window.end_s)

    def figure(
        self, title: str, alerts: Collection[str] = (), started_at: datetime | None = None
    ) -> "Figure":
        """Draws each answer's share over time, and marks the dominant source."""
        from matplotlib.colors import LogNorm
        from matplotlib.figure import Figure

        tallies = self.tallies
        names = answer_names(self._class_names)
        lanes = _shown(self._class_names, tallies.sum(0), alerts)
        lanes += range(len(self._class_names), len(names))
        figure = Figure(figsize=(11, 1.8 + 0.26 * len(lanes)), layout="constrained")
        axes = figure.subplots()
        edges = self._time_axis(axes, started_at)
        with np.errstate(invalid="ignore"):
            shares = 100 * tallies[:, lanes].T / tallies.sum(1)
        shares = np.where(shares == 0, _LEAST_SHARE_PERCENT / 2, shares.clip(_LEAST_SHARE_PERCENT))
        borders = np.arange(len(lanes) + 1) - 0.5
        scale = LogNorm(_LEAST_SHARE_PERCENT, 100)
        mesh = axes.pcolormesh(edges, borders, shares, cmap=_colours(), norm=scale)
        figure.colorbar(mesh, label="Share of windows (%)", pad=0.01, format="%g")
        lane_of = {answer: lane for lane, answer in enumerate(lanes)}
        winners = [lane_of.get(dominant(each) % len(names), np.nan) for each in tallies]
        marked = np.where(tallies.any(1), winners, np.nan)
        axes.hlines(marked, edges[:-1], edges[1:], color="darkorange", linewidth=3)
        axes.hlines(borders, edges[0], edges[-1], color="white", linewidth=1)
        labels = [shortened(names[answer], _MAX_NAME_LETTERS) for answer in lanes]
        axes.set_yticks(range(len(lanes)), labels, parse_math=False)
        for answer, tick in zip(lanes[:-EXTRA_ANSWERS], axes.get_yticklabels(), strict=False):
            if self._class_names[answer] in alerts:
                tick.set(color="firebrick", fontweight="bold")
        axes.set(xlim=(edges[0], edges[-1]), ylim=(borders[-1], borders[0]))
        unit = _unit_for(self.column_s / 2)
        legend = f"Orange: the dominant source of each {self.column_s / UNITS_S[unit]:.3g} {unit}"
        axes.set_title(f"{title}\n{legend}", loc="left", fontsize=10, parse_math=False)
        return figure

    def _time_axis(self, axes: "Axes", started_at: datetime | None) -> NDArray[np.float64]:
        """Labels the axis by the clock or by elapsed time, and returns the columns' edges on it."""
        from matplotlib import dates

        edges_s = np.arange(self._columns + 1) * self.column_s - self._offset_s
        edges_s = edges_s.clip(0, self._end_s)
        if not started_at:
            unit = _unit_for(self._end_s / 3)
            axes.set_xlabel(f"Time ({unit})")
            return edges_s / UNITS_S[unit]
        locator = dates.AutoDateLocator()
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        start = wall_clock(started_at)
        return dates.date2num([start + timedelta(seconds=edge) for edge in edges_s])


class DailyPlot:
    """Keeps the totals of each hour of the clock, over all sites."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._class_names = class_names
        self._hours: dict[datetime, Totals] = {}

    @property
    def spans_days(self) -> bool:
        return bool(self._hours) and max(self._hours) - min(self._hours) >= timedelta(days=1)

    def add(self, hour: Interval) -> None:
        self._hours.setdefault(wall_clock(hour.clock), Totals(self._class_names)).add(hour.totals)

    def figure(self, title: str, alerts: Collection[str] = ()) -> "Figure":
        """Gives each class a panel and a scale of its own, so that a rare one shows too."""
        from matplotlib.figure import Figure

        days = sorted({hour.date() for hour in self._hours})
        # A recorder that has lost its clock starts again from 1970, which must not fill the plot.
        if (span_days := (days[-1] - days[0]).days) <= _MOST_DAYS:
            days = [days[0] + timedelta(days=count) for count in range(span_days + 1)]
        rates = np.full((len(self._class_names), 24, len(days)), np.nan)
        for hour, totals in self._hours.items():
            rates[:, hour.hour, days.index(hour.date())] = 3600 * totals.events / totals.recorded_s
        counts = np.sum([totals.events for totals in self._hours.values()], axis=0)
        shown = _shown(self._class_names, counts, alerts)
        figure = Figure(figsize=(11, 1 + 1.7 * len(shown)), layout="constrained")
        panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
        names = answer_names(self._class_names)
        for axes, position in zip(panels, shown, strict=True):
            highest = np.nanmax(rates[position]) or 1
            mesh = axes.pcolormesh(
                rates[position], cmap=_colours(), vmin=1e-9, vmax=highest, rasterized=True
            )
            figure.colorbar(mesh, pad=0.01, aspect=8)
            name = shortened(names[position], _MAX_NAME_LETTERS)
            colour = "firebrick" if self._class_names[position] in alerts else "black"
            heading = f"{name}: {counts[position]:,}"
            axes.set_title(heading, loc="left", fontsize=10, color=colour, parse_math=False)
            axes.set(ylabel="Hour", yticks=range(0, 25, 6))
        ticks = range(0, len(days), math.ceil(len(days) / _MOST_DATE_TICKS))
        panels[-1].set_xticks(np.add(ticks, 0.5), [days[at].isoformat() for at in ticks])
        legend = "Events for each recorded hour. White: none. Grey: not recorded."
        figure.suptitle(f"{title}\n{legend}", x=0.01, ha="left", fontsize=10, parse_math=False)
        return figure


def _shown(names: Sequence[str], amounts: NDArray[np.int64], alerts: Collection[str]) -> list[int]:
    """Of a model with very many classes, a plot shows the alerts and those that were heard most."""
    positions = list(range(len(names)))
    if len(names) <= _MOST_CLASSES:
        return positions
    positions.sort(key=lambda at: (names[at] not in alerts, -amounts[at]))
    kept = [at for at in positions[:_MOST_CLASSES] if amounts[at] or names[at] in alerts]
    return sorted(kept or positions[:1])


def _colours() -> "Colormap":
    """Returns a colour map in which even the least amount is clearly darker than none."""
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap

    blues = ListedColormap(colormaps["Blues"](np.linspace(0.35, 1, 128)))
    return blues.with_extremes(under="white", bad=_NOT_RECORDED)


def _unit_for(seconds: float) -> str:
    return next((unit for unit, size_s in UNITS_S.items() if seconds >= size_s), "seconds")
