"""Packs a convolution's weights, bias and rescaling into the records that its kernel reads."""

import enum
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler.cores.tiles import Reduction, Storage
from soundstudy.compiler.fixedpoint import rescale
from soundstudy.compiler.nodes import Convolution, Layout

# With a larger shift the zero point no longer fits in the rounding constant.
_MAX_QUICK_SHIFT = 22


class Rescaling(enum.Enum):
    """Exact ways to round as TFLite Micro does."""

    GENERAL = "64-bit arithmetic; the words are multiplier, right shift and left shift"
    QUICK = "SMMLAR on twice the sum; the words are multiplier, right shift and rounding"
    DOUBLED = "as QUICK, with the weights already doubled"
    COMMON_SHIFT = "SMMLA on weights scaled to one shift for all; multiplier and rounding"
    RAISED = "as COMMON_SHIFT, but the sum is scaled; multiplier, rounding and left shift"
    HALVES = "32-bit products only; the words are the multiplier's two halves and right shift"


@dataclass(frozen=True)
class Constants:
    """A layer's constants, from which a record is packed for each tile of channels.

    A record holds each channel's bias; for int8, each channel's words that rescale its sum; and
    then the weights, in the order in which the kernel reads them.
    """

    weights: NDArray[Any]
    """One row of taps for each channel."""
    bias: NDArray[Any]
    rescaling_words: NDArray[np.int64]
    rescaling: Rescaling | None = None
    common_shift: int = 0
    stackable: bool = False
    shared_words: tuple[int, ...] = ()
    """Rescaling words that are the same for all channels, and so are in the code instead."""

    @property
    def header_words(self) -> int:
        """The words of bias and rescaling that each channel has in a record."""
        return 1 + self.rescaling_words.shape[1]

    def stacked(self, channels: int) -> bool:
        """Whether a tile of this many channels sums them in pairs.

        A halfword of two int8 weights, taken whole, is 256 times one plus the other. Multiplying
        by it saves widening the first. The other's sum is subtracted once, at the end, which needs
        the sums to fit 24 bits.
        """
        return self.stackable and channels % 2 == 0


def constants(node: Convolution, source: Layout, storage: Storage, excess: int = 0) -> Constants:
    """Returns a layer's constants. `excess` is that of the layout that its results go to."""
    weights = node.weights.transpose(0, 1, 3, 2)
    if node.result.is_float:
        no_words = np.empty((node.channels, 0), np.int64)
        return Constants(weights.reshape(node.channels, -1), node.bias, no_words)
    if source.column == 2:
        depth = weights.shape[2]
        weights = np.pad(weights, [(0, 0), (0, 0), (0, depth % 2), (0, 0)])
        # A group that begins inside a pair of input channels has its zero weight in front.
        inside = np.arange(node.channels) // node.group_channels * depth % 2 == 1
        weights[inside] = np.roll(weights[inside], 1, axis=2)
        weights = weights.reshape(*weights.shape[:2], -1, 2, weights.shape[3]).swapaxes(3, 4)
    values = _rescaled(node, weights.reshape(node.channels, -1).astype(np.int64), storage, excess)
    first, *others = map(tuple, values.rescaling_words.tolist())
    if set(others) == {first} and node.form == "pairs":
        values = replace(values, shared_words=first, rescaling_words=values.rescaling_words[:, :0])
    if storage.winograd:
        # Wide weights are always scaled by an even number, so halving them is exact.
        top, middle, bottom = np.hsplit(values.weights, 3)
        rows = (top + middle + bottom) // 2, (top - middle + bottom) // 2, top, bottom
        return replace(values, weights=np.hstack(rows))
    return values


def _rescaled(node: Convolution, weights: NDArray[Any], storage: Storage, excess: int) -> Constants:
    """Chooses the quickest rescaling that is exact for the layer's scales and largest sums."""
    bias = node.bias.copy()
    multiplier, shift = np.array(node.scales, np.int64).T
    _simplify_dead_channels(node, weights, bias, multiplier, shift)
    largest_sum = 128 * np.abs(weights).sum(axis=1) + np.abs(bias)
    right = np.maximum(-shift, 0)
    if node.form == "pairs":
        bias -= node.input_excess * weights.sum(axis=1)
    if right.min() < 1 or right.max() > _MAX_QUICK_SHIFT or largest_sum.max() >= 2**30:
        words = np.column_stack([multiplier, right, np.maximum(shift, 0)])
        return Constants(weights, bias, words, Rescaling.GENERAL)
    if node.form == "crossed pairs":
        words = np.column_stack([multiplier % 2**16, multiplier >> 16, right])
        return Constants(weights, bias, words, Rescaling.HALVES)
    stackable = bool(storage.packed and largest_sum.max() < 2**23 and weights.min() > -128)
    half_above_zero_point = 2 * (node.output_zero_point + excess) + 1
    # Above the zero point, TFLite Micro's two roundings are one, with a second small constant.
    common = int(right.max()) + 1
    raised = common + 1 - right
    most_raised = 7 if storage.winograd else 8
    fits = raised.max() <= most_raised and (largest_sum << raised).max() < 2**31
    if fits and node.clamp[0] >= node.output_zero_point:
        rounding = (half_above_zero_point << (common - 1)) + (1 << (raised - 2))
        if storage.narrow:
            words = np.column_stack([multiplier, rounding, raised])
            return Constants(weights, bias, words, Rescaling.RAISED, common, stackable)
        words = np.column_stack([multiplier, rounding])
        weights, bias = weights << raised[:, None], bias << raised
        return Constants(weights, bias, words, Rescaling.COMMON_SHIFT, common)
    words = np.column_stack([multiplier, right, half_above_zero_point << (right - 1)])
    if storage.narrow:
        return Constants(weights, bias, words, Rescaling.QUICK, stackable=stackable)
    return Constants(2 * weights, 2 * bias, words, Rescaling.DOUBLED)


