"""A plot of what was heard when. Its memory does not grow with the recording."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soundstudy.monitoring.answers import Window
from soundstudy.monitoring.fonts import without_glyph_warnings
from soundstudy.monitoring.intervals import EXTRA_ANSWERS, dominant, interval_index
from soundstudy.monitoring.names import answer_names
from soundstudy.plain_text import escaped, shortened

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
MAX_COLUMNS = 400
_MAX_NAME_LETTERS = 40
_UNITS_S = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


class Timeline:
    """A column for each interval. Neighbours are joined whenever there are too many to see."""

    def __init__(self, class_names: Sequence[str], column_s: float, offset_s: float = 0) -> None:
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

    def add(self, window: Window) -> None:
        while (column := interval_index(window, self.column_s, self._offset_s)) >= MAX_COLUMNS:
            joined = self._tallies[::2] + self._tallies[1::2]
            self._tallies = np.concatenate([joined, np.zeros_like(joined)])
            self.column_s *= 2
        self._tallies[column, window.answer] += 1
        self._columns, self._end_s = column + 1, window.end_s

    def save(
        self,
        path: Path,
        title: str,
        alerts: Collection[str] = (),
        started_at: datetime | None = None,
    ) -> None:
        from matplotlib import dates
        from matplotlib.figure import Figure

        tallies = self.tallies
        edges_s = np.arange(self._columns + 1) * self.column_s - self._offset_s
        edges_s = edges_s.clip(0, self._end_s)
        lanes = tallies.shape[1]
        figure = Figure(figsize=(11, 1.8 + 0.26 * lanes), layout="constrained")
        axes = figure.subplots()
        if started_at:
            wall_clock = started_at.replace(tzinfo=None)
            edges = dates.date2num([wall_clock + timedelta(seconds=edge) for edge in edges_s])
            locator = dates.AutoDateLocator()
            axes.xaxis.set(
                major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator)
            )
        else:
            unit = _unit_for(self._end_s / 3)
            edges = edges_s / _UNITS_S[unit]
            axes.set_xlabel(f"Time ({unit})")
        shares = 100 * tallies / np.maximum(tallies.sum(1, keepdims=True), 1)
        mesh = axes.pcolormesh(
            edges, np.arange(lanes + 1) - 0.5, shares.T, cmap="Blues", vmin=0, vmax=100
        )
        figure.colorbar(mesh, label="Share of windows (%)", pad=0.01)
        winners = [dominant(tally) % lanes for tally in tallies]
        axes.hlines(winners, edges[:-1], edges[1:], color="darkorange", linewidth=3)
        axes.hlines(np.arange(1, lanes) - 0.5, edges[0], edges[-1], color="white", linewidth=1)
        names = [shortened(name, _MAX_NAME_LETTERS) for name in answer_names(self._class_names)]
        axes.set_yticks(range(lanes), names, parse_math=False)
        for name, tick in zip(self._class_names, axes.get_yticklabels(), strict=False):
            if name in alerts:
                tick.set(color="firebrick", fontweight="bold")
        axes.set(xlim=(edges[0], edges[-1]), ylim=(lanes - 0.5, -0.5))
        unit = _unit_for(self.column_s / 2)
        legend = f"Orange: the dominant source of each {self.column_s / _UNITS_S[unit]:.3g} {unit}"
        axes.set_title(f"{escaped(title)}\n{legend}", loc="left", fontsize=10, parse_math=False)
        with without_glyph_warnings():
            figure.savefig(path, dpi=150)


def _unit_for(seconds: float) -> str:
    return next((unit for unit, size_s in _UNITS_S.items() if seconds >= size_s), "seconds")
