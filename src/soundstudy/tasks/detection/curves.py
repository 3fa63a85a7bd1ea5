"""Curves of recall against false alarms, and the score that sums them up."""

from collections.abc import Sequence

import numpy as np

from soundstudy.tasks.intervals import Floats

CURVE_THRESHOLDS = (1 / (1 + np.exp(-np.linspace(5.5, -5.5, 45)))).round(4).tolist()
PSDS_MOST_PER_HOUR = 100


def curve_points(false_alarms: Floats, hours: float, recalls: Floats) -> Floats:
    """Returns (false alarms an hour, recall) wherever more false alarms buy a higher recall."""
    if not hours:
        return np.zeros((0, 2))
    points: list[tuple[float, float]] = []
    for at in np.lexsort((-recalls, false_alarms)):
        if not points or recalls[at] > points[-1][1]:
            points.append((false_alarms[at] / hours, recalls[at]))
    return np.array(points).reshape(-1, 2)


def mean_curve(curves: Sequence[Floats]) -> list[list[float]]:
    if not curves:
        return []
    rates, recalls = _on_shared_rates(curves)
    return np.column_stack([rates, recalls.mean(0).round(4)]).tolist()


def psds(curves: Sequence[Floats]) -> float | None:
    """Returns the polyphonic sound detection score of each class's curve.

    Cross-triggers cost nothing extra, and the classes' standard deviation is taken off in full.
    """
    if not curves:
        return None
    rates, recalls = _on_shared_rates(curves)
    widths = np.diff(np.append(rates, np.inf).clip(max=PSDS_MOST_PER_HOUR))
    effective_recalls = (recalls.mean(0) - recalls.std(0)).clip(0)
    return float(effective_recalls @ widths / PSDS_MOST_PER_HOUR)


def _on_shared_rates(curves: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Returns the rates at which any curve steps up, and each curve's recall from there on."""
    rates = np.unique(np.concatenate([[0], *(curve[:, 0] for curve in curves)]))
    recalls = []
    for curve in curves:
        steps_taken = np.searchsorted(curve[:, 0], rates, "right")
        recalls.append(np.append(0, curve[:, 1])[steps_taken])
    return rates, np.array(recalls)
