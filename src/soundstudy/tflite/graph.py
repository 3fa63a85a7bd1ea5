"""Reads a .tflite graph into plain records, counts its work, and edits its constants."""

import math
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from soundstudy.errors import InputError
from soundstudy.inference.interpreter import StageInterpreter
from soundstudy.records.bundle import MAX_MODEL_BYTES, read_model_file
from soundstudy.text import escaped
from soundstudy.tflite.counting import count_macs

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
RECURRENT = tuple(
    f"{way}DIRECTIONAL_SEQUENCE_{cell}" for way in ("UNI", "BI") for cell in ("LSTM", "RNN")
)
RESHAPES = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
NUMERIC = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
MAX_TENSORS = 20_000
MAX_OPERATORS = 5_000
MAX_RANK = 8

_OPTIONS = {
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "ADD": "AddOptions",
    "SUB": "SubOptions",
    "MUL": "MulOptions",
    "CONCATENATION": "ConcatenationOptions",
    "SOFTMAX": "SoftmaxOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "PACK": "PackOptions",
    "UNPACK": "UnpackOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
}


@dataclass(frozen=True, eq=False)
class Tensor:
    """An activation or a constant, as the file describes it."""

    index: int
    name: str
    shape: tuple[int, ...]
    dtype: str
    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    quantized_axis: int = 0
    dynamic: bool = False
    """Whether a dimension other than the batch is left open."""
    data: NDArray[Any] | None = None
    """A constant's values; raw bytes if they are sparse or of a type that NumPy lacks."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * (np.dtype(self.dtype).itemsize if self.dtype in NUMERIC else 1)

    @property
    def scale(self) -> float:
        return float(self.scales[0]) if self.scales.size else 0.0

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0]) if self.zero_points.size else 0


@dataclass(frozen=True, eq=False)
class Operator:
    """One layer of the graph. An optional input that is left out is None."""

    index: int
    kind: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: dict[str, Any]
    """By their names in the schema, for the operators that the compiler knows."""
    unlisted_batch: int = 1
    """How many images SPACE_TO_BATCH_ND has made of each one that the shapes list."""
    version: int = 1
    """The version of the operator that the file asks a runtime for."""

    @property
    def label(self) -> str:
        name = f" '{self.outputs[0].name}'" if self.outputs and self.outputs[0].name else ""
        return f"layer {self.index} ({self.kind}{name})"

    @property
    def parameters(self) -> list[Tensor]:
        """The weights and biases of a convolution, a matrix product or a recurrent layer."""
        if self.kind in (*RECURRENT, "BATCH_MATMUL", "CONV_3D", "TRANSPOSE_CONV"):
            return [each for each in self.inputs[1:] if each and each.data is not None]
        return [each for each in self.inputs[1:3] if each and self.kind in WEIGHTED]

    @property
    def macs(self) -> int:
        """Multiply-accumulates of such a layer, padding included."""
        if self.kind in RECURRENT and self.inputs and self.inputs[0]:
            steps = math.prod(self.inputs[0].shape[:-1])
            return steps * sum(each.size for each in self.parameters if len(each.shape) == 2)
        if not self.outputs:
            return 0
        shapes = [tensor.shape if tensor else () for tensor in self.inputs]
        return self.unlisted_batch * count_macs(self.kind, shapes, self.outputs[0].shape)


@dataclass(frozen=True)
class Graph:
    """A file's main graph, with its operators in the order in which they run."""

    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @property
    def macs(self) -> int:
        return sum(operator.macs for operator in self.operators)

    @property
    def params(self) -> int:
        shared = {tensor for operator in self.operators for tensor in operator.parameters}
        return sum(tensor.size for tensor in shared)


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


_KINDS = _names(schema.BuiltinOperator)
_TYPES = _names(schema.TensorType)


def read_graph(content: bytes) -> Graph:
    """Reads the main graph, or raises InputError if it is damaged or beyond the limits above."""
    if len(content) > MAX_MODEL_BYTES:
        raise InputError(
            f"the model has {len(content):,} bytes; the limit is {MAX_MODEL_BYTES:,} bytes."
        )
    if content[4:8] != b"TFL3":
        raise InputError("this is not a TFLite model: its header lacks the mark 'TFL3'.")
    reader = _Reader(content)
    try:
        return reader.graph()
    except _DamageError as error:
        cause = str(error)
    # The generated accessors follow offsets without checking them.
    except (struct.error, ValueError, TypeError, IndexError, OverflowError, AttributeError):
        cause = "it points outside the file"
    raise InputError(
        f"the TFLite model is damaged at {reader.place}: {cause}. Copy or convert it again."
    )


