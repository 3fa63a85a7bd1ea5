"""Lowers a whole graph, and drops the work that its output does not depend on."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

from soundstudy.compiler.graph import Graph, Operator, Tensor
from soundstudy.compiler.lowering import elementwise, movement, spatial
from soundstudy.compiler.lowering.operands import Operands
from soundstudy.compiler.nodes import Convolution, Move, Node, Spatial, Value, Window
from soundstudy.errors import UnsupportedError

_RESHAPES = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
_LOWERINGS: dict[str, Callable[[Operands], Node]] = {
    "ADD": elementwise.arithmetic,
    "AVERAGE_POOL_2D": spatial.pool,
    "BATCH_TO_SPACE_ND": movement.interleave,
    "CONCATENATION": movement.concatenation,
    "CONV_2D": spatial.convolution,
    "DEPTHWISE_CONV_2D": spatial.convolution,
    "DEQUANTIZE": elementwise.dequantize,
    "FULLY_CONNECTED": spatial.dense,
    "LOGISTIC": elementwise.logistic,
    "MAX_POOL_2D": spatial.pool,
    "MEAN": spatial.reduction,
    "MUL": elementwise.arithmetic,
    "PAD": movement.pad,
    "PADV2": movement.pad,
    "QUANTIZE": elementwise.quantize,
    "REDUCE_MAX": spatial.reduction,
    "RELU": elementwise.relu,
    "RELU6": elementwise.relu6,
    "SOFTMAX": elementwise.softmax,
    "SPACE_TO_BATCH_ND": movement.interleave,
    "TRANSPOSE": movement.transpose,
}


@dataclass(frozen=True)
class Program:
    nodes: list[Node]
    input: Value
    output: Value
    chained: set[Node]
    """Nodes that are the only reader of the image that the node before them writes."""


def lower(graph: Graph) -> Program:
    if len(graph.inputs) != 1 or len(graph.outputs) != 1:
        raise UnsupportedError(
            f"the model has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs; "
            "only one of each can be compiled."
        )
    source, output = graph.inputs[0], graph.outputs[0]
    operators = _needed(graph)
    values = {source: Value(source.size, source.dtype)}
    nodes: list[Node] = []
    for operator in operators:
        if operator.kind not in _LOWERINGS and operator.kind not in _RESHAPES:
            raise UnsupportedError(
                f"{operator.label} cannot be compiled: the operator is not supported. "
                f"Rebuild the model from these: {', '.join(sorted([*_LOWERINGS, *_RESHAPES]))}."
            )
        layer = Operands(operator, values)
        layer.require(
            not (source.dynamic and source in operator.inputs),
            "its input has a dynamic shape. Convert the model with a fixed input size",
        )
        if operator.kind in _RESHAPES:
            value = layer.input()[1]
            layer.require(value.size == layer.output.size, "it changes the number of elements")
        else:
            nodes.append(_LOWERINGS[operator.kind](layer))
            value = layer.result
        values[layer.output] = value
    if not operators or not any(source in _data_inputs(operator) for operator in operators):
        raise UnsupportedError("no layer of the model leads from its input to its output.")
    nodes = _fold_padding(nodes)
    for node in nodes:
        if isinstance(node, Spatial):
            _lay_along_rows(node)
    return Program(nodes, values[source], values[output], _chain(nodes))


def _data_inputs(operator: Operator) -> tuple[Tensor | None, ...]:
    # A reshape's new shape is read from its output, so whatever computes it can go.
    return operator.inputs[:1] if operator.kind in _RESHAPES else operator.inputs


def _needed(graph: Graph) -> list[Operator]:
    wanted: set[Tensor | None] = set(graph.outputs)
    operators = []
    for operator in reversed(graph.operators):
        if wanted.intersection(operator.outputs):
            wanted.update(_data_inputs(operator))
            operators.append(operator)
    return operators[::-1]


def _readers(nodes: list[Node]) -> Counter[Value]:
    return Counter(source for node in nodes for source in node.sources)


def _fold_padding(nodes: list[Node]) -> list[Node]:
    """Zero padding of rows and columns becomes part of the convolution that follows it."""
    readers, folded = _readers(nodes), set()
    for pad, node in itertools.pairwise(nodes):
        if not (
            isinstance(pad, Move)
            and isinstance(node, Convolution)
            and pad.operator.kind == "PAD"
            and node.sources == [pad.result]
            and readers[pad.result] == 1
            and pad.fill == node.input_zero_point
        ):
            continue
        layer = Operands(pad.operator, {})
        shape, padded = layer.tensor(0).shape, layer.output.shape
        if padded == (node.batch, *node.input_shape) and shape[::3] == padded[::3]:
            _, top, left, _ = movement.margins(layer, 1, 4)[0]
            padding = node.window.padding[0] + top, node.window.padding[1] + left
            node.window = replace(node.window, padding=padding)
            node.sources, node.input_shape = pad.sources, (shape[1], shape[2], shape[3])
            folded.add(pad)
    return [node for node in nodes if node not in folded]


def _lay_along_rows(node: Spatial) -> None:
    """A one-column image has the same elements as a one-row image, which kernels prefer."""
    if node.input_shape[1] == node.output_shape[1] == 1:
        node.input_shape = (1, node.input_shape[0], node.input_shape[2])
        node.output_shape = (1, node.output_shape[0], node.output_shape[2])
        node.extent = node.output_shape[:2]
        node.window = Window(*(pair[::-1] for pair in astuple(node.window)))
        if isinstance(node, Convolution):
            node.weights = node.weights.swapaxes(1, 2)


def _chain(nodes: list[Node]) -> set[Node]:
    """Finds the chained nodes, and narrows each writer to what its reader uses."""
    readers = _readers(nodes)
    chained: set[Node] = set()
    for reader, writer in itertools.pairwise(reversed(nodes)):
        if (
            isinstance(writer, Spatial)
            and isinstance(reader, Spatial)
            and reader.sources == [writer.result]
            and readers[writer.result] == 1
            and writer.batch == reader.batch == 1
            and writer.output_shape == reader.input_shape
        ):
            writer.extent = reader.input_extent
            chained.add(reader)
    return chained
