"""The plots that only classification has."""

from collections.abc import Iterator

import numpy as np
import seaborn

from soundstudy.results.ranking import best_first
from soundstudy.results.report.drawing import (
    GREY,
    LINE_STYLES,
    MARKERS,
    Canvas,
    Chart,
    Legend,
    distinct_models,
    marker,
    panel_title,
    short,
)
from soundstudy.results.rows import ScoredRow, grouped

# In inches for each class, the room that a figure in a cell, or a name beside it, needs.
_NUMBER_IN = 0.17
_NAME_IN = 0.12


def charts(rows: list[ScoredRow]) -> Iterator[tuple[str, Chart, list[ScoredRow]]]:
    distinct = distinct_models(rows)
    yield "Accuracy against level and noise", _level_and_noise, [r for r in distinct if r["curves"]]
    yield "Accuracy against coverage", _accuracy_against_coverage, distinct
    leaders = [best_first(group)[0] for group in grouped(best_first(rows), "platform")]
    for same_model in grouped(leaders, "model"):
        yield "Confusion", _confusion_matrix, same_model


def _level_and_noise(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    panels = canvas.figure.subplots(1, 2, sharey=True)
    keys: Legend = {}
    canvas.height_in = 2.2 if canvas.layout.is_narrow else 3.4
    labels = {"gain_db": "level against the recording (dB)", "snr_db": "signal-to-noise ratio (dB)"}
    shown = canvas.curves(rows)
    for row in shown:
        curves = row["curves"] or {}
        style = {"marker": MARKERS[row["precision"]], "linestyle": LINE_STYLES[row["precision"]]}
        for axes, key in zip(panels, labels, strict=True):
            steps, shares = zip(("clean", curves["clean"]), *curves[key], strict=True)
            points = {"x": list(map(str, steps)), "y": 100 * np.array(shares)}
            seaborn.lineplot(**points, **style, color=canvas.colour(row), sort=False, ax=axes)
            axes.set(xlabel=canvas.layout.folded(labels[key], 0.42), ylim=(0, 102))
        keys[canvas.curve_name(row, shown)] = axes.lines[-1]
    title = panel_title(rows, len(shown), f"simulated, on {curves['clips']} of the test clips")
    panels[0].set(ylabel="accuracy (%)", title=canvas.layout.folded(title, 0.85))
    return keys


def _accuracy_against_coverage(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    axes = canvas.figure.subplots()
    keys: Legend = {}
    canvas.height_in = 2.2 if canvas.layout.is_narrow else 3.4
    shown = canvas.curves(rows)
    for row in shown:
        curve = [(point["coverage"], point["accuracy"]) for point in row["coverage_curve"]]
        colour, style = canvas.colour(row), LINE_STYLES[row["precision"]]
        answered, right = 100 * np.transpose(curve)
        seaborn.lineplot(x=answered, y=right, color=colour, ls=style, estimator=None, ax=axes)
        keys[canvas.curve_name(row, shown)] = axes.lines[-1]
        if row["covered_accuracy"] is not None:
            axes.plot(100 * row["coverage"], 100 * row["covered_accuracy"], "o", color=colour)
    axes.set(xlim=(0, 101), xlabel="windows answered (%)", ylabel="their accuracy (%)")
    axes.set_title(panel_title(rows, len(shown)))
    return keys | {"the model's threshold": marker("o", color=GREY)}


def _confusion_matrix(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    """Names and figures are left out where the classes are too many for the room."""
    layout = canvas.layout
    counts = np.array(rows[0]["confusion"])
    percents = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    names = [short(each["name"], 16 if layout.is_narrow else 24) for each in rows[0]["classes"]]
    names_in = 0.5 + 0.06 * max(map(len, names))
    canvas.max_width_in = max(5.5, 4.5 + 0.3 * len(names))
    canvas.height_in = min(layout.width_in, canvas.max_width_in) - 0.2
    named_height_in = names_in + _NAME_IN * len(names)
    has_names = named_height_in <= canvas.height_in
    if has_names:
        canvas.least_height_in = max(canvas.least_height_in, named_height_in)
    cell_in = (min(canvas.height_in, layout.height_in or np.inf) - names_in) / len(names)
    axes = canvas.figure.subplots()
    has_numbers = cell_in >= _NUMBER_IN
    numbers = [[_cell_text(percent) for percent in line] for line in percents]
    seaborn.heatmap(
        percents,
        vmin=0,
        vmax=100,
        cmap="Blues",
        annot=np.array(numbers) if has_numbers else False,
        fmt="",
        annot_kws={"in_layout": False},
        cbar=not has_numbers,
        cbar_kws={"shrink": 0.5},
        xticklabels=False,
        yticklabels=False,
        rasterized=not has_numbers,
        ax=axes,
    )
    if has_names:
        middles = np.arange(len(names)) + 0.5
        slant = 45 if has_numbers else 90
        axes.set_xticks(
            middles, names, ha="right", va="center", rotation=slant, rotation_mode="anchor"
        )
        axes.set_yticks(middles, names, rotation=0)
        axes.tick_params(axis="x", pad=6)
    title = layout.folded(f"{canvas.name(rows[0])} on {short(rows[0]['platform'], 16)}", 0.65)
    axes.set(xlabel="answer (% of the label's clean clips)", ylabel="label", title=title)
    axes.grid(False)
    return {}


def _cell_text(percent: float) -> str:
    if percent >= 1:
        return f"{percent:.0f}"
    return "<1" if percent else ""
