"""Whether a graph should map to the Edge TPU, by Coral's published rules. Needs no compiler."""

import math
from collections.abc import Iterator

from soundstudy.errors import Cause, InputError, UnsupportedError
from soundstudy.records.bundle import Bundle, Stage
from soundstudy.tflite.graph import WEIGHTED, Graph, Operator, Tensor, read_graph

MAX_SOFTMAX_VALUES = 16_000
_EIGHT_BIT = ("int8", "uint8")
_UNFUSED = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "CONCATENATION")
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
_OTHERS = """ADD EXPAND_DIMS L2_NORMALIZATION LOGISTIC MAXIMUM MINIMUM MUL PACK PAD PRELU QUANTIZE
    RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX
    SPACE_TO_DEPTH SPLIT SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB TANH TRANSPOSE TRANSPOSE_CONV
    UNIDIRECTIONAL_SEQUENCE_LSTM"""
SUPPORTED = frozenset({*WEIGHTED, *_UNFUSED, *_REDUCTIONS, *_OTHERS.split()})
# The compiler reads a file as TensorFlow 2.6 does, and refuses all of it for one newer operator.
# These are the versions that TensorFlow's runtime_version.cc gives up to 2.6; 0 means none.
_NEWEST_VERSIONS = {
    kind: version
    for version, kinds in enumerate(
        (
            "ATAN2 DYNAMIC_UPDATE_SLICE GELU RELU_0_TO_1 SIGN",
            "CAST EXP EXPAND_DIMS FLOOR_MOD HARD_SWISH LOG PRELU RELU_N1_TO_1 RESHAPE SQRT",
            """ARG_MAX ARG_MIN DIV L2_NORMALIZATION LEAKY_RELU MIRROR_PAD QUANTIZE RSQRT
            SPACE_TO_DEPTH SQUARED_DIFFERENCE SQUEEZE SUM TILE""",
            """BATCH_TO_SPACE_ND CONCATENATION LOGISTIC MAX_POOL_2D MEAN PACK REDUCE_MAX REDUCE_MIN
            RELU RELU6 SOFTMAX SPACE_TO_BATCH_ND TANH TRANSPOSE_CONV
            UNIDIRECTIONAL_SEQUENCE_LSTM""",
            """ABS ADD DEQUANTIZE MAXIMUM MINIMUM PAD PADV2 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
            SPLIT UNPACK""",
            "CONV_2D GATHER MUL SLICE SUB TRANSPOSE",
            "DEPTHWISE_CONV_2D STRIDED_SLICE",
        )
    )
    for kind in kinds.split()
} | {"FULLY_CONNECTED": 9}


def check_bundle(bundle: Bundle) -> str:
    """Returns a note for the row, or raises UnsupportedError if nothing could map."""
    graphs = [graph_of(stage) for stage in bundle.stages]
    check_int8(bundle)
    for stage, graph in zip(bundle.stages, graphs, strict=True):
        if obstacle := first_obstacle(graph):
            return f"Edge TPU static check: in the {stage.name}, {obstacle}."
    return "Edge TPU static check: every operator should map."


def check_int8(bundle: Bundle) -> None:
    if not bundle.precision.startswith("int8"):
        raise UnsupportedError(Cause(f"the Edge TPU runs int8 only, not {bundle.precision}."))


def graph_of(stage: Stage) -> Graph:
    try:
        return read_graph(stage.tflite)
    except InputError as error:
        raise UnsupportedError(f"{stage.name}.tflite: {error}") from error


def first_obstacle(graph: Graph) -> str | None:
    """Names the operator that stops the mapping, and why. All after it stays on the CPU."""
    if too_new := list(filter(_is_too_new, graph.operators)):
        return _refusal(too_new)
    on_edges = None  # a conversion at the graph's input or output, which stops nothing
    doubt = None
    for operator in graph.operators:
        cause = next(_causes(operator), None)
        if cause and _converts_an_edge(operator, graph):
            on_edges = on_edges or f"{operator.label} stays on the CPU: it converts floats"
        elif cause:
            culprit = _served_by(operator, graph)
            certain = f"{culprit.label} stops the mapping: {next(_causes(culprit), cause)}"
            return f"{doubt}, and {certain}" if doubt else certain
        elif operator.kind.startswith("RESIZE_"):
            doubt = doubt or f"{operator.label} may stop the mapping, depending on its sizes"
    return doubt or on_edges


def has_dense_channels(operator: Operator) -> bool:
    weights = _input(operator, 1) if operator.kind == "FULLY_CONNECTED" else None
    return weights is not None and weights.scales.size > 1


