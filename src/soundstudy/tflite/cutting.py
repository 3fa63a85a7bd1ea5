"""Cuts a part out of a .tflite graph, and refuses a graph that could read other files."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from soundstudy.errors import InputError
from soundstudy.inference.interpreter import runtime, without_runtime_log
from soundstudy.text import escaped
from soundstudy.tflite.graph import read_graph
from soundstudy.tflite.packing import packed, unpacked


@contextmanager
def _undamaged() -> Iterator[None]:
    """Reports a damaged file, since the schema's accessors follow offsets without checking them."""
    try:
        yield
    except (struct.error, ValueError, TypeError, IndexError, KeyError, OverflowError) as error:
        raise InputError("the TFLite model is damaged. Copy or convert it again.") from error


def check_self_contained(content: bytes) -> None:
    """Raises InputError for a graph that may read other files, or run TensorFlow's own code."""
    read_graph(content)
    model = schema.Model.GetRootAs(content)
    with _undamaged():
        codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
        names = [code.CustomCode() or b"" for code in codes]
        # The schema of an older LiteRT has no external buffers.
        has_other_files = hasattr(model, "ExternalBuffersLength") and model.ExternalBuffersLength()
    for name in names:
        if name.startswith(b"Flex"):
            raise InputError(
                f"it calls TensorFlow's {escaped(name[4:80].decode(errors='replace'))}, and such "
                "operators can read and write files. Convert it with built-in operators only."
            )
    if has_other_files:
        raise InputError("it keeps weights in other files. Convert it to a single file.")


def stated_shape(content: bytes, index: int) -> tuple[int | None, ...]:
    """Returns a tensor's shape, with None for each axis that the file leaves open."""
    tensor = schema.Model.GetRootAs(content).Subgraphs(0).Tensors(index)
    sizes = (
        tensor.ShapeSignatureAsNumpy() if tensor.ShapeSignatureLength() else tensor.ShapeAsNumpy()
    )
    return tuple(size if size > 0 else None for size in np.ravel(sizes).tolist())


@_undamaged()
def signature_names(content: bytes) -> dict[int, str]:
    """Returns the names that the model's author gave its outputs, by their tensors."""
    model = schema.Model.GetRootAs(content)
    first = model.SignatureDefs(0) if model.SignatureDefsLength() else None
    ends = map(first.Outputs, range(first.OutputsLength())) if first else ()
    return {end.TensorIndex(): (end.Name() or b"").decode(errors="replace") for end in ends}


def _shapes_for(content: bytes, index: int, shape: Sequence[int]) -> dict[int, list[int]]:
    """Runs the graph on an input of this shape, and returns the shape that each tensor gets."""
    # A delegate would leave the shapes inside its part as they were.
    plain = runtime().OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        with without_runtime_log():
            interpreter = runtime().Interpreter(
                model_content=content, experimental_op_resolver_type=plain
            )
            interpreter.resize_tensor_input(index, list(shape))
            interpreter.allocate_tensors()
            interpreter.tensor(index)().fill(0)
            interpreter.invoke()
    except (ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"it does not run on what its `frontend` gives: {cause}") from error
    return {each["index"]: each["shape"].tolist() for each in interpreter.get_tensor_details()}


def _indices(listed: Sequence[int] | None) -> list[int]:
    return [] if listed is None else [int(index) for index in listed]


@_undamaged()
def cut(content: bytes, first: int, last: int, shape: Sequence[int] | None = None) -> bytes:
    """Returns the part of the graph from the tensor `first` to the tensor `last`.

    Unused tensors and operators are dropped, or they would still be counted, stored and shown to
    the Edge TPU compiler. With `shape`, the input's open axes are fixed.
    """
    model = unpacked(content)
    graph = model.subgraphs[0]
    shapes = _shapes_for(content, first, shape) if shape else {}
    for index, tensor in enumerate(graph.tensors):
        tensor.shape = shapes.get(index, tensor.shape)
    graph.operators = _operators_between(graph, first, last)
    graph.inputs, graph.outputs = [first], [last]
    _drop_unused_tensors(graph)
    _drop_unused_codes(model)
    _drop_unused_buffers(model)
    model.metadata = model.metadataBuffer = model.signatureDefs = None
    return packed(model)


def _operators_between(graph: schema.SubGraphT, first: int, last: int) -> list[schema.OperatorT]:
    needed, kept = {last}, []
    for operator in reversed(graph.operators):
        inputs, outputs = _indices(operator.inputs), _indices(operator.outputs)
        # An operator without outputs sets a variable, which a later window may read.
        if not outputs or (needed - {first}).intersection(outputs):
            kept.append(operator)
            needed.update(inputs, outputs)
    if first not in needed or not kept:
        raise InputError("that output does not depend on the model's input.")
    return kept[::-1]


def _drop_unused_tensors(graph: schema.SubGraphT) -> None:
    # Each table, with one of its fields that lists tensors.
    lists = [(graph, "inputs"), (graph, "outputs")]
    for operator, key in itertools.product(graph.operators, ("inputs", "outputs", "intermediates")):
        if getattr(operator, key) is not None:
            lists.append((operator, key))
    used = sorted({int(index) for table, key in lists for index in getattr(table, key)} - {-1})
    place = {index: position for position, index in enumerate(used)} | {-1: -1}
    for table, key in lists:
        setattr(table, key, [place[index] for index in getattr(table, key)])
    graph.tensors = [graph.tensors[index] for index in used]


def _drop_unused_codes(model: schema.ModelT) -> None:
    operators = [operator for graph in model.subgraphs for operator in graph.operators or ()]
    used = sorted({operator.opcodeIndex for operator in operators})
    for operator in operators:
        operator.opcodeIndex = used.index(operator.opcodeIndex)
    model.operatorCodes = [model.operatorCodes[index] for index in used]


def _drop_unused_buffers(model: schema.ModelT) -> None:
    buffers = [schema.BufferT()]
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            buffers.append(model.buffers[tensor.buffer])
            tensor.buffer = len(buffers) - 1
            tensor.shapeSignature = None
    model.buffers = buffers
