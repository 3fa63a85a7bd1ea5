"""The compiler's intermediate form: nodes that read and write flat values, and their layouts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from soundstudy.tflite.graph import Operator

Pair = tuple[int, int]
"""Rows, then columns."""
OperandForm = Literal["pairs", "crossed pairs", "plain"]
"""How a convolution's kernel wants int8 inputs; see `operand_layout`."""
_ITEM_BYTES = {"int8": 1, "uint8": 1, "int16": 2, "int32": 4, "float32": 4}


@dataclass(eq=False)
class Value:
    """The elements of a tensor and of all its reshaped forms."""

    size: int
    dtype: str
    data: NDArray[Any] | None = None
    symbol: str | None = None
    """The name of an array outside the network that holds it, and must not be written."""

    @property
    def in_arena(self) -> bool:
        return self.data is None and self.symbol is None

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def item_bytes(self) -> int:
        return _ITEM_BYTES[self.dtype]

    @property
    def nbytes(self) -> int:
        return self.size * self.item_bytes


@dataclass(frozen=True)
class Copy:
    """A strided copy. Each loop is (count, source stride, destination stride), in elements."""

    source_offset: int
    destination_offset: int
    loops: tuple[tuple[int, int, int], ...]


@dataclass(eq=False)
class Node:
    """One operation, which reads `sources` and writes `result`."""

    operator: Operator
    sources: list[Value]
    result: Value

    @property
    def constants(self) -> list[NDArray[Any]]:
        """The arrays that it reads from flash as they are. Nodes share those that are equal."""
        return [source.data for source in self.sources if source.data is not None]


@dataclass(eq=False)
class Elementwise(Node):
    """One call of a kernel template on plain tensors."""

    template: str
    parameters: dict[str, Any]
    """An array among them reaches the template as its name in the C."""
    loops: tuple[tuple[int, int, int], ...] = ()
    """The loops over the outputs, if each has its own inputs: a count and two sources' strides."""
    in_place: bool = True
    """Whether the result may be written over a source of its size."""

    @property
    def constants(self) -> list[NDArray[Any]]:
        tables = (each for each in self.parameters.values() if isinstance(each, np.ndarray))
        return [*super().constants, *tables]


@dataclass(frozen=True)
class Margins:
    """Padding or cropping of the one or two axes between the batch and the channels."""

    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    before: tuple[int, ...]
    block: tuple[int, ...] = ()
    """The block size of each axis, for SPACE_TO_BATCH_ND and its inverse."""


@dataclass(eq=False)
class Move(Node):
    """Rearranges elements: fills the result if asked, then copies from the numbered sources."""

    copies: list[tuple[int, Copy]]
    fill: float | None = None
    margins: Margins | None = None
    """Set if the move could be folded into the layer that reads it."""


@dataclass(frozen=True)
class Footprint:
    """The input pixels that one output reads, and how they move from output to output."""

    size: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Pair = (0, 0)
    """The rows above the image, and the columns to its left."""

    def span(self, outputs: Pair) -> Pair:
        """Returns the rows and columns, padding included, that this many outputs read."""
        rows, columns = (
            (outputs[axis] - 1) * self.stride[axis] + (self.size[axis] - 1) * self.dilation[axis]
            for axis in (0, 1)
        )
        return rows + 1, columns + 1

    def corner(self, output: Pair) -> Pair:
        """Returns the first input pixel that an output reads, which is negative in the padding."""
        top, left = (output[axis] * self.stride[axis] - self.padding[axis] for axis in (0, 1))
        return top, left


@dataclass(eq=False)
class Spatial(Node):
    """Slides a footprint over each image of a batch. Shapes are rows, columns, channels."""

    batch: int
    input_shape: tuple[int, int, int]
    output_shape: tuple[int, int, int]
    footprint: Footprint
    clamp: tuple[float, float]
    extent: Pair = field(init=False)
    """The rows and columns of the output that a later layer reads."""

    def __post_init__(self) -> None:
        self.extent = self.output_shape[:2]

    @property
    def channels(self) -> int:
        return self.output_shape[2]

    @property
    def input_extent(self) -> Pair:
        span = self.footprint.span(self.extent)
        rows, columns = (
            max(min(span[axis] - self.footprint.padding[axis], self.input_shape[axis]), 1)
            for axis in (0, 1)
        )
        return rows, columns

    def reads(self, corner: Pair, extent: Pair) -> tuple[range, range]:
        """Returns the rows and columns of the input that this block of outputs reads."""
        starts, span = self.footprint.corner(corner), self.footprint.span(extent)
        rows, columns = (
            range(max(start, 0), min(start + size, total))
            for start, size, total in zip(starts, span, self.input_extent, strict=True)
        )
        return rows, columns