def _is_too_new(operator: Operator) -> bool:
    return operator.version > _NEWEST_VERSIONS.get(operator.kind, operator.version)


def _refusal(too_new: list[Operator]) -> str:
    """Words the error for operators that are newer than the compiler.

    All layers of a kind carry the highest version that any of them needs, so the layer that is to
    blame may not be known.
    """
    culprit = next(filter(_new_feature, too_new), too_new[0])
    why = _new_feature(culprit)
    newest = _NEWEST_VERSIONS[culprit.kind]
    is_certain = why or sum(other.kind == culprit.kind for other in too_new) == 1
    known = f"only up to version {newest}" if newest else "no such operator"
    return (
        f"{culprit.label}{'' if is_certain else ' or a later one of its kind'} makes the compiler "
        f"refuse the whole model: it needs version {culprit.version}{why}, and the compiler "
        f"knows {known}"
    )


def _new_feature(operator: Operator) -> str:
    source, weights = _input(operator, 0), _input(operator, 1)
    if operator.kind == "CONV_2D" and source and weights and source.shape[3:] != weights.shape[3:]:
        return " for its groups"
    return " for its scale for each channel" if has_dense_channels(operator) else ""


def _served_by(operator: Operator, graph: Graph) -> Operator:
    """A DEQUANTIZE within a graph is there for an operator that has no int8 form."""
    if operator.kind != "DEQUANTIZE":
        return operator
    readers = (other for other in graph.operators if set(operator.outputs) & set(other.inputs))
    return next(readers, operator)


def _converts_an_edge(operator: Operator, graph: Graph) -> bool:
    if operator.kind == "QUANTIZE":
        return _input(operator, 0) in graph.inputs
    return operator.kind == "DEQUANTIZE" and set(operator.outputs) <= set(graph.outputs)


def _causes(operator: Operator) -> Iterator[str]:
    if operator.kind not in SUPPORTED:
        yield "the Edge TPU has no such operator"
    tensors = [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor is not None]
    for tensor in tensors:
        # Biases, shapes and axes are constants of 32 bits.
        constant_integers = tensor.data is not None and tensor.dtype in ("int32", "int64")
        if tensor.dtype not in _EIGHT_BIT and not constant_integers:
            yield f"it works on {tensor.dtype}, not on 8-bit values"
        if tensor.dynamic:
            yield "its shape is not fixed"
        if tensor.data is None and math.prod(tensor.shape[:-3]) > 1:
            yield f"shape {tensor.shape} is above 1 outside its last three dimensions"
    source = _input(operator, 0)
    if source is not None and operator.outputs:
        yield from _broken_limits(operator, source, operator.outputs[0])


def _broken_limits(operator: Operator, source: Tensor, result: Tensor) -> Iterator[str]:
    kind, options = operator.kind, operator.options
    if kind in WEIGHTED and any(t is not None and t.data is None for t in operator.inputs[1:]):
        yield "its weights are not constant"
    if kind in _UNFUSED and options["fusedActivationFunction"]:
        yield "it has a fused activation"
    if options.get("dilationWFactor") != options.get("dilationHFactor"):
        yield "its dilation differs between the axes"
    if kind == "FULLY_CONNECTED" and not _is_vector(result):
        yield f"its output {result.shape} is not one-dimensional"
    if has_dense_channels(operator):
        yield "it has a scale for each channel, which is newer than the compiler"
    if kind == "SOFTMAX" and (not _is_vector(source) or source.size > MAX_SOFTMAX_VALUES):
        yield f"its input {source.shape} is not one row of at most {MAX_SOFTMAX_VALUES:,} values"
    if kind in _REDUCTIONS and source.shape:
        axes = {axis % len(source.shape) for axis in _values(operator, 1)}
        if 0 in axes:
            yield "it reduces the batch axis"
        if len(source.shape) - 1 in axes and source.shape[-1] % 4:
            yield "it reduces a number of channels that is not a multiple of 4"
    if kind == "PAD" and any(_values(operator, 1)[:2]):
        yield "it pads the batch axis"
    if kind == "STRIDED_SLICE" and set(_values(operator, 3)) - {1}:
        yield "its strides are not all 1"


def _input(operator: Operator, position: int) -> Tensor | None:
    return operator.inputs[position] if position < len(operator.inputs) else None


def _values(operator: Operator, position: int) -> list[int]:
    tensor = _input(operator, position)
    return [] if tensor is None or tensor.data is None else tensor.data.ravel().tolist()


def _is_vector(tensor: Tensor) -> bool:
    return math.prod(tensor.shape[:-1]) == 1