def rescales_quickly(node: Convolution) -> bool:
    """Returns whether an int8 layer's scales and sums are in the usual range."""
    weights = node.weights.reshape(node.channels, -1).astype(np.int64)
    values = _rescaled(node, weights, Storage(packed=True, copied=False), excess=0)
    return values.rescaling is not Rescaling.GENERAL


def _simplify_dead_channels(
    node: Convolution,
    weights: NDArray[np.int64],
    bias: NDArray[np.int64],
    multiplier: NDArray[np.int64],
    shift: NDArray[np.int64],
) -> None:
    """Gives channels whose output is constant an ordinary scale, in place.

    Training leaves such channels, with tiny scales that would force the slow rescaling on a layer.
    """
    shift[multiplier == 0] = -31
    reach = 128 * np.abs(weights).sum(axis=1)
    usual = int(np.clip(shift.max(), -12, -1))
    low, high = (end - node.output_zero_point for end in node.clamp)
    for channel in np.flatnonzero((shift < usual) & (reach + np.abs(bias) < 2**31)):
        ends = (int(bias[channel] + sign * reach[channel]) for sign in (-1, 1))
        least, most = (min(max(rescale(end, *node.scales[channel]), low), high) for end in ends)
        if least == most:
            weights[channel], bias[channel] = 0, int(least) << (1 - usual)
            multiplier[channel], shift[channel] = 2**30, usual


def record_bytes(values: Constants, taps: Reduction) -> int:
    """Returns the size of one tile's record, as the kernel reads it."""
    header_bytes = 4 * values.header_words * taps.body.tile.channels
    return header_bytes + taps.nbytes * taps.body.storage.phases


def widened_words(taps: Reduction) -> int:
    """The words at a record's end that double in size when they are copied to RAM."""
    return taps.nbytes // 8 if taps.body.storage.widened else 0


def pack(values: Constants, taps: Reduction, channels: range) -> NDArray[np.uint32]:
    """Returns the records of these channels, with a row of words for each tile."""
    storage, width = taps.body.storage, taps.body.tile.channels
    chosen = slice(channels.start, channels.stop)
    count = len(channels) // width
    weights = values.weights[chosen].reshape(count, width, -1)
    bias = values.bias[chosen].reshape(count, width).copy()
    index = _operand_order(taps)
    if taps.body.is_float:
        return np.hstack([bias, weights[:, index[:, 0], index[:, 1]]]).view(np.uint32)
    halves = weights[:, index[:, :1], index[:, 1:]]
    rescaling = values.rescaling_words[chosen].reshape(count, width, values.header_words - 1).copy()
    crossed = values.rescaling is Rescaling.HALVES  # for `Thumb1Writer`, which says why
    if crossed:
        halves = halves[..., ::-1] + (128 if storage.narrow else 0)
    if values.stacked(width):
        halves = halves[:, ::2] + 256 * halves[:, 1::2]
        bias[:, 1::2] = bias[:, ::2] + 256 * bias[:, 1::2]
        if values.rescaling is Rescaling.RAISED:
            rescaling[:, 1::2, 2:] = 8 - rescaling[:, 1::2, 2:]  # these sums are shifted down
    elif storage.narrow:
        halves = halves[:, ::2] % 256 + 256 * halves[:, 1::2]
    words = (halves[..., 0] if crossed else halves[..., 0] % 2**16) + (halves[..., 1] << 16)
    return np.hstack([bias, rescaling.reshape(count, rescaling[0].size), words]).astype(np.uint32)


def _operand_order(taps: Reduction) -> NDArray[np.int64]:
    """Returns the channel and the two taps of each weight operand, as the kernel reads them."""
    channels = range(taps.body.tile.channels)
    operands, first_tap = [], 0
    for run in taps.runs:
        listed = [(c, first_tap + a, first_tap + b) for a, b in run.tap_pairs for c in channels]
        padding = [(0, 0, 0)] * (run.operand_count - len(listed))
        operands += listed + padding
        first_tap += len(run.offsets)
    return np.array(operands)