def read_graph_file(path: Path) -> tuple[bytes, Graph]:
    content = read_model_file(path)
    try:
        return content, read_graph(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def with_signed_ends(graph: Graph) -> Graph:
    """Returns a graph that takes and gives int8 where this one has uint8, for the same numbers.

    Only conversions and reshapes may touch uint8 tensors, and they treat both types alike.
    """
    signed = {
        tensor: replace(tensor, dtype="int8", zero_points=tensor.zero_points - 128)
        for operator in graph.operators
        if operator.kind in CONVERSIONS + RESHAPES
        for tensor in (*operator.inputs, *operator.outputs)
        if tensor and tensor.dtype == "uint8" and tensor.data is None
    }

    def swapped(tensors: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(signed.get(tensor, tensor) for tensor in tensors)

    operators = (
        replace(each, inputs=swapped(each.inputs), outputs=swapped(each.outputs))
        if each.kind in CONVERSIONS + RESHAPES
        else each
        for each in graph.operators
    )
    return Graph(
        swapped(graph.tensors), tuple(operators), swapped(graph.inputs), swapped(graph.outputs)
    )


def _with_unlisted_batches(operators: list[Operator]) -> tuple[Operator, ...]:
    """Sets each operator's `unlisted_batch`.

    A file with an open batch size lists it as 1 even inside a dilated convolution.
    """
    batches: dict[Tensor | None, int] = {}
    counted = []
    for operator in operators:
        source, block = (*operator.inputs, None, None)[:2]
        batch = 1 if operator.kind == "BATCH_TO_SPACE_ND" else batches.get(source, 1)
        if operator.kind == "SPACE_TO_BATCH_ND" and source and block and operator.outputs:
            unlisted = operator.outputs[0].shape[:1] == source.shape[:1]
            if unlisted and block.data is not None and block.dtype == "int32":
                batch = max(math.prod(block.data.ravel()[:MAX_RANK].tolist()), 1)
        batches |= dict.fromkeys(operator.outputs, batch)
        counted.append(replace(operator, unlisted_batch=batch))
    return tuple(counted)


class _DamageError(Exception):
    pass


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise _DamageError(cause)


class _Reader:
    """Checks each table as it reads it. `place` names the table at hand, for error messages."""

    def __init__(self, content: bytes | bytearray) -> None:
        self.content = content
        self.place = "its header"
        # Tables may share one long vector, which would make reading a small file quadratic.
        self.unread = 2 * len(content) + 2**20

    def graph(self) -> Graph:
        self.model = schema.Model.GetRootAs(self.content)
        _require(self.model.SubgraphsLength(), "it holds no graph")
        main = self.model.Subgraphs(0)
        for count, limit, what in (
            (main.TensorsLength(), MAX_TENSORS, "tensors"),
            (main.OperatorsLength(), MAX_OPERATORS, "operators"),
        ):
            if count > limit:
                raise InputError(f"the model claims {count:,} {what}; the limit is {limit:,}.")
        self.tensors = tuple(self.tensor(i, main.Tensors(i)) for i in range(main.TensorsLength()))
        operators = [self.operator(i, main.Operators(i)) for i in range(main.OperatorsLength())]
        self.place = "its inputs and outputs"
        inputs, outputs = self.named(main.InputsAsNumpy()), self.named(main.OutputsAsNumpy())
        _require(inputs and outputs, "it has none")
        return Graph(self.tensors, _with_unlisted_batches(operators), inputs, outputs)

    def spend(self, count: int) -> None:
        """Counts what is read against a limit that only overlapping tables can reach."""
        self.unread -= count
        _require(self.unread >= 0, "its tables overlap")

    def vector(self, values: Any, dtype: type) -> NDArray[Any]:
        # An absent vector reads as 0.
        array = np.empty(0, dtype) if isinstance(values, int) else values
        self.spend(array.size)
        return array

    def text(self, raw: bytes | None) -> str:
        self.spend(len(raw or b""))
        return escaped((raw or b"")[:120].decode(errors="replace"))

    def positions(self, values: Any, lowest: int) -> list[int]:
        positions = self.vector(values, np.int32)
        self.spend(32 * positions.size)
        known = (positions >= lowest) & (positions < len(self.tensors))
        _require(known.all(), "it names a tensor that does not exist")
        return positions.tolist()

    def named(self, values: Any) -> tuple[Tensor, ...]:
        return tuple(self.tensors[position] for position in self.positions(values, 0))

    def tensor(self, index: int, table: Any) -> Tensor:
        self.place = f"tensor {index}"
        sizes = self.vector(table.ShapeAsNumpy(), np.int32)
        _require(sizes.size <= MAX_RANK, f"it has {sizes.size} dimensions")
        shape = tuple(abs(size) for size in sizes.tolist())
        signature = self.vector(table.ShapeSignatureAsNumpy(), np.int32)
        dtype = _TYPES.get(table.Type(), f"type {table.Type()}").lower()
        quantization = table.Quantization()
        return Tensor(
            index,
            self.text(table.Name()),
            shape,
            dtype,
            self.vector(quantization.ScaleAsNumpy() if quantization else 0, np.float32),
            self.vector(quantization.ZeroPointAsNumpy() if quantization else 0, np.int64),
            quantization.QuantizedDimension() if quantization else 0,
            bool((signature[1:] < 0).any() or (sizes < 0).any()),
            self.constant(table, shape, dtype),
        )

    def constant(self, table: Any, shape: tuple[int, ...], dtype: str) -> NDArray[Any] | None:
        if table.Buffer() == 0:
            return None
        _require(table.Buffer() < self.model.BuffersLength(), "its buffer does not exist")
        buffer = self.model.Buffers(table.Buffer())
        if buffer.Offset() > 1:
            raw = np.frombuffer(self.content, np.uint8, buffer.Size(), buffer.Offset())
        elif buffer.DataLength():
            raw = buffer.DataAsNumpy()
        else:
            return None
        if dtype not in NUMERIC or table.Sparsity() is not None:
            return raw
        expected = math.prod(shape) * np.dtype(dtype).itemsize
        _require(raw.size == expected, f"it has {raw.size:,} bytes of data, not {expected:,}")
        return raw.view(dtype).reshape(shape)

    def operator(self, index: int, table: Any) -> Operator:
        self.place = f"layer {index}"
        _require(table.OpcodeIndex() < self.model.OperatorCodesLength(), "it has no operator")
        code = self.model.OperatorCodes(table.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = _KINDS.get(number, f"operator {number}")
        if kind == "CUSTOM":
            name = self.text(code.CustomCode())
            # A custom operator must not pass for a built-in one.
            kind = f"custom {name}" if name in _KINDS.values() or not name else name
        options: dict[str, Any] = {}
        if kind in _OPTIONS:
            options = vars(getattr(schema, _OPTIONS[kind] + "T")())
            if table.BuiltinOptionsType() == getattr(schema.BuiltinOptions, _OPTIONS[kind]):
                stored = table.BuiltinOptions()
                options = vars(schema.BuiltinOptionsCreator(table.BuiltinOptionsType(), stored))
        inputs = self.positions(table.InputsAsNumpy(), -1)
        return Operator(
            index,
            kind,
            tuple(self.tensors[position] if position >= 0 else None for position in inputs),
            self.named(table.OutputsAsNumpy()),
            options,
            version=code.Version(),
        )


class ConstantsEditor:
    """Changes the values and scales of a graph's constants, in a copy of its file."""

    def __init__(self, tflite: bytes) -> None:
        self._content = bytearray(tflite)
        self._tensors = _Reader(self._content).graph().tensors  # their arrays are views of it

    def values(self, tensor: Tensor) -> NDArray[Any]:
        """Returns a writable view of a constant's values."""
        data = self._tensors[tensor.index].data
        assert data is not None
        return data

    def scales(self, tensor: Tensor) -> NDArray[Any]:
        """Returns a writable view of a tensor's scales."""
        return self._tensors[tensor.index].scales

    def tflite(self) -> bytes:
        return bytes(self._content)


def reordered(tflite: bytes, order: list[int]) -> bytes:
    """Returns a graph whose output n is this one's output `order[n]`. It adds no layer."""
    graph, editor = read_graph(tflite), ConstantsEditor(tflite)
    makers = {tensor: operator for operator in graph.operators for tensor in operator.outputs}
    layers = [operator for operator in graph.operators if operator.macs]
    for tensor in layers[-1].inputs[1:3] if layers else ():
        # float16 weights reach their layer through a DEQUANTIZE.
        stored = makers[tensor].inputs[0] if tensor in makers else tensor
        if stored is not None and stored.data is not None and stored.shape[:1] == (len(order),):
            editor.values(stored)[:] = stored.data[order]
            if stored.scales.size == len(order):
                editor.scales(stored)[:] = stored.scales[order]
    # Whatever follows that layer must treat all classes alike. Trying it is the general test.
    before, after = StageInterpreter(tflite), StageInterpreter(editor.tflite())
    noise = np.random.default_rng(0).standard_normal((32, *before.input_shape))
    if not np.allclose(after(noise), before(noise)[:, order], atol=1e-5):
        raise InputError("its outputs cannot be reordered, as its last layer does not give them.")
    return editor.tflite()
