"""Counts the multiply-accumulates (MACs) of a convolution or a matrix product from its shapes."""

import math
from collections.abc import Sequence

Shape = tuple[int, ...]

# For each operator, the axis of its weights that holds the output's channels.
_CHANNEL_AXES = {"CONV_2D": 0, "FULLY_CONNECTED": 0, "DEPTHWISE_CONV_2D": -1, "CONV_3D": -1}


def count_macs(kind: str, inputs: Sequence[Shape], output: Shape) -> int:
    """Padding counts too. Any other operator, or one that lacks its inputs, gives 0."""
    if len(inputs) < 2 or not inputs[1]:
        return 0
    weights = inputs[1]
    if kind in _CHANNEL_AXES:
        return _swept(output, weights, weights[_CHANNEL_AXES[kind]])
    if kind == "TRANSPOSE_CONV" and len(inputs) > 2:
        # Its image is the third input, and each of its pixels meets all the weights.
        return _swept(inputs[2], weights, weights[-1])
    if kind == "BATCH_MATMUL" and output:
        # Either matrix may be transposed, so the summed axis is found by division.
        return _swept(output, weights[-2:], output[-1])
    return 0


def _swept(image: Shape, weights: Shape, channels: int) -> int:
    """Each element of the image meets the weights of one channel."""
    return math.prod(image) * math.prod(weights) // max(channels, 1)
