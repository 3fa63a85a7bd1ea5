"""What all plots share: their look, their labels and their panels."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from soundstudy.plain_text import one_line, shortened
from soundstudy.results.rows import Row

WIDTH_IN = 9.0
MAX_BARS = 16
BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#8a8f98"
# Okabe and Ito's palette, which colour-blind readers can tell apart, and three more.
COLOURS = (BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", "#332288", "#882255", "#999933")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e3e5e8",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "soundstudy",
    "pdf.fonttype": 42,
    "savefig.dpi": 130,
}


def short(text: str, limit: int = 36) -> str:
    return shortened(one_line(text), limit)


def row_label(row: Row) -> str:
    return f"{short(row['model'])} {row['precision']}"


def leading(rows: list[Row], limit: int = MAX_BARS) -> list[Row]:
    """The best row, then the highest scores."""
    return sorted(rows, key=lambda row: (not row["best"], -row[row["ranked_by"]]))[:limit]


def panel_title(rows: list[Row], shown: int, *facts: str) -> str:
    part = [f"leading {shown} of {len(rows)} rows"] if shown < len(rows) else []
    return ", ".join([short(rows[0]["platform"]), *dict.fromkeys(facts), *part])


def bar_panels(panels: Sequence[list[Row]], columns: int = 1) -> tuple[Figure, Any]:
    """A line of axes for each list of rows, as tall as it needs, with the rows' names at left."""
    heights = [0.24 * len(rows) + 0.2 for rows in panels]
    figure = Figure((WIDTH_IN, sum(heights) + 0.65 * len(panels) + 0.7), layout="constrained")
    grid = figure.subplots(len(panels), columns, squeeze=False, sharey="row", height_ratios=heights)
    for line, rows in zip(grid, panels, strict=True):
        line[0].set_yticks(range(len(rows)), [row_label(row) for row in rows])
        line[0].set_ylim(len(rows) - 0.4, -0.6)
        for axes in line:
            axes.grid(axis="x")
            axes.tick_params(axis="y", length=0)
    return figure, grid


def legend(figure: Figure, handles: dict[str, Any], columns: int = 4) -> None:
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=columns)
