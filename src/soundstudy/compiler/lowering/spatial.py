"""Lowers the operators that slide over an image: convolutions, dense layers and pooling."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import Padding
from numpy.typing import NDArray

from soundstudy.compiler.lowering.operands import Operands
from soundstudy.compiler.nodes import Convolution, Elementwise, Footprint, Pair, Pool, Value

Geometry = tuple[int, tuple[int, int, int], tuple[int, int, int], Footprint]
"""The batch, input shape, output shape and footprint of a `Spatial` node."""
_SHARED_DENSE_CHANNELS = 4


def _geometry(layer: Operands, size: Pair, channels: int | None = None) -> Geometry:
    shape, options = layer.input()[0].shape, layer.options
    layer.require(len(shape) == 4, "its input must have four dimensions")
    stride = options["strideH"], options["strideW"]
    dilation = options.get("dilationHFactor", 1), options.get("dilationWFactor", 1)
    layer.require(
        all(0 < number < 2**15 for number in size + stride + dilation),
        "its window, strides and dilations must be from 1 to 32,767",
    )
    layer.require(options["padding"] in (Padding.SAME, Padding.VALID), "its padding is unknown")
    footprint = Footprint(size, stride, dilation)
    reach = (1, 1) if options["padding"] == Padding.SAME else footprint.span((1, 1))
    rows, columns = ((shape[1 + axis] - reach[axis]) // stride[axis] + 1 for axis in (0, 1))
    output = rows, columns, channels or shape[3]
    layer.require_shape((shape[0], *output))
    span = footprint.span((rows, columns))
    padding = max(span[0] - shape[1], 0) // 2, max(span[1] - shape[2], 0) // 2
    return shape[0], (shape[1], shape[2], shape[3]), output, replace(footprint, padding=padding)


def _bias(layer: Operands, channels: int) -> NDArray[Any]:
    bias = np.zeros(channels, np.float32 if layer.is_float else np.int32)
    if layer.has(2):
        bias = layer.constant(2, bias.dtype.name).ravel()
        layer.require(bias.size == channels, "its bias does not match its weights")
    return bias


def _scales(layer: Operands, channels: int) -> list[tuple[int, int]]:
    """Returns what rescales an int8 layer's sums: one for all channels, or one for each."""
    source, filters = layer.input()[0], layer.tensor(1)
    axis = 3 if layer.operator.kind == "DEPTHWISE_CONV_2D" else 0
    per_channel = (filters.scales.size, filters.quantized_axis) == (channels, axis)
    layer.require(
        (filters.scales.size == 1 or per_channel)
        and (filters.scales >= 0).all()
        and not filters.zero_points.any(),
        "its weights need a zero point of 0, and one scale or one per output channel",
    )
    products = [source.scale * scale for scale in filters.scales.tolist()]
    if layer.operator.kind == "FULLY_CONNECTED" and len(products) == 1:
        # Here alone TFLite Micro multiplies in single precision.
        with np.errstate(over="ignore"):
            products = [float(np.float32(products[0]))]
    return [layer.split(product / layer.output.scale) for product in products]


def _weighted(layer: Operands, geometry: Geometry, weights: NDArray[Any]) -> Convolution:
    source, value = layer.input()
    bias = _bias(layer, len(weights))
    scales, zero_points = [], (0, 0)
    if not layer.is_float:
        scales = _scales(layer, len(weights))
        if len(scales) == 1:
            scales *= len(weights)
        bias = bias - source.zero_point * weights.sum(axis=(1, 2, 3), dtype=np.int64)
        zero_points = source.zero_point, layer.output.zero_point
    common = layer.operator, [value], layer.result, *geometry, layer.clamp()
    return Convolution(*common, weights, bias, scales, *zero_points)


def convolution(layer: Operands) -> Convolution:
    weights = layer.constant(1, layer.input()[0].dtype)
    layer.require(weights.ndim == 4, "its weights must have four dimensions")
    depthwise = layer.operator.kind == "DEPTHWISE_CONV_2D"
    if depthwise:
        weights = weights.transpose(3, 1, 2, 0)
    geometry = _geometry(layer, (weights.shape[1], weights.shape[2]), len(weights))
    groups, left_over = divmod(geometry[1][2], weights.shape[3])
    layer.require(
        not left_over and len(weights) % groups == 0 and (weights.shape[3] == 1 or not depthwise),
        "its weights do not match its input's channels",
    )
    return _weighted(layer, geometry, weights)


