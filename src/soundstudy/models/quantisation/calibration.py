"""Chooses the windows from which an int8 graph takes the ranges of its tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.interpreter import StageInterpreter
from soundstudy.models.conversion import to_tflite
from soundstudy.tasks.objectives import Objective

_CALIBRATED_SHARES = (1, 0.99, 0.95, 0.85, 0.7, 0.5)
# A smaller share is tried only if it narrows the input's range by this factor.
_LEAST_NARROWING = 1.5
_SMALL_ERROR = 0.02  # the mean of each window's largest error in a score


def to_int8(
    network: Any, windows: NDArray[np.float32], objective: Objective
) -> tuple[bytes, float]:
    """Returns an int8 graph, and the share of float32's confident answers that it gives too.

    Calibration gives each tensor the range of its largest value, so a few loud windows can leave
    no steps for the rest. Where int8 differs from float32, the most extreme windows are left out
    of calibration, and the graph with the least error on all the windows is kept.
    """
    wanted = np.asarray(network(windows, training=False), np.float32)
    reach = np.abs(windows - np.median(windows)).reshape(len(windows), -1).max(1)
    tried: list[tuple[float, bytes, NDArray[np.float32]]] = []
    limit = np.inf
    for next_limit in np.quantile(reach, _CALIBRATED_SHARES, method="higher"):
        if next_limit < limit / _LEAST_NARROWING:
            limit = next_limit
            tflite = to_tflite(network, windows[reach <= limit])
            found = StageInterpreter(tflite)(windows)
            error = float(np.abs(found - wanted).max(1).mean())
            tried.append((error, tflite, found))
            if error < _SMALL_ERROR:
                break
    _, tflite, found = min(tried, key=lambda attempt: attempt[0])
    return tflite, float(objective.agree(found, wanted).mean())
