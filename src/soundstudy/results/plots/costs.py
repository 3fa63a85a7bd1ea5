"""Where the time goes, and how much memory is used."""

import numpy as np
from matplotlib.figure import Figure

from soundstudy.results import units
from soundstudy.results.plots import canvas
from soundstudy.results.plots.canvas import BLUE, GREEN, GREY, ORANGE, RED
from soundstudy.results.rows import Row, grouped

STAGE_COLOURS = {"front end": GREY, "model": BLUE, "backbone": GREEN, "head": ORANGE}


def latency_by_stage(rows: list[Row]) -> Figure:
    platforms = grouped(rows, "platform")
    panels = [canvas.leading(group) for group in platforms]
    figure, grid = canvas.bar_panels(panels)
    keys = {}
    for (axes,), group, shown in zip(grid, platforms, panels, strict=True):
        ends = np.zeros(len(shown))
        for stage, colour in STAGE_COLOURS.items():
            times = [_stage_ms(row, stage) for row in shown]
            if any(times):
                keys[stage] = axes.barh(range(len(shown)), times, 0.7, left=ends, color=colour)
                ends = ends + times
        totals = [units.milliseconds(row["latency_ms"]) for row in shown]
        axes.bar_label(axes.barh(range(len(shown)), 0, left=ends), totals, padding=3)
        sources = (row["latency_source"] for row in shown)
        axes.set_title(canvas.panel_title(group, len(shown), *sources))
        axes.set_xlim(0, ends.max() * 1.15)
    grid[-1, 0].set_xlabel("median time per window (ms)")
    canvas.legend(figure, keys)
    return figure


def memory_against_budget(rows: list[Row]) -> Figure:
    platforms = grouped(rows, "platform")
    panels = [canvas.leading(group) for group in platforms]
    figure, grid = canvas.bar_panels(panels, columns=2)
    keys = {}
    for line, group, shown in zip(grid, platforms, panels, strict=True):
        kind = shown[0]["ram_kind"]
        names = (f"{kind} RAM", "flash" if kind == "firmware" else "model files")
        for axes, key, name in zip(line, ("ram_bytes", "flash_bytes"), names, strict=True):
            limit = shown[0][f"budget_{key}"]
            used = np.array([row[key] for row in shown])
            top = max(used.max() * 1.3, (limit or 0) * 1.05, 1)
            unit, scale = ("MiB", 2**20) if top > 2**21 else ("KiB", 2**10)
            colours = [RED if limit and size > limit else BLUE for size in used]
            bars = axes.barh(range(len(shown)), used / scale, 0.7, color=colours)
            axes.bar_label(bars, [units.size(size) for size in used], padding=3)
            if limit:
                keys["budget"] = axes.axvline(limit / scale, color=RED, linestyle="--", linewidth=1)
            axes.set(xlim=(0, top / scale), xlabel=f"{name} ({unit})")
        line[0].set_title(canvas.panel_title(group, len(shown), shown[0]["latency_source"]))
    if keys:
        canvas.legend(figure, keys)
    return figure


def _stage_ms(row: Row, stage: str) -> float:
    if stage == "model" and row["head_ms"] is not None:
        return 0.0
    return row[f"{stage.replace(' ', '')}_ms"] or 0.0
