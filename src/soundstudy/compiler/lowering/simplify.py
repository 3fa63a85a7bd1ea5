"""Rewrites of the list of nodes that leave the output as it is and save work."""

import itertools
from collections import Counter
from dataclasses import astuple, replace

from soundstudy.compiler.lowering.operands import refusal
from soundstudy.compiler.nodes import Convolution, Margins, Move, Node, Pair, Spatial, Value, Window


def _sole_readers(nodes: list[Node]) -> dict[Value, Node]:
    counts = Counter(source for node in nodes for source in node.sources)
    return {source: node for node in nodes for source in node.sources if counts[source] == 1}


def _as_pair(numbers: tuple[int, ...], other: int, along_rows: bool) -> Pair:
    """A sequence is convolved as an image of one row or of one column."""
    if len(numbers) == 2:
        return numbers[0], numbers[1]
    return (other, numbers[0]) if along_rows else (numbers[0], other)


def _read_before(node: Convolution, padding: Node, margins: Margins) -> bool:
    """Lets a convolution read what the padding reads, if the padding wrote its input's images."""
    along_rows = node.input_shape[0] == 1
    padded = (*_as_pair(margins.output_shape[1:-1], 1, along_rows), margins.output_shape[-1])
    if padded != node.input_shape:
        return False
    top, left = _as_pair(margins.before, 0, along_rows)
    size = _as_pair(margins.input_shape[1:-1], 1, along_rows)
    node.sources, node.batch = padding.sources, margins.input_shape[0]
    node.input_shape = (*size, padded[2])
    before = node.window.padding[0] + top, node.window.padding[1] + left
    node.window = replace(node.window, padding=before)
    return True


def fold_dilation(nodes: list[Node]) -> list[Node]:
    """Converters write a dilated convolution as a plain one between two shuffles of the batch."""
    readers, folded = _sole_readers(nodes), set[Node]()
    for start in nodes:
        if not isinstance(start, Move) or not start.margins or not start.margins.block:
            continue
        node = readers.get(start.result)
        end = readers.get(node.result) if node else None
        if (
            start.operator.kind == "SPACE_TO_BATCH_ND"
            and isinstance(node, Convolution)
            and isinstance(end, Move)
            and end.operator.kind == "BATCH_TO_SPACE_ND"
            and end.margins
            and _dilate(node, start, start.margins, end.margins)
        ):
            node.result = end.result
            folded |= {start, end}
        elif start not in folded:
            raise refusal(start.operator, "it is supported only around a dilated convolution")
    return [node for node in nodes if node not in folded]


def _dilate(node: Convolution, start: Move, margins: Margins, crops: Margins) -> bool:
    along_rows = node.input_shape[0] == 1
    written = (*_as_pair(crops.input_shape[1:-1], 1, along_rows), crops.input_shape[-1])
    if not (
        (crops.block, crops.output_shape[0]) == (margins.block, margins.input_shape[0])
        and not any(crops.before)
        and written == node.output_shape
        and node.window == Window(node.window.size)
        and _read_before(node, start, margins)
    ):
        return False
    node.window = replace(node.window, dilation=_as_pair(margins.block, 1, along_rows))
    node.extent = _as_pair(crops.output_shape[1:-1], 1, along_rows)
    node.output_shape = (*node.extent, node.channels)
    return True


def fold_padding(nodes: list[Node]) -> list[Node]:
    """Zero padding of rows and columns becomes part of the convolution that reads it."""
    readers, folded = _sole_readers(nodes), set()
    for pad in nodes:
        node = readers.get(pad.result)
        if (
            isinstance(pad, Move)
            and isinstance(node, Convolution)
            and pad.margins
            and pad.fill == node.input_zero_point
            and _read_before(node, pad, pad.margins)
        ):
            folded.add(pad)
    return [node for node in nodes if node not in folded]


def lay_along_rows(nodes: list[Node]) -> None:
    """A one-column image has the same elements as a one-row image, which kernels prefer."""
    for node in nodes:
        if isinstance(node, Spatial) and node.input_shape[1] == node.output_shape[1] == 1:
            node.input_shape = (1, node.input_shape[0], node.input_shape[2])
            node.output_shape = (1, node.output_shape[0], node.output_shape[2])
            node.extent = node.output_shape[:2]
            node.window = Window(*(pair[::-1] for pair in astuple(node.window)))
            if isinstance(node, Convolution):
                node.weights = node.weights.swapaxes(1, 2)


def chain(nodes: list[Node]) -> set[Node]:
    """Finds the nodes that alone read the image before them, and drops its unread pixels."""
    readers, chained = _sole_readers(nodes), set[Node]()
    for reader, writer in itertools.pairwise(reversed(nodes)):
        if (
            isinstance(writer, Spatial)
            and isinstance(reader, Spatial)
            and readers.get(writer.result) is reader
            and writer.batch == reader.batch == 1
            and writer.output_shape == reader.input_shape
        ):
            _hand_strides_back(writer, reader)
            writer.extent = reader.input_extent
            chained.add(reader)
    return chained


def _hand_strides_back(writer: Spatial, reader: Spatial) -> None:
    """A window of one that strides skips pixels, which then need not be computed."""
    size, stride, _, padding = astuple(reader.window)
    down, across = (stride[a] if (size[a], padding[a]) == (1, 0) else 1 for a in (0, 1))
    rows, columns, channels = writer.output_shape
    rows, columns = -(-rows // down), -(-columns // across)
    writer.output_shape = reader.input_shape = rows, columns, channels
    writer.result.size = rows * columns * channels
    before = writer.window.stride
    writer.window = replace(writer.window, stride=(before[0] * down, before[1] * across))
    reader.window = replace(reader.window, stride=(stride[0] // down, stride[1] // across))
