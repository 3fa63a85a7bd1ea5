"""Lowers a whole graph to nodes, and drops or folds the work that its output does not need."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

from soundstudy.compiler.lowering import elementwise, moves, resizing, spatial
from soundstudy.compiler.lowering.operands import Operands, refusal
from soundstudy.compiler.nodes import (
    Convolution,
    Elementwise,
    Footprint,
    Margins,
    Move,
    Node,
    Pair,
    Pool,
    Spatial,
    Value,
)
from soundstudy.errors import UnsupportedError
from soundstudy.tflite.graph import RESHAPES, Graph, Operator, Tensor

_LOWERINGS: dict[str, Callable[[Operands], Node]] = {
    "ADD": elementwise.arithmetic,
    "AVERAGE_POOL_2D": spatial.pool,
    "BATCH_TO_SPACE_ND": moves.interleave,
    "CONCATENATION": moves.concatenation,
    "CONV_2D": spatial.convolution,
    "DEPTHWISE_CONV_2D": spatial.convolution,
    "DEQUANTIZE": elementwise.dequantize,
    "FILL": moves.fill,
    "FULLY_CONNECTED": spatial.dense,
    "HARD_SWISH": elementwise.hard_swish,
    "LEAKY_RELU": elementwise.leaky_relu,
    "LOGISTIC": elementwise.logistic,
    "MAX_POOL_2D": spatial.pool,
    "MEAN": spatial.reduction,
    "MUL": elementwise.arithmetic,
    "PACK": moves.pack,
    "PAD": moves.pad,
    "PADV2": moves.pad,
    "PRELU": elementwise.arithmetic,
    "QUANTIZE": elementwise.quantize,
    "REDUCE_MAX": spatial.reduction,
    "RELU": elementwise.relu,
    "RELU6": elementwise.relu,
    "RELU_0_TO_1": elementwise.relu,
    "RELU_N1_TO_1": elementwise.relu,
    "RESIZE_BILINEAR": resizing.resize,
    "RESIZE_NEAREST_NEIGHBOR": resizing.resize,
    "REVERSE_V2": moves.reverse,
    "SLICE": moves.slice_,
    "SOFTMAX": elementwise.softmax,
    "SPACE_TO_BATCH_ND": moves.interleave,
    "SPLIT": moves.split,
    "SPLIT_V": moves.split,
    "STRIDED_SLICE": moves.strided_slice,
    "SUB": elementwise.arithmetic,
    "TANH": elementwise.tanh,
    "TILE": moves.tile,
    "TRANSPOSE": moves.transpose,
    "UNPACK": moves.unpack,
}
_SEVERAL_OUTPUTS = ("SPLIT", "SPLIT_V", "UNPACK")
# Dense layers keep their own kernels unless this many share their weights.
_FEWEST_SHARING = 3


@dataclass(frozen=True)
class LoweredGraph:
    """A graph's nodes, in the order in which they run."""

    nodes: list[Node]
    input: Value
    output: Value
    chained: set[Node]
    """Nodes that are the only reader of the image that the node before them writes."""


def lower(graph: Graph) -> LoweredGraph:
    if len(graph.inputs) != 1 or len(graph.outputs) != 1:
        raise UnsupportedError(
            f"the model has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs; "
            "only one of each can be compiled."
        )
    source, output = graph.inputs[0], graph.outputs[0]
    needed = _needed(graph)
    values = {source: Value(source.size, source.dtype)}
    uses = Counter(op.inputs[1:2] for op, _ in needed if op.kind == "FULLY_CONNECTED")
    nodes: list[Node] = []
    for operator, part in needed:
        layer = _checked_layer(operator, part, values, source)
        if operator.kind in RESHAPES:
            values[layer.output] = _reshaped(layer)
            continue
        if operator.kind == "FULLY_CONNECTED" and uses[operator.inputs[1:2]] >= _FEWEST_SHARING:
            node: Node = spatial.shared_dense(layer)
        else:
            node = _LOWERINGS[operator.kind](layer)
        if _changes_nothing(node):
            values[layer.output] = node.sources[0]
        else:
            values[layer.output] = node.result
            nodes.append(node)
    if not any(source in _data_inputs(operator) for operator, _ in needed):
        raise UnsupportedError("no layer of the model leads from its input to its output.")
    nodes = fold_padding(fold_dilation(nodes))
    lay_along_rows(nodes)
    return LoweredGraph(nodes, values[source], values[output], chain(nodes))


def _checked_layer(
    operator: Operator, part: int, values: dict[Tensor, Value], source: Tensor
) -> Operands:
    if operator.kind not in _LOWERINGS and operator.kind not in RESHAPES:
        supported = ", ".join(sorted([*_LOWERINGS, *RESHAPES]))
        raise refusal(operator, "it is not supported", f"Rebuild the model from: {supported}.")
    layer = Operands(operator, values, part)
    layer.require(
        len(operator.outputs) == 1 or operator.kind in _SEVERAL_OUTPUTS, "it must have one output"
    )
    layer.require(
        not (source.dynamic and source in operator.inputs),
        "its input has a dynamic shape",
        "Convert the model with a fixed input size.",
    )
    return layer


def _reshaped(layer: Operands) -> Value:
    value = layer.input()[1]
    layer.require(
        value.size == layer.output.size,
        f"its output has a dynamic or wrong shape, {layer.output.shape}, for "
        f"{value.size:,} elements",
        "Convert the model with a batch size of 1.",
    )
    return value


def _data_inputs(operator: Operator) -> tuple[Tensor | None, ...]:
    # A new shape is read from the operator's output, so whatever computes it can go.
    if operator.kind == "FILL":
        return operator.inputs[1:]
    return operator.inputs[:1] if operator.kind in RESHAPES else operator.inputs


