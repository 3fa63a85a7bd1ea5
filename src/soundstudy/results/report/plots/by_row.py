"""The plots with a line for each row: scores over folds, time, memory and power."""

from typing import Any

import numpy as np
import seaborn
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from soundstudy.results.ranking import chance_of, score_of, scores_of
from soundstudy.results.report import columns
from soundstudy.results.report.drawing import (
    GREY,
    LIMIT_LINE,
    Canvas,
    Legend,
    distinct_models,
    marker,
    short,
)
from soundstudy.results.report.tasks import task_of
from soundstudy.results.rows import ScoredRow

# A bar has its model's colour, so its parts differ in shade and hatching.
_PALE = {"alpha": 0.4}
_STRIPED = {"hatch": "///"}
_CROSSED = {"alpha": 0.7, "hatch": "xxxx"}
_PART_STYLES: dict[str, dict[str, Any]] = {
    "front end": _PALE,
    "backbone": _STRIPED,
    "head": _CROSSED,
    "idle": _PALE,
    "microphone": _STRIPED,
    "other": _CROSSED,
}


def score_by_fold(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    """Shows a box of the quartiles over folds and seeds, with each of them as a point."""
    metric, sound = rows[0]["ranked_by"], scores_of(rows[0])
    place = short(columns.place_text(rows[0]["ranked_in"], sound))
    keys: Legend = {"one fold and seed": marker("o", GREY), "mean": marker("D", markersize=4)}
    xlabel = f"{columns.title_of(metric)} (%), {place}"
    for (axes,), shown in canvas.bar_panels(distinct_models(rows), xlabel, titles=None):
        folds = [
            (100 * fold[metric], line, row["model"])
            for line, row in enumerate(shown)
            for fold in scores_of(row)["folds"]
            if fold.get(metric) is not None
        ]
        if folds:
            percents, lines, models = map(list, zip(*folds, strict=True))
            data = {"x": percents, "y": lines, "hue": models, "palette": canvas.palette(shown)}
            style = {"orient": "y", "native_scale": True, "dodge": False, "legend": False}
            seaborn.boxplot(**data, **style, fill=False, whis=(0, 100), width=0.6, ax=axes)
            seaborn.stripplot(**data, **style, jitter=False, size=4, alpha=0.6, ax=axes)
        means = [100 * score_of(row) for row in shown]
        axes.plot(means, range(len(shown)), "kD", markersize=3.5, zorder=4)
        if chance := chance_of(shown[0]):
            keys["guessing"] = axes.axvline(100 * chance, color=GREY, linestyle=":")
        axes.set_xlim(0, 102)
    return keys


def quantisation_change(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    def points(rows: list[ScoredRow]) -> Any:
        ends = ("", "_ci_low", "_ci_high")
        return 100 * np.array([[r[f"quantisation_change{e}"] for r in rows] for e in ends], "f8")

    reach = 1.1 * max(1, np.nanmax(np.abs(points(rows))))
    xlabel = f"{task_of(rows[0]).SCORE.lower()} less that of float32 (points, with 95% interval)"
    for (axes,), shown in canvas.bar_panels(rows, xlabel):
        changes, lows, highs = points(shown)
        colours = list(map(canvas.colour, shown))
        axes.axvline(0, color="black", linewidth=0.8)
        axes.hlines(range(len(shown)), lows, highs, color=colours, linewidth=1.2)
        axes.scatter(changes, range(len(shown)), 24, color=colours, zorder=3)
        axes.set_xlim(-reach, reach)
    return {}


def latency_by_stage(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    """Each bar is as long as its row's latency."""
    keys: Legend = {}
    for (axes,), shown in canvas.bar_panels(
        rows, "median time per window (ms)", titles="platform and source"
    ):
        totals = [columns.milliseconds(row["latency_ms"]) for row in shown]
        keys |= _stack(canvas, axes, shown, list(map(_stages_ms, shown)), totals)
    return keys


def _stages_ms(row: ScoredRow) -> dict[str, float]:
    """The stages' medians do not add up to the median of their sum, so they give only shares."""
    stages = {"front end": row["frontend_ms"] or 0, "backbone": row["backbone_ms"] or 0}
    if row["head_ms"] is None:
        stages["model"] = max(row["model_ms"] - stages["backbone"], 0)
    else:
        stages["head"] = row["head_ms"]
    total_ms = sum(stages.values()) or 1
    return {name: row["latency_ms"] * time_ms / total_ms for name, time_ms in stages.items()}


def power_by_part(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    keys: Legend = {}
    for (axes,), shown in canvas.bar_panels(rows, "typical power (mW, estimated)"):
        parts = [
            {name: part["mw"] for name, part in (row["power_parts"] or {}).items()} for row in shown
        ]
        totals = [columns.figure("power_mw").text(row) for row in shown]
        keys |= _stack(canvas, axes, shown, parts, totals)
    return keys


def _stack(
    canvas: Canvas,
    axes: Any,
    rows: list[ScoredRow],
    parts: list[dict[str, float]],
    totals: list[str],
) -> Legend:
    keys: Legend = {}
    lines = range(len(rows))
    ends = np.zeros(len(rows))
    colours = list(map(canvas.colour, rows))
    for name in dict.fromkeys(name for of_row in parts for name in of_row):
        lengths = [of_row.get(name, 0) for of_row in parts]
        style = _PART_STYLES.get(name, {})
        if any(lengths):
            axes.barh(lines, lengths, 0.7, left=ends, color=colours, **style)
            keys[name] = Patch(facecolor="#555b63", **style)
            ends = ends + lengths
    axes.bar_label(axes.barh(lines, 0, left=ends), totals, padding=3)
    axes.set_xlim(0, ends.max() * (1.5 if canvas.layout.is_narrow else 1.2))
    return keys


def memory_against_budget(canvas: Canvas, rows: list[ScoredRow]) -> Legend:
    """A narrow plot has no room for the figures beside the bars."""
    keys: Legend = {}
    for line, shown in canvas.bar_panels(rows, "", across=2, titles="platform and source"):
        kind = shown[0]["ram_kind"]
        names = (f"{kind} RAM", "flash" if kind == "firmware" else "model files")
        for axes, key, name in zip(line, ("ram_bytes", "flash_bytes"), names, strict=True):
            limit = shown[0][f"budget_{key}"]
            used = np.array([row[key] or 0 for row in shown])
            top = max(used.max() * 1.3, (limit or 0) * 1.05, 1)
            unit, scale = ("MiB", 2**20) if top > 2**21 else ("KiB", 2**10)
            colours = list(map(canvas.colour, shown))
            bars = axes.barh(range(len(shown)), used / scale, 0.7, color=colours)
            if canvas.layout.is_narrow:
                axes.xaxis.set_major_locator(MaxNLocator(3))
            else:
                sizes = [columns.size(size) if size else "not known" for size in used]
                axes.bar_label(bars, sizes, padding=3)
            if limit:
                keys["budget"] = axes.axvline(limit / scale, **LIMIT_LINE)
            axes.set(xlim=(0, top / scale), xlabel=canvas.layout.folded(f"{name} ({unit})", 0.3))
    return keys
