"""Draws a report's plots, and says which a report has."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from soundstudy.results.ranking import best_first, pareto_front
from soundstudy.results.report import columns
from soundstudy.results.report.drawing import (
    COLOURS,
    Canvas,
    Chart,
    Legend,
    PlotLayout,
    name_limit,
    short,
)
from soundstudy.results.report.plots import by_row, trade_offs
from soundstudy.results.report.selection import Report
from soundstudy.results.report.tasks import task_of
from soundstudy.results.rows import ScoredRow, changed, grouped, scored
from soundstudy.text import without_glyph_warnings

STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.titley": 1.0,
    "font.size": 9,
    "grid.color": "#e3e5e8",
    "hatch.color": "white",
    "legend.columnspacing": 1.2,
    "legend.frameon": False,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "pdf.fonttype": 42,
    "savefig.dpi": 130,
    "svg.fonttype": "none",
    "svg.hashsalt": "soundstudy",
    "text.parse_math": False,
    "text.usetex": False,
}
_NARROW_STYLE: dict[Any, Any] = {"font.size": 8, "savefig.dpi": 300}
# Without a date, the same rows give the same bytes.
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class Plot:
    """One drawn chart, in each of the wanted file types."""

    title: str
    stem: str  # a safe and unique file name
    images: dict[str, bytes]  # by file type: png, svg or pdf
    height_in: float  # more than was asked for, if its labels would have overlapped
    is_main: bool  # whether it belongs with the answer


def draw_plots(
    report: Report, file_types: Sequence[str], layout: PlotLayout | None = None
) -> list[Plot]:
    """Draws each chart that has something to show, for each dataset and protocol."""
    plots: list[Plot] = []
    layout = layout or PlotLayout()
    colours = model_colours(scored(report.all_lines))
    limit = name_limit(scored(report.lines), layout)
    style = STYLE | (_NARROW_STYLE if layout.is_narrow else {})
    with matplotlib.rc_context(style), without_glyph_warnings():
        for group in grouped(scored(report.lines), "dataset", "protocol"):
            first = group[0]
            dataset = columns.dataset_text(changed(first, dataset=short(first["dataset"], 30)))
            for name, chart, shown in _charts(group, report.compares_devices):
                if not shown:
                    continue
                canvas = Canvas(Figure(layout="constrained"), layout, colours, limit)
                title = f"{name}: {dataset}"
                # Without its title, a plot must still say that its data is synthetic or partial.
                heading = title if layout.titles else ", ".join(first["marks"])
                height_in = _finish(canvas, chart(canvas, shown), heading)
                images = {kind: _image(canvas.figure, kind) for kind in file_types}
                stem = f"{first['dataset'][:30]} {name} {'leaking' if first['leaking'] else ''}"
                is_main = chart is trade_offs.score_against_power
                plots.append(Plot(title, _stem(stem, plots), images, height_in, is_main))
    return plots


def model_colours(rows: list[ScoredRow]) -> dict[str, str]:
    """Gives colours in the study's order. If they are too few, the leading models get them."""
    notable = [row for row in rows if row["recommended"]] + [row for row in rows if row["best"]]
    for rivals in grouped(rows, "dataset", "protocol", "platform"):
        notable += reversed(pareto_front(rivals, "latency_ms"))
    leading_first = dict.fromkeys(row["model"] for row in (*notable, *best_first(rows)))
    chosen = list(leading_first)[: len(COLOURS)]
    in_order = dict.fromkeys(row["model"] for row in rows if row["model"] in chosen)
    return dict(zip(in_order, COLOURS, strict=False))


def _charts(rows: list[ScoredRow], has_costs: bool) -> Iterator[tuple[str, Chart, list[ScoredRow]]]:
    """Yields the main plot first."""
    task = task_of(rows[0])
    powered = [row for row in rows if row["power_parts"]]
    yield f"{task.SCORE} against power", trade_offs.score_against_power, rows if powered else []
    yield f"{task.SCORE} by fold", by_row.score_by_fold, rows
    yield from task.charts(rows)
    yield f"{task.SCORE} against latency", trade_offs.score_against_latency, rows
    yield "Latency by stage", by_row.latency_by_stage, rows
    yield "Power by part", by_row.power_by_part, powered
    yield "Memory against the budget", by_row.memory_against_budget, rows if has_costs else []
    quantised = [row for row in rows if row["quantisation_change"] is not None]
    yield "Change from quantisation", by_row.quantisation_change, quantised


def _finish(canvas: Canvas, keys: Legend, heading: str) -> float:
    """Adds the legend and the heading, sets the figure's size and returns its height."""
    figure, layout = canvas.figure, canvas.layout
    around_in = 0.0  # the height of the legend and the heading
    width_in = layout.width_in
    if not layout.height_in:
        width_in = min(width_in, canvas.max_width_in or width_in)
    if keys:
        font_pt = matplotlib.rcParams["font.size"] - (1 if layout.is_narrow else 0)
        key_in = (0.56 * max(map(len, keys)) + 3.2) * font_pt / 72
        across = max(1, min(8, int(width_in / key_in)))
        figure.legend(
            keys.values(), keys, loc="outside lower center", ncols=across, fontsize=font_pt
        )
        around_in += 0.1 + math.ceil(len(keys) / across) * font_pt / 54
    if heading:
        heading = layout.folded(heading, 0.8 * width_in / layout.width_in)
        weight = "bold" if layout.titles else "normal"
        figure.suptitle(heading, x=0.01, ha="left", fontsize="large", fontweight=weight)
        around_in += 0.1 + 0.17 * len(heading.splitlines())
    asked_in = layout.height_in or canvas.height_in + around_in
    figure.set_size_inches(width_in, max(asked_in, canvas.least_height_in + around_in))
    return figure.get_figheight()


def _stem(name: str, earlier: list[Plot]) -> str:
    plain = "-".join(re.findall("[a-z0-9]+", name.lower()))
    stems = [plain, *(f"{plain}-{number + 2}" for number in range(len(earlier)))]
    return next(stem for stem in stems if all(plot.stem != stem for plot in earlier))


def _image(figure: Figure, file_type: str) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=file_type, metadata=_METADATA.get(file_type))
    figure.set_layout_engine("none")  # laying out again for the next type would double the time
    return stream.getvalue()