@dataclass(eq=False)
class Convolution(Spatial):
    """A full, grouped or depthwise convolution. A dense layer is one with a footprint of 1x1."""

    weights: NDArray[Any]
    """Output channel, row, column, input channel within the group."""
    bias: NDArray[Any]
    """For int8, with the input's zero point folded in."""
    scales: list[tuple[int, int]]
    """Each channel's multiplier and left shift; empty for float."""
    input_zero_point: int
    output_zero_point: int
    form: OperandForm = "plain"
    input_excess: int = 0
    """The offset that its kernel wants added to each stored input."""

    @property
    def depthwise(self) -> bool:
        return self.weights.shape[3] == 1 and self.input_shape[2] > 1

    @property
    def group_channels(self) -> int:
        """How many neighbouring output channels read the same input channels."""
        return self.channels * self.weights.shape[3] // self.input_shape[2]

    @property
    def depth_multiplier(self) -> int:
        return self.group_channels if self.depthwise else 1

    def is_padding(self, column: int) -> bool:
        """Columns are counted from the first of the padding."""
        return not 0 <= column - self.footprint.padding[1] < self.input_shape[1]

    @property
    def padded_share(self) -> float:
        """The share of its products that meet the padding to the left or right."""
        footprint = self.footprint
        starts = footprint.stride[1] * np.arange(self.extent[1]) - footprint.padding[1]
        columns = np.add.outer(starts, footprint.dilation[1] * np.arange(footprint.size[1]))
        return float(np.mean((columns < 0) | (columns >= self.input_shape[1])))


@dataclass(eq=False)
class Pool(Spatial):
    """Takes the largest or the mean value of each channel under the footprint."""

    kind: str
    """max, average or mean; the last rescales where the others keep the input's scale."""
    rescaling: dict[str, int] = field(default_factory=dict)
    border: tuple[Pair, Pair] | None = None
    """The rows and columns before and after the input that count, unlike other padding."""
    fill: float = 0
    """The value in the border."""


@dataclass(frozen=True)
class Layout:
    """How an image lies in memory. Strides are in elements, and channels come in pairs."""

    dtype: str
    size: int
    row: int
    column: int
    pair: int
    """The stride from one pair of channels to the next."""
    odd: int
    """The stride from a pair's first channel to its second."""
    origin: int = 0
    """Where the first element that is not padding lies."""
    excess: int = 0
    """What is added to each value before it is stored."""

    @property
    def item_bytes(self) -> int:
        return _ITEM_BYTES[self.dtype]

    @property
    def nbytes(self) -> int:
        return self.size * self.item_bytes

    def offset(self, row: int, column: int, channel: int) -> int:
        within_pixel = channel // 2 * self.pair + channel % 2 * self.odd
        return row * self.row + column * self.column + within_pixel


def plain_layout(dtype: str, rows: int, columns: int, channels: int) -> Layout:
    """Row by row with the channels innermost, as in the .tflite file."""
    return Layout(dtype, rows * columns * channels, columns * channels, channels, 2, 1)


def operand_layout(
    node: Convolution, planes: int | None = None, strip: Pair | None = None
) -> Layout:
    """How a convolution reads its input: padded, and int8 widened to 16 bits.

    Assembly multiplies two neighbouring halfwords at once. Where each output reads one channel they
    are neighbouring columns of that channel's plane; otherwise they are two channels of a pixel.
    Portable C takes a pixel's channels together, which gives compilers long loops.
    """
    footprint = node.footprint
    rows, columns = footprint.span(strip or node.extent)
    if strip is None:
        rows, columns = max(rows, footprint.padding[0] + 1), max(columns, footprint.padding[1] + 1)
    planes = planes or node.input_shape[2]
    dtype = "float32" if node.result.is_float else "int16"
    if node.weights.shape[3] == 1:
        row = columns + columns % 2
        plane = rows * row
        layout = Layout(dtype, planes * plane, row, column=1, pair=2 * plane, odd=plane)
    elif node.result.is_float:
        row = planes * columns
        layout = Layout(dtype, rows * row, row, column=1, pair=2 * columns, odd=columns)
    elif node.form == "plain":
        layout = plain_layout(dtype, rows, columns, planes)
    else:
        row = (planes + planes % 2) * columns
        layout = Layout(dtype, rows * row, row, column=2, pair=2 * columns, odd=1)
    origin = layout.offset(*footprint.padding, channel=0)
    return replace(layout, origin=origin, excess=node.input_excess)


def merge_loops(loops: Iterable[tuple[int, int, int]]) -> tuple[tuple[int, int, int], ...]:
    """Returns the same walk over two arrays in as few loops as possible, outermost first."""
    merged: list[tuple[int, int, int]] = []
    for count, first, second in loops:
        if merged and merged[-1][1:] == (count * first, count * second):
            merged[-1] = (merged[-1][0] * count, first, second)
        elif count != 1:
            merged.append((count, first, second))
    return tuple(merged) or ((1, 0, 0),)


def block_copies(
    source: Layout, destination: Layout, rows: int, columns: int, channels: int
) -> list[Copy]:
    """Returns the copies that move a block of pixels, from an even channel on, between layouts."""
    pixels = [(rows, source.row, destination.row), (columns, source.column, destination.column)]
    if source.pair == 2 * source.odd and destination.pair == 2 * destination.odd:
        return [Copy(0, 0, merge_loops([*pixels, (channels, source.odd, destination.odd)]))]
    pairs = [(channels // 2, source.pair, destination.pair), (2, source.odd, destination.odd)]
    copies = [Copy(0, 0, merge_loops(pixels + pairs))]
    if channels % 2:
        last = (0, 0, channels - 1)
        copies.append(Copy(source.offset(*last), destination.offset(*last), merge_loops(pixels)))
    return copies
