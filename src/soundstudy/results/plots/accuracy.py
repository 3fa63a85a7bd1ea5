"""Accuracy by fold, by precision, by coverage and by class."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from soundstudy.results.plots import canvas
from soundstudy.results.plots.canvas import BLUE, COLOURS, GREY
from soundstudy.results.rows import Row, grouped
from soundstudy.results.scores import share

MAX_NUMBERED_CLASSES = 16
MAX_NAMED_CLASSES = 60


def accuracy_by_fold(rows: list[Row]) -> Figure:
    platforms = grouped(rows, "platform")
    panels = [canvas.leading(group) for group in platforms]
    figure, grid = canvas.bar_panels(panels)
    for (axes,), group, shown in zip(grid, platforms, panels, strict=True):
        folds = [
            (100 * fold["accuracy"], position)
            for position, row in enumerate(shown)
            for fold in row["folds"]
        ]
        means = [100 * row["accuracy"] for row in shown]
        keys = {
            "one fold and seed": axes.scatter(*np.transpose(folds), 22, color=BLUE, alpha=0.5),
            "mean": axes.scatter(means, range(len(shown)), 130, color="black", marker="|"),
            "always the commonest class": axes.axvline(
                100 * shown[0]["majority_baseline"], color=GREY, linestyle=":"
            ),
        }
        axes.set_title(canvas.panel_title(group, len(shown)))
        axes.set_xlim(0, 101)
    grid[-1, 0].set_xlabel("accuracy per clip (%)")
    canvas.legend(figure, keys)
    return figure


def quantisation_change(rows: list[Row]) -> Figure | None:
    changed = [row for row in rows if row["quantisation_change"] is not None]
    if not changed:
        return None
    platforms = grouped(changed, "platform")
    panels = [canvas.leading(group) for group in platforms]
    figure, grid = canvas.bar_panels(panels)
    reach = 1.0
    for (axes,), group, shown in zip(grid, platforms, panels, strict=True):
        changes, lows, highs = (
            [100 * (row[f"quantisation_change{end}"] or 0) for row in shown]
            for end in ("", "_ci_low", "_ci_high")
        )
        axes.axvline(0, color="black", linewidth=0.8)
        if shown[0]["quantisation_change_ci_low"] is not None:
            axes.hlines(range(len(shown)), lows, highs, color=BLUE, linewidth=1.2)
        axes.scatter(changes, range(len(shown)), 24, color=BLUE, zorder=3)
        axes.set_title(canvas.panel_title(group, len(shown)))
        reach = max(reach, *np.abs([*changes, *lows, *highs]))
    for (axes,) in grid:
        axes.set_xlim(-1.1 * reach, 1.1 * reach)
    grid[-1, 0].set_xlabel("accuracy less that of float32 (points, with the 95% interval)")
    return figure


def accuracy_against_coverage(rows: list[Row]) -> Figure:
    # One model's curves on several platforms lie on top of each other.
    distinct = [
        group[0] for group in grouped(canvas.leading(rows, len(rows)), "model", "precision")
    ]
    figure = Figure((canvas.WIDTH_IN, 4.4), layout="constrained")
    axes = figure.subplots()
    keys = {}
    for row, colour in zip(distinct, COLOURS, strict=False):
        curve = [(point["coverage"], point["accuracy"]) for point in row["coverage_curve"]]
        (line,) = axes.plot(*100 * np.transpose(curve), color=colour, linewidth=1.3)
        keys[f"{canvas.row_label(row)} on {canvas.short(row['platform'], 16)}"] = line
        if row["covered_accuracy"] is not None:
            axes.plot(100 * row["coverage"], 100 * row["covered_accuracy"], "o", color=colour)
    keys["the threshold kept in the model"] = Line2D([], [], marker="o", color=GREY, linestyle="")
    if len(distinct) > len(COLOURS):
        axes.set_title(f"leading {len(COLOURS)} of {len(distinct)} models")
    axes.set(xlim=(0, 101), xlabel="windows answered (%)", ylabel="accuracy on those windows (%)")
    axes.grid()
    canvas.legend(figure, keys, 3 if max(map(len, keys)) < 40 else 2)
    return figure


def confusion_matrix(row: Row) -> Figure:
    counts = np.array(row["confusion"])
    percents = 100 * share(counts, counts.sum(1, keepdims=True))
    names = [canvas.short(entry["name"], 24) for entry in row["classes"]]
    side = float(np.clip(3.5 + 0.3 * len(names), 5.5, 11))
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(percents, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    if len(names) <= MAX_NAMED_CLASSES:
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
    if len(names) <= MAX_NUMBERED_CLASSES:
        for label, answer in np.argwhere(counts):
            value = percents[label, answer]
            colour = "white" if value > 55 else "black"
            text = f"{value:.0f}" if value >= 1 else "<1"
            axes.text(answer, label, text, ha="center", va="center", color=colour, in_layout=False)
    else:
        figure.colorbar(image, shrink=0.5)
    axes.set(xlabel="answer (% of the label's clips)", ylabel="label")
    axes.set_title(f"{canvas.row_label(row)} on {canvas.short(row['platform'], 20)}")
    return figure
