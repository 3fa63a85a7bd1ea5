"""Lowers the two kinds of RESIZE, for which each output row's and column's inputs are listed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler.lowering.operands import Operands
from soundstudy.compiler.nodes import Elementwise

_WEIGHT_BITS = 10
_MOST_PIXELS = 2**20


def resize(layer: Operands) -> Elementwise:
    source, value = layer.input()
    target = layer.output.shape
    layer.require(len(source.shape) == len(target) == 4, "its input must have four dimensions")
    layer.require_shape((source.shape[0], *layer.integers(1), source.shape[3]))
    layer.require(max(*source.shape[1:3], *target[1:3]) < _MOST_PIXELS, "its image is too large")
    layer.require(
        not (layer.options["alignCorners"] and layer.options["halfPixelCenters"]),
        "it cannot both align corners and use the centres of pixels",
    )
    parameters: dict[str, Any] = {"source": source.shape, "target": target}
    for name, axis, stride in ("rows", 1, source.shape[2] * target[3]), ("columns", 2, target[3]):
        size, count = source.shape[axis], target[axis]
        if layer.operator.kind == "RESIZE_NEAREST_NEIGHBOR":
            inputs = _nearest(layer, size, count)[:, None]
        else:
            inputs, weights = _neighbours(layer, size, count)
            parameters |= {f"{name}_weights": weights, "weight_bits": _WEIGHT_BITS}
        parameters[name] = (np.clip(inputs, 0, size - 1) * stride).astype(np.int32)
    return Elementwise(layer.operator, [value], layer.result, "resize", parameters, in_place=False)


def _ratio(layer: Operands, size: int, count: int) -> tuple[int, int]:
    """Returns the distance between outputs, in inputs, as a fraction."""
    return (size - 1, count - 1) if layer.options["alignCorners"] and count > 1 else (size, count)


def _positions(layer: Operands, size: int, count: int) -> NDArray[np.float32]:
    above, below = map(np.float32, _ratio(layer, size, count))
    offset = np.float32(0.5 * layer.options["halfPixelCenters"])
    return (np.arange(count, dtype=np.float32) + offset) * (above / below)


def _nearest(layer: Operands, size: int, count: int) -> NDArray[Any]:
    positions = _positions(layer, size, count).astype(np.float64)
    return np.floor(positions + 0.5 * layer.options["alignCorners"]).astype(np.int64)


def _neighbours(layer: Operands, size: int, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns the two inputs of each output, and the weight of the second."""
    is_centred = layer.options["halfPixelCenters"]
    if layer.is_float:
        positions = _positions(layer, size, count) - np.float32(0.5 * is_centred)
        lower, weights = np.divmod(positions, np.float32(1))
    else:
        above, below = _ratio(layer, size, count)
        one = 2**_WEIGHT_BITS
        step = (one * above + below // 2) // below
        first = (step - one) // 2 if is_centred else 0
        lower, weights = np.divmod(first + np.arange(count) * step, one)
        weights = weights.astype(np.int32)
    return np.add.outer(lower.astype(np.int64), [0, 1]), weights
