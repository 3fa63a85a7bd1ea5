"""The plots of the score that ranks against a cost: power over all devices, latency on each."""

import math
from itertools import cycle
from typing import Any

import seaborn
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator

from soundstudy.results.ranking import ends_of, pareto_front, score_of, scores_of
from soundstudy.results.report import columns
from soundstudy.results.report.drawing import (
    GREY,
    LIMIT_LINE,
    MARKERS,
    Canvas,
    Legend,
    marker,
    panel_title,
    short,
    timing_facts,
)
from soundstudy.results.rows import ScoredRow, grouped
from soundstudy.text import first_few

MAX_ERROR_BARS = 24
_DEVICE_MARKERS = "os^DvPX*<>ph"
_AREAS = {"float32": 26, "int8": 64, "int8-qat": 110}  # in square points
_RING: dict[str, Any] = {"markerfacecolor": "none", "markeredgewidth": 1.3}


def score_against_power(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    """Shows all devices in one panel. A row whose power is not known is named above it."""
    axes, layout = canvas.figure.subplots(), canvas.layout
    canvas.height_in = 2.6 if layout.is_narrow else 4.2
    known = [row for row in rows if row["power_mw"] is not None]
    shapes = dict(zip(dict.fromkeys(row["platform"] for row in known), cycle(_DEVICE_MARKERS)))
    sizes = {row["precision"]: _AREAS[row["precision"]] for row in known}
    _points(canvas, axes, known, "power_mw", ("platform", shapes), sizes)
    marks = _ranges_and_front(canvas, axes, known, "power_mw", layout.width_in)
    for row in (row for row in known if row["recommended"]):
        axes.plot(row["power_mw"] or 0, 100 * score_of(row), "ko", markersize=17, **_RING)
        marks["recommended"] = marker("o", markersize=10, **_RING)
    if needed := known[0]["needs_score"]:
        marks["the score needed"] = axes.axhline(100 * needed, **LIMIT_LINE)
    axes.set(xlabel="power while listening (mW, estimated)", ylabel=_score_label(canvas, rows))
    if unknown := list(dict.fromkeys(short(r["platform"]) for r in rows if r["power_mw"] is None)):
        axes.set_title(layout.folded(f"power not known: {first_few(unknown)}", 0.85))
    keys = _model_keys(canvas, known)
    keys |= {short(platform, 20): marker(shape) for platform, shape in shapes.items()}
    if len(sizes) > 1:
        keys |= {name: marker("o", GREY, markersize=area**0.5) for name, area in sizes.items()}
    return keys | marks


def score_against_latency(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    """Shows the scores that rank the rows, with a panel for each platform."""
    figure, layout = canvas.figure, canvas.layout
    platforms = grouped(rows, "platform")
    is_tall = layout.is_narrow and (layout.height_in or math.inf) > 1.2 * layout.width_in
    across = 1 if is_tall else min(len(platforms), 2)
    down = math.ceil(len(platforms) / across)
    canvas.height_in = (2 if layout.is_narrow else 2.8) * down
    canvas.least_height_in = 1.4 * down
    sizes = dict.fromkeys(MARKERS, 44)
    marks: Legend = {}
    for at, group in enumerate(platforms):
        axes = figure.add_subplot(down, across, at + 1, sharey=next(iter(figure.axes), None))
        _points(canvas, axes, group, "latency_ms", ("precision", MARKERS), sizes)
        marks |= _ranges_and_front(canvas, axes, group, "latency_ms", layout.width_in / across)
        left, right = axes.get_xlim()
        # A longer hop leaves a model more time, so each hop has its own limit.
        for limit in {row["hop_ms"] * row["budget_cpu_load"] for row in group}:
            if left < limit < right:
                marks["time budget"] = axes.axvline(limit, **LIMIT_LINE)
        is_first = at % across == 0
        axes.set(xlabel="latency per window (ms)", ylabel=_score_label(canvas, rows))
        axes.yaxis.label.set_visible(is_first)
        axes.tick_params(labelleft=is_first)
        title = panel_title(group, len(group), *timing_facts(group))
        axes.set_title(layout.folded(title, 1 / across))
    precisions = {row["precision"]: marker(MARKERS[row["precision"]]) for row in rows}
    return _model_keys(canvas, rows) | precisions | marks


def _score_label(canvas: Canvas, rows: list[ScoredRow]) -> str:
    sound = short(columns.place_text(rows[0]["ranked_in"], scores_of(rows[0])))
    separator = "\n" if canvas.layout.is_narrow and len(sound) > 8 else " "
    return f"{columns.title_of(rows[0]['ranked_by'])} (%),{separator}{sound}"


def _model_keys(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    keys: Legend = {
        short(row["model"], canvas.name_limit): Patch(color=canvas.colour(row))
        for row in rows
        if row["model"] in canvas.colours
    }
    if any(row["model"] not in canvas.colours for row in rows):
        keys["other models"] = Patch(color=GREY)
    return keys


def _points(
    canvas: Canvas,
    axes: Any,
    rows: list[ScoredRow],
    cost: str,
    shapes: tuple[str, dict[str, str]],
    sizes: dict[str, int],
) -> None:
    """`shapes` names the key that sets a point's shape, and gives the shape of each value."""
    for same in grouped(rows, "within_budget"):
        seaborn.scatterplot(
            x=[row[cost] for row in same],
            y=[100 * score_of(row) for row in same],
            hue=[row["model"] for row in same],
            palette=canvas.palette(same),
            style=[row[shapes[0]] for row in same],
            markers=shapes[1],
            s=[sizes[row["precision"]] for row in same],
            alpha=1 if same[0]["within_budget"] else 0.3,
            legend=False,
            zorder=3,
            ax=axes,
        )


def _ranges_and_front(
    canvas: Canvas, axes: Any, rows: list[ScoredRow], cost: str, width_in: float
) -> Legend:
    """Adds each point's ranges and the Pareto front, on an axis that spans them."""
    keys: Legend = {}
    fitting = [row for row in rows if row["within_budget"]]
    front = pareto_front(fitting, cost)
    left = min(ends_of(row, cost)[0] for row in rows) / 1.6
    right = max(ends_of(row, cost)[1] for row in rows) * 1.6
    for row in rows if len(rows) <= MAX_ERROR_BARS else front:
        style = {"color": canvas.colour(row), "linewidth": 1, "alpha": 0.45}
        low, high = (scores_of(row).get(f"{row['ranked_by']}_ci_{end}") for end in ("low", "high"))
        if low is not None and high is not None:
            axes.vlines(row[cost], 100 * low, 100 * high, **style)
        axes.hlines(100 * score_of(row), *ends_of(row, cost), **style)
        keys["95% interval, and range"] = marker("+", color=GREY, markersize=10)
    if len(fitting) < len(rows):
        keys["not within budget"] = marker("o", alpha=0.3)
    if len(fitting) > 1:
        costs = [*(row[cost] for row in front), right]
        heights = [100 * score_of(row) for row in (*front, front[-1])]
        axes.step(costs, heights, "k--", where="post", linewidth=0.8)
        keys["Pareto front"] = Line2D([], [], color="black", linewidth=0.8, linestyle="--")
    axes.set(xscale="log", xlim=(left, right))
    axes.xaxis.set_major_locator(LogLocator(subs=_tick_steps(right / left, width_in)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    return keys


def _tick_steps(span: float, width_in: float) -> tuple[int, ...]:
    """Returns as many ticks to a decade as have room, and two on the axis at least."""
    decades_per_in = math.log10(span) / width_in
    if span < 6 or decades_per_in < 0.25:
        return 1, 2, 3, 5, 7
    if decades_per_in < 0.8:
        return 1, 2, 5
    return (1, 3) if span < 100 else (1,)
