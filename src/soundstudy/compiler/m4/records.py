"""Packs a tile of channels' constants and weights in the order in which its kernel reads them.

A record holds each channel's bias; for int8, three words per channel that rescale the sum; and
then the weights.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler.fixedpoint import rescale
from soundstudy.compiler.layout import Layout
from soundstudy.compiler.m4.tiles import Reduction, Storage
from soundstudy.compiler.nodes import Convolution

# With a larger shift the zero point no longer fits in the rounding constant.
_MAX_QUICK_SHIFT = 22


@dataclass(frozen=True)
class Constants:
    weights: NDArray[np.generic]
    """One row of taps for each channel."""
    bias: NDArray[np.generic]
    rescaling: NDArray[np.int64]
    quick: bool = False
    """Whether SMMLAR on the doubled sum rescales exactly. Else 64-bit arithmetic does."""
    stackable: bool = False
    """Whether the sums fit 24 bits, so that a channel can be summed on top of its neighbour."""

    @property
    def header_words(self) -> int:
        return 1 + self.rescaling.shape[1]

    def doubled(self, storage: Storage) -> bool:
        return self.quick and storage is Storage.WORDS

    def stacked(self, storage: Storage, channels: int) -> bool:
        """A halfword of two int8 weights, taken whole, is 256 times one plus the other.

        Using it so saves widening the first: the other's sum is subtracted once, at the end.
        """
        return self.stackable and storage is Storage.BYTES and channels % 2 == 0


def constants(node: Convolution, source: Layout) -> Constants:
    weights = node.weights.transpose(0, 1, 3, 2)
    if node.result.is_float:
        no_rescaling = np.empty((node.channels, 0), np.int64)
        return Constants(weights.reshape(node.channels, -1), node.bias, no_rescaling)
    if source.column == 2:
        weights = np.pad(weights, [(0, 0), (0, 0), (0, weights.shape[2] % 2), (0, 0)])
        weights = weights.reshape(*weights.shape[:2], -1, 2, weights.shape[3]).swapaxes(3, 4)
    rows, bias = weights.reshape(node.channels, -1).astype(np.int64), node.bias.copy()
    scales, zero_point = np.array(node.scales, np.int64), node.output_zero_point
    reach = 128 * np.abs(rows).sum(axis=1)

    def is_quick() -> NDArray[np.bool_]:
        return (
            (scales[:, 1] < 0) & (scales[:, 1] >= -_MAX_QUICK_SHIFT) & (reach + abs(bias) < 2**30)
        )

    # Training leaves dead channels with tiny scales and huge biases, but a constant output.
    for channel in np.flatnonzero(~is_quick() & (scales[:, 1] <= 0) & (reach + abs(bias) < 2**31)):
        ends = (int(bias[channel] + sign * reach[channel]) for sign in (-1, 1))
        steps = [rescale(end, *node.scales[channel]) for end in ends]
        low, high = np.clip(steps, node.clamp[0] - zero_point, node.clamp[1] - zero_point)
        if low == high:
            rows[channel], reach[channel], bias[channel], scales[channel] = (
                0,
                0,
                4 * low,
                (2**30, -1),
            )
    quick = bool(is_quick().all())
    right = np.maximum(-scales[:, 1], 0)
    third = (2 * zero_point + 1 << right) // 2 if quick else np.maximum(scales[:, 1], 0)
    stackable = quick and bool((reach + abs(bias) < 2**23).all() and rows.min() > -128)
    return Constants(rows, bias, np.column_stack([scales[:, 0], right, third]), quick, stackable)


def record_bytes(values: Constants, taps: Reduction) -> int:
    """As the kernel reads it."""
    return 4 * values.header_words * taps.body.tile.channels + taps.nbytes


def stored_bytes(values: Constants, taps: Reduction) -> int:
    widened = taps.body.storage is Storage.COPIED and not taps.body.is_float
    return record_bytes(values, taps) - (taps.nbytes // 2 if widened else 0)


def pack(values: Constants, taps: Reduction, channels: range) -> NDArray[np.uint32]:
    """One row for each tile of these channels."""
    storage, width = taps.body.storage, taps.body.tile.channels
    weights, bias, rescaling = (
        array[channels.start : channels.stop].reshape(len(channels) // width, width, -1)
        for array in (values.weights, values.bias, values.rescaling)
    )
    operands, first_tap = [], 0
    for run in taps.runs:
        listed = [(c, first_tap + a, first_tap + b) for a, b in run.tap_pairs for c in range(width)]
        operands += listed + [(0, 0, 0)] * (run.operand_count - len(listed))
        first_tap += len(run.offsets)
    index = np.array(operands)
    if taps.body.is_float:
        return np.hstack([bias[..., 0], weights[:, index[:, 0], index[:, 1]]]).view(np.uint32)
    halves = weights[:, index[:, :1], index[:, 1:]].astype(np.int64)
    bias = bias[..., 0].astype(np.int64)
    if values.doubled(storage):
        halves, bias = 2 * halves, 2 * bias
    if values.stacked(storage, width):
        halves = halves[:, ::2] + 256 * halves[:, 1::2]
        bias[:, 1::2] = bias[:, ::2] + 256 * bias[:, 1::2]
    elif storage is not Storage.WORDS:
        halves = halves[:, ::2] % 256 + 256 * halves[:, 1::2]
    words = halves[..., 0] % 2**16 + (halves[..., 1] << 16)
    return np.hstack([bias, rescaling.reshape(len(bias), -1), words]).astype(np.uint32)
