"""What all plots share: their size, each model's colour, and panels with a bar for each row."""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from soundstudy.results.ranking import best_first
from soundstudy.results.rows import ScoredRow, grouped
from soundstudy.text import one_line, shortened

GREY = "#8a8f98"
# Okabe and Ito's palette, which colour-blind readers can tell apart, and three more.
COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#332288",
    "#882255",
    "#999933",
)
MARKERS = {"float32": "o", "int8": "s", "int8-qat": "D"}
LINE_STYLES = {"float32": "--", "int8": "-", "int8-qat": "-."}
LIMIT_LINE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.2}
MAX_BARS = 16
MAX_CURVES = 9
_LETTERS_PER_IN = 14
Titles = Literal["platform", "platform and source"] | None


@dataclass(frozen=True)
class PlotLayout:
    """The size of a report's plots. Without a height, each plot takes the one that it needs."""

    width_in: float = 9.0
    height_in: float | None = None
    titles: bool = True

    @property
    def is_narrow(self) -> bool:
        """A phone, or a column of a paper, has no room for panels side by side."""
        return self.width_in < 5.5

    def folded(self, text: str, share: float = 1) -> str:
        """Folds text to a share of the width."""
        return textwrap.fill(text, int(_LETTERS_PER_IN * share * self.width_in))


@dataclass
class Canvas:
    """What a chart draws on. The chart sets the heights that it needs, without title and legend."""

    figure: Figure
    layout: PlotLayout
    colours: Mapping[str, str]  # by model
    name_limit: int = 36  # the letters of a model's name that are shown
    height_in: float = 3.6
    least_height_in: float = 1.55
    max_width_in: float | None = None  # applies if no height was asked for

    def colour(self, row: ScoredRow) -> str:
        return self.colours.get(row["model"], GREY)

    def palette(self, rows: list[ScoredRow]) -> dict[str, str]:
        return {row["model"]: self.colour(row) for row in rows}

    def name(self, row: ScoredRow) -> str:
        return f"{short(row['model'], self.name_limit)} {row['precision']}"

    def curve_name(self, row: ScoredRow, rows: list[ScoredRow]) -> str:
        if len(grouped(rows, "platform")) == 1:
            return self.name(row)
        return f"{self.name(row)} on {short(row['platform'], 16)}"

    def curves(self, rows: list[ScoredRow]) -> list[ScoredRow]:
        """Returns the first rows that have a colour, as grey curves could not be told apart."""
        return ([row for row in rows if row["model"] in self.colours] or rows[:1])[:MAX_CURVES]

    def bar_panels(
        self, rows: list[ScoredRow], xlabel: str, across: int = 1, titles: Titles = "platform"
    ) -> Iterator[tuple[Any, list[ScoredRow]]]:
        """Yields each platform's line of axes, with the rows whose names stand at its left.

        Without titles, all rows share one line.
        """
        groups = list(map(best_first, grouped(rows, "platform") if titles else [rows]))
        counts = [min(len(group), MAX_BARS) for group in groups]
        labels_in = (0.65 if across > 1 else 0.5) * len(groups) + 0.3
        self.height_in = 0.24 * sum(counts) + 0.2 * len(groups) + labels_in
        self.least_height_in = 0.125 * sum(counts) + 0.9 * labels_in
        ratios = [count + 0.2 for count in counts]
        grid = self.figure.subplots(
            len(groups), across, squeeze=False, sharey="row", height_ratios=ratios
        )
        grid[-1, 0].set_xlabel(self.layout.folded(xlabel, 0.6))
        for line, group in zip(grid, groups, strict=True):
            shown = group[:MAX_BARS]
            facts = timing_facts(group) if titles else []
            if titles == "platform":
                del facts[1:]
            yield line, shown
            # After the drawing, since seaborn sets ticks and limits of its own.
            line[0].set_yticks(range(len(shown)), map(self.name, shown))
            title = self.layout.folded(panel_title(group, MAX_BARS, *facts), 0.6)
            line[0].set(ylim=(len(shown) - 0.4, -0.6), title=title)
            for axes in line:
                axes.tick_params(axis="y", length=0, gridOn=False)


Legend = dict[str, Any]
# A chart draws some rows, and returns the keys of its legend.
Chart = Callable[[Canvas, list[ScoredRow]], Legend]


def short(text: str, limit: int = 36) -> str:
    return shortened(one_line(text), limit)


def name_limit(rows: list[ScoredRow], layout: PlotLayout) -> int:
    """Returns the usual length of a model's name, or more if two names would become the same."""
    models = {row["model"] for row in rows}
    usual = 20 if layout.is_narrow else 36
    lengths = range(usual, 2 * usual + 1)
    return max(lengths, key=lambda limit: len({short(model, limit) for model in models}))


def distinct_models(rows: list[ScoredRow]) -> list[ScoredRow]:
    """Returns one row for each model and precision, as its other platforms' curves are alike."""
    return [same[0] for same in grouped(best_first(rows), "model", "precision")]


def panel_title(rows: list[ScoredRow], most: int, *facts: str) -> str:
    part = [f"leading {most} of {len(rows)} rows"] if most < len(rows) else []
    return ", ".join([*dict.fromkeys(facts), *part])


def timing_facts(rows: list[ScoredRow]) -> list[str]:
    return [short(rows[0]["platform"]), *(row["latency_source"] for row in rows)]


def marker(shape: str, color: str = "black", **style: Any) -> Line2D:
    """Returns a key for a legend."""
    return Line2D([], [], marker=shape, color=color, linestyle="", **style)
