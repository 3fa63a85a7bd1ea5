"""Accuracy against latency, for each platform."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator

from soundstudy.results.answers import METRIC_NAMES
from soundstudy.results.plots import canvas
from soundstudy.results.plots.canvas import COLOURS, GREEN, GREY
from soundstudy.results.rows import Row, grouped

MARKERS = {"float32": "o", "int8": "s", "int8-qat": "D"}
MAX_ERROR_BARS = 24


def pareto_front(rows: list[Row]) -> list[Row]:
    """The rows that no faster row matches, from the fastest."""
    front: list[Row] = []
    metric = rows[0]["ranked_by"]
    for row in sorted(rows, key=lambda row: (row["latency_ms"], -row[metric])):
        if not front or row[metric] > front[-1][metric]:
            front.append(row)
    return front


def accuracy_against_latency(rows: list[Row]) -> Figure:
    platforms = grouped(rows, "platform")
    notable = [row for row in rows if row["best"]]
    notable += [row for group in platforms for row in reversed(pareto_front(group))]
    models = dict.fromkeys(row["model"] for row in (*notable, *canvas.leading(rows, len(rows))))
    colours = dict(zip(models, COLOURS, strict=False))
    across = min(len(platforms), 2)
    down = -(-len(platforms) // across)
    figure = Figure((canvas.WIDTH_IN, 3.2 * down + 1.3), layout="constrained")
    grid = figure.subplots(down, across, squeeze=False, sharey=True)
    for axes, group in zip(grid.flat, platforms, strict=False):
        _draw(axes, group, colours)
    for axes in grid.flat[len(platforms) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(f"{METRIC_NAMES[rows[0]['ranked_by']]} (%)")
    keys = _keys(rows, colours)
    canvas.legend(figure, keys, 5 if max(map(len, keys)) < 20 else 3)
    return figure


def _draw(axes: Any, rows: list[Row], colours: dict[str, str]) -> None:
    metric = rows[0]["ranked_by"]
    latencies = [row["latency_ms"] for row in rows]
    # A longer hop leaves a model more time, so the budget ends in a band.
    limits = [row["hop_ms"] * row["budget_cpu_load"] for row in rows]
    left, right = min(*latencies, *limits) / 2, max(*latencies, *limits) * 2
    for limit in (min(limits), max(limits)):
        axes.axvspan(left, limit, color=GREEN, alpha=0.06, linewidth=0)
    front = pareto_front(rows)
    axes.step(
        [*(row["latency_ms"] for row in front), right],
        [100 * row[metric] for row in (*front, front[-1])],
        where="post",
        color="black",
        linewidth=0.8,
        linestyle="--",
    )
    for row in rows:
        colour = colours.get(row["model"], GREY)
        axes.plot(
            row["latency_ms"],
            100 * row[metric],
            marker=MARKERS[row["precision"]],
            color=colour,
            markerfacecolor=colour if row["within_budget"] else "white",
            markersize=6 if row["model"] in colours else 3.5,
            zorder=4 if row["model"] in colours else 3,
        )
        if row[f"{metric}_ci_low"] is not None and (len(rows) <= MAX_ERROR_BARS or row in front):
            ends = [100 * row[f"{metric}_ci_{end}"] for end in ("low", "high")]
            axes.plot([row["latency_ms"]] * 2, ends, color=colour, linewidth=1, alpha=0.6)
    axes.set(xscale="log", xlim=(left, right), xlabel="latency per window (ms)")
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if right / left > 300 else (1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_title(canvas.panel_title(rows, len(rows), *(row["latency_source"] for row in rows)))
    axes.grid()


def _keys(rows: list[Row], colours: dict[str, str]) -> dict[str, Any]:
    def marker(shape: str, fill: str = "black") -> Line2D:
        return Line2D([], [], marker=shape, color="black", markerfacecolor=fill, linestyle="")

    keys: dict[str, Any] = {
        canvas.short(name): Patch(color=colour) for name, colour in colours.items()
    }
    if any(row["model"] not in colours for row in rows):
        keys["other models"] = Patch(color=GREY)
    keys |= {row["precision"]: marker(MARKERS[row["precision"]]) for row in rows}
    if not all(row["within_budget"] for row in rows):
        keys["over budget"] = marker("o", "white")
    return keys | {
        "95% interval": Line2D([], [], marker="|", markersize=10, color=GREY, linestyle=""),
        "Pareto front": Line2D([], [], color="black", linewidth=0.8, linestyle="--"),
        "time budget": Patch(color=GREEN, alpha=0.15, linewidth=0),
    }
