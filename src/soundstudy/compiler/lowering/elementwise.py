"""Lowers activations, conversions and arithmetic. A function of one int8 value becomes a table."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler import fixedpoint
from soundstudy.compiler.lowering.operands import ACTIVATION_RANGES, INTEGER_RANGES, Operands
from soundstudy.compiler.nodes import Elementwise, merge_loops
from soundstudy.tflite.graph import Tensor

Reals = NDArray[np.float64]

# TFLite rounds twice, and so may be this far from the true value.
_ROUNDING_STEPS = 1.5
_SUM_WORTH_TABLES = 2048
_ADD_HEADROOM_BITS = 20


def _unary(layer: Operands, template: str, **parameters: Any) -> Elementwise:
    source, value = layer.input(0, layer.tensor(0).dtype)
    layer.require_shape(source.shape)
    loops = ((source.size, 1, 1),) if template == "map" else ()
    return Elementwise(layer.operator, [value], layer.result, template, parameters, loops)


def _lookup(
    layer: Operands, in_integers: Callable[[int], int], in_reals: Callable[[Reals], Reals]
) -> Elementwise:
    """Makes a table of TFLite Micro's outputs, wherever they are right but for rounding.

    `in_integers` is its arithmetic, from the steps above the input's zero point to the unclamped
    output. That breaks down at some scales, and there the table takes the value of `in_reals`.
    """
    source, output = layer.checked(layer.tensor(0)), layer.output
    steps = [value - source.zero_point for value in INTEGER_RANGES[source.dtype]]
    outputs = INTEGER_RANGES[output.dtype]
    computed = np.clip([in_integers(step) for step in steps], outputs[0], outputs[-1])
    true = in_reals(np.array(steps) * source.scale) / output.scale + output.zero_point
    true = np.clip(true, outputs[0], outputs[-1])
    table = np.where(np.abs(computed - true) <= _ROUNDING_STEPS, computed, np.rint(true))
    return _unary(layer, "map", kind="table", table=table.astype(output.dtype))


def _rescaling(layer: Operands, ratio: float) -> Callable[[int], int]:
    scale = layer.split(ratio)
    return lambda steps: fixedpoint.rescale(steps, *scale) + layer.output.zero_point


def _single_ratio(layer: Operands, factor: float = 1) -> float:
    """Returns the input's scale times `factor` over the output's, in single precision."""
    with np.errstate(over="ignore", invalid="ignore"):
        return float(layer.tensor(0).scales[0] * np.float32(factor) / layer.output.scales[0])


def _require_probabilities(layer: Operands) -> None:
    layer.require(
        layer.output.zero_point == -128 and math.isclose(layer.output.scale, 1 / 256, rel_tol=1e-3),
        "its output needs the scale 1/256 and the zero point -128",
    )


def relu(layer: Operands) -> Elementwise:
    """Lowers any kind of ReLU. TFLite Micro's RELU6 does not rescale, so this follows LiteRT's."""
    layer.input()
    ends = ACTIVATION_RANGES[layer.operator.kind]
    if layer.is_float:
        return _unary(layer, "map", kind="clamp", clamp=ends)
    rescaled = _rescaling(layer, _single_ratio(layer))
    low, high = layer.quantized(ends)
    return _lookup(
        layer, lambda steps: min(max(rescaled(steps), low), high), lambda x: np.clip(x, *ends)
    )


def leaky_relu(layer: Operands) -> Elementwise:
    layer.input()
    alpha = layer.options["alpha"]
    layer.require(math.isfinite(alpha), "its slope is not a number")
    if layer.is_float:
        return _unary(layer, "map", kind="leaky", scale=float(alpha))
    above, below = (_rescaling(layer, _single_ratio(layer, slope)) for slope in (1, alpha))
    return _lookup(
        layer,
        lambda steps: below(steps) if steps < 0 else above(steps),
        lambda x: np.where(x < 0, alpha * x, x),
    )


def hard_swish(layer: Operands) -> Elementwise:
    source = layer.input()[0]
    if layer.is_float:
        return _unary(layer, "map", kind="hard swish")
    to_output = layer.split(_single_ratio(layer, 1 / 128))
    layer.require(to_output[1] <= 0, "its input's scale is over 128 times its output's")
    with np.errstate(over="ignore"):
        to_gate = layer.split(float(source.scales[0] / np.float32(128) / np.float32(3 / 32768)))
    return _lookup(
        layer,
        lambda steps: fixedpoint.hard_swish(steps, to_gate, to_output) + layer.output.zero_point,
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
    )


def logistic(layer: Operands) -> Elementwise:
    source = layer.input()[0]
    if layer.is_float:
        return _unary(layer, "map", kind="logistic")
    _require_probabilities(layer)
    return _lookup(
        layer,
        lambda steps: fixedpoint.logistic(steps, source.scale),
        lambda x: (1 + np.tanh(x / 2)) / 2,
    )


def tanh(layer: Operands) -> Elementwise:
    source = layer.input()[0]
    if layer.is_float:
        return _unary(layer, "map", kind="tanh")
    layer.require(
        layer.output.zero_point == 0 and math.isclose(layer.output.scale, 1 / 128, rel_tol=1e-3),
        "its output needs the scale 1/128 and the zero point 0",
    )
    return _lookup(layer, lambda steps: fixedpoint.tanh(steps, source.scale), np.tanh)


def quantize(layer: Operands) -> Elementwise:
    layer.require(not layer.is_float, "its output must be int8 or uint8")
    source, output = layer.checked(layer.tensor(0)), layer.output
    if source.dtype != "float32":
        return _lookup(layer, _rescaling(layer, source.scale / output.scale), lambda x: x)
    values = INTEGER_RANGES[output.dtype]
    clamp, zero_point = (values[0], values[-1]), output.zero_point
    return _unary(
        layer, "map", kind="quantize", clamp=clamp, scale=output.scale, zero_point=zero_point
    )


def dequantize(layer: Operands) -> Elementwise:
    layer.require(layer.is_float, "its output must be float32")
    source = layer.tensor(0)
    layer.require(source.dtype != "float32", "its input must be int8 or uint8")
    return _unary(layer, "map", kind="dequantize", scale=source.scale, zero_point=source.zero_point)


def softmax(layer: Operands) -> Elementwise:
    source, beta = layer.input()[0], layer.options["beta"]
    layer.require(0 < beta < math.inf, "its beta must be positive")
    depth = source.shape[-1] if source.shape else 1
    if layer.is_float:
        return _unary(layer, "softmax", rows=source.size // depth, depth=depth, beta=beta)
    _require_probabilities(layer)
    layer.require(depth < 4096, "the sum over 4,096 or more classes could overflow")
    table = np.array(fixedpoint.softmax_exponentials(source.scale, beta), np.int32)
    return _unary(layer, "softmax", rows=source.size // depth, depth=depth, table=table)


def _broadcast_strides(layer: Operands, source: Tensor) -> list[int]:
    target = layer.output.shape
    shape = (1,) * (len(target) - len(source.shape)) + source.shape
    layer.require(
        len(shape) == len(target)
        and all(size in (1, full) for size, full in zip(shape, target, strict=True)),
        f"an input of shape {source.shape} does not broadcast to {target}",
    )
    return [math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape)]


def arithmetic(layer: Operands) -> Elementwise:
    """Lowers ADD, SUB, MUL or PRELU, with broadcasting."""
    a, a_value = layer.input(0)
    b, b_value = layer.input(1)
    strides = _broadcast_strides(layer, a), _broadcast_strides(layer, b)
    parameters: dict[str, Any] = {
        "sign": {"ADD": "+", "SUB": "-", "MUL": "*", "PRELU": "*"}[layer.operator.kind],
        "keeps_positives": layer.operator.kind == "PRELU",
        "clamp": layer.clamp(),
        "zero_points": (a.zero_point, b.zero_point, layer.output.zero_point),
    }
    if not layer.is_float and layer.operator.kind in ("MUL", "PRELU"):
        parameters["scale"] = layer.split(a.scale * b.scale / layer.output.scale)
        if layer.operator.kind == "PRELU":
            parameters["positive_scale"] = layer.split(a.scale / layer.output.scale)
    elif not layer.is_float:
        common = 2 * max(a.scale, b.scale)
        parameters |= {
            "headroom_bits": _ADD_HEADROOM_BITS,
            "input_scales": (layer.split(a.scale / common), layer.split(b.scale / common)),
            "scale": layer.split(common / (2**_ADD_HEADROOM_BITS * layer.output.scale)),
        }
        if layer.output.size >= _SUM_WORTH_TABLES and a.scale != b.scale:
            a_scale, b_scale = parameters["input_scales"]
            parameters["table"] = np.array([_addends(a, a_scale), _addends(b, b_scale)], np.int32)
    loops = merge_loops(zip(layer.output.shape, *strides, strict=True))
    return Elementwise(
        layer.operator, [a_value, b_value], layer.result, "arithmetic", parameters, loops
    )


def _addends(source: Tensor, scale: tuple[int, int]) -> list[int]:
    """Returns each int8 value of one input of a sum, on the scale that both inputs share."""
    steps = (value - source.zero_point for value in INTEGER_RANGES["int8"])
    return [fixedpoint.rescale(step << _ADD_HEADROOM_BITS, *scale) for step in steps]