def _matrix(layer: Operands) -> NDArray[Any]:
    source = layer.input()[0]
    weights = layer.constant(1, source.dtype)
    layer.require(
        weights.ndim == 2 and not layer.options["weightsFormat"], "its weights are not a matrix"
    )
    channels, depth = weights.shape
    count, left_over = divmod(source.size, depth)
    layer.require(
        not left_over and layer.output.size == count * channels,
        "its weights do not match its input and output",
    )
    return weights


def dense(layer: Operands) -> Convolution:
    weights = _matrix(layer)
    channels, depth = weights.shape
    count = layer.output.size // channels
    geometry = 1, (1, count, depth), (1, count, channels), Footprint((1, 1))
    return _weighted(layer, geometry, weights.reshape(channels, 1, 1, depth))


def shared_dense(layer: Operands) -> Elementwise:
    """Lowers a dense layer that shares its weights with others, as in an unrolled GRU.

    A convolution's kernel would store the weights again for each layer, mixed with its own scales.
    """
    source, value = layer.input()
    weights = _matrix(layer)
    channels, depth = weights.shape
    per_word = 4 // weights.itemsize
    spare = -channels % _SHARED_DENSE_CHANNELS
    # A word of each channel of a tile in turn, so that flash is read in order.
    weights = np.pad(weights, [(0, spare), (0, -depth % per_word)])
    tiles = weights.reshape(-1, _SHARED_DENSE_CHANNELS, weights.shape[1] // per_word, per_word)
    bias = np.pad(_bias(layer, channels), (0, spare))
    constants = [tiles.swapaxes(1, 2), bias]
    parameters: dict[str, Any] = {"rows": source.size // depth, "depth": depth}
    parameters |= {"channels": channels, "clamp": layer.clamp()}
    if not layer.is_float:
        scales = _scales(layer, channels)
        zero_points = source.zero_point, layer.output.zero_point
        constants.append(np.array([zero_points, *scales], np.int32))
        parameters["per_channel"] = len(scales) > 1
        reach = 255 * np.abs(weights.astype(np.int64)).sum(axis=1)
        is_small = (reach + np.abs(bias, dtype=np.int64)).max() < 2**30
        parameters["scales_down"] = bool(is_small and all(shift < 0 for _, shift in scales))
    sources = [value, *(Value(each.size, each.dtype.name, each) for each in constants)]
    return Elementwise(layer.operator, sources, layer.result, "dense", parameters, in_place=False)


def pool(layer: Operands) -> Pool:
    geometry = _geometry(layer, (layer.options["filterHeight"], layer.options["filterWidth"]))
    kind = "max" if layer.operator.kind == "MAX_POOL_2D" else "average"
    return Pool(layer.operator, [layer.input()[1]], layer.result, *geometry, layer.clamp(), kind)


def reduction(layer: Operands) -> Pool:
    """Lowers MEAN or REDUCE_MAX to pooling with a footprint that covers the reduced axes."""
    source, value = layer.input()
    shape, named = source.shape, layer.integers(1)
    layer.require(all(-len(shape) <= axis < len(shape) for axis in named), "an axis is unknown")
    axes = sorted({axis % len(shape) for axis in named})
    first, last = axes[0], axes[-1]
    count = math.prod(shape[axis] for axis in axes)
    layer.require(
        count == math.prod(shape[first : last + 1]), "the axes that it reduces must be adjacent"
    )
    layer.require(layer.output.size * count == source.size, "its output does not match its axes")
    outer, channels = math.prod(shape[:first]), math.prod(shape[last + 1 :])
    size = (count // shape[last], shape[last]) if outer == 1 else (1, count)
    geometry = 1, (outer * size[0], size[1], channels), (outer, 1, channels), Footprint(size)
    common = layer.operator, [value], layer.result, *geometry, layer.clamp()
    if layer.operator.kind == "REDUCE_MAX":
        layer.require_same_scale(source)
        return Pool(*common, "max")
    if layer.is_float:
        return Pool(*common, "mean")
    # The division by the count is folded into the multiplier.
    multiplier, shift = layer.split(source.scale / layer.output.scale)
    bits = min(count.bit_length() - 1, 31 + shift)
    rescaling = {
        "offset": -source.zero_point * count,
        "multiplier": (multiplier << bits) // count,
        "shift": shift - bits,
        "zero_point": layer.output.zero_point,
    }
    return Pool(*common, "mean", rescaling)