def _needed(graph: Graph) -> list[tuple[Operator, int]]:
    """Returns the operators that the graph's output depends on, once for each needed output."""
    wanted: set[Tensor | None] = set(graph.outputs)
    needed: list[tuple[Operator, int]] = []
    for operator in reversed(graph.operators):
        if parts := [part for part, tensor in enumerate(operator.outputs) if tensor in wanted]:
            wanted.update(_data_inputs(operator))
            needed += [(operator, part) for part in reversed(parts)]
    return needed[::-1]


def _changes_nothing(node: Node) -> bool:
    """Converters leave such conversions and activations behind."""
    table = node.parameters.get("table") if isinstance(node, Elementwise) else None
    is_int8 = all(value.dtype == "int8" for value in (*node.sources, node.result))
    return is_int8 and table is not None and table.tolist() == list(range(-128, 128))


def _sole_readers(nodes: list[Node]) -> dict[Value, Node]:
    counts = Counter(source for node in nodes for source in node.sources)
    return {source: node for node in nodes for source in node.sources if counts[source] == 1}


def _as_pair(numbers: tuple[int, ...], other: int, along_rows: bool) -> Pair:
    """A sequence is convolved as an image of one row or of one column."""
    if len(numbers) == 2:
        return numbers[0], numbers[1]
    return (other, numbers[0]) if along_rows else (numbers[0], other)


def _absorb_padding(node: Spatial, padding: Node, margins: Margins) -> bool:
    """Makes a node pad the padding's own input instead, and returns whether it could."""
    along_rows = node.input_shape[0] == 1
    padded = (*_as_pair(margins.output_shape[1:-1], 1, along_rows), margins.output_shape[-1])
    if padded != node.input_shape:
        return False
    top, left = _as_pair(margins.before, 0, along_rows)
    size = _as_pair(margins.input_shape[1:-1], 1, along_rows)
    node.sources, node.batch = padding.sources, margins.input_shape[0]
    node.input_shape = (*size, padded[2])
    before = node.footprint.padding[0] + top, node.footprint.padding[1] + left
    node.footprint = replace(node.footprint, padding=before)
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
    """Makes a convolution dilated in place of the moves around it, and returns whether it could."""
    along_rows = node.input_shape[0] == 1
    written = (*_as_pair(crops.input_shape[1:-1], 1, along_rows), crops.input_shape[-1])
    is_undone = crops.block == margins.block and crops.output_shape[0] == margins.input_shape[0]
    if not is_undone or any(crops.before) or written != node.output_shape:
        return False
    is_plain = node.footprint == Footprint(node.footprint.size)
    if not is_plain or not _absorb_padding(node, start, margins):
        return False
    node.footprint = replace(node.footprint, dilation=_as_pair(margins.block, 1, along_rows))
    node.extent = _as_pair(crops.output_shape[1:-1], 1, along_rows)
    node.output_shape = (*node.extent, node.channels)
    return True


def fold_padding(nodes: list[Node]) -> list[Node]:
    """Padding of rows and columns becomes part of the convolution or pooling that reads it."""
    readers, folded = _sole_readers(nodes), set()
    for pad in nodes:
        node = readers.get(pad.result)
        if not (isinstance(pad, Move) and pad.margins and pad.fill is not None):
            continue
        if isinstance(node, Convolution) and pad.fill == node.input_zero_point:
            if _absorb_padding(node, pad, pad.margins):
                folded.add(pad)
        elif isinstance(node, Pool):
            padded, own = node.input_shape, node.footprint.padding
            if _absorb_padding(node, pad, pad.margins):
                top, left = (node.footprint.padding[axis] - own[axis] for axis in (0, 1))
                rows, columns = (padded[axis] - node.input_shape[axis] for axis in (0, 1))
                node.border, node.fill = ((top, left), (rows - top, columns - left)), pad.fill
                folded.add(pad)
    return [node for node in nodes if node not in folded]


def lay_along_rows(nodes: list[Node]) -> None:
    """Turns images of one column into images of one row, for which kernels are faster."""
    for node in nodes:
        if isinstance(node, Spatial) and node.input_shape[1] == node.output_shape[1] == 1:
            node.input_shape = (1, node.input_shape[0], node.input_shape[2])
            node.output_shape = (1, node.output_shape[0], node.output_shape[2])
            node.extent = node.output_shape[:2]
            node.footprint = Footprint(*(pair[::-1] for pair in astuple(node.footprint)))
            if isinstance(node, Convolution):
                node.weights = node.weights.swapaxes(1, 2)
            elif isinstance(node, Pool) and node.border:
                node.border = node.border[0][::-1], node.border[1][::-1]


def chain(nodes: list[Node]) -> set[Node]:
    """Returns the nodes that are the only reader of the image before them.

    The writer of such an image is trimmed to the pixels that are read.
    """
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
    """Moves a 1x1 reader's stride into its writer, so that the skipped pixels are not computed."""
    if isinstance(reader, Pool) and reader.border:
        return
    size, stride, _, padding = astuple(reader.footprint)
    down, across = (stride[a] if (size[a], padding[a]) == (1, 0) else 1 for a in (0, 1))
    rows, columns, channels = writer.output_shape
    rows, columns = -(-rows // down), -(-columns // across)
    writer.output_shape = reader.input_shape = rows, columns, channels
    writer.result.size = rows * columns * channels
    before = writer.footprint.stride
    writer.footprint = replace(writer.footprint, stride=(before[0] * down, before[1] * across))
    reader.footprint = replace(reader.footprint, stride=(stride[0] // down, stride[1] // across))
