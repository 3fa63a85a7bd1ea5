"""Reads an ONNX file safely, and cuts it to one output and fixed shapes."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import InputError, StudyError, UnsupportedError
from soundstudy.inference.onnx_interpreter import cause_of, onnx_runtime, onnx_session
from soundstudy.models.pretrained.onnx_costs import count_costs
from soundstudy.records.bundle import MAX_MODEL_BYTES
from soundstudy.text import escaped

# The standard's operators, and ONNX Runtime's own, which its quantiser writes.
_DOMAINS = {"", "ai.onnx", "ai.onnx.ml", "com.microsoft"}
_QUANTISERS = {"QuantizeLinear", "DynamicQuantizeLinear"}


def _onnx_library() -> Any:
    try:
        import onnx
        import onnx.inliner

        onnx_runtime()
    except (ImportError, StudyError) as error:
        raise InputError(
            "an ONNX model needs the extra `onnx`: pip install onnx onnxruntime"
        ) from error
    return onnx


class OnnxFile:
    """An ONNX model in memory, with all its weights."""

    format = "onnx"
    notes = ()

    def __init__(self, content: bytes, path: Path | None = None) -> None:
        """Weights may lie in other files beside `path`. Without one, the content must hold them."""
        from google.protobuf.message import DecodeError

        self._onnx = _onnx_library()
        try:
            self._model = self._onnx.load_model_from_string(content)
        except DecodeError as error:
            raise InputError("this is not an ONNX model, or it is damaged.") from error
        graph = self._model.graph
        if not graph.node or not graph.output:
            raise InputError("this is not an ONNX model, or it is damaged.")
        domains = _DOMAINS | {function.domain for function in self._model.functions}
        self.weight_files: set[Path] = set()
        room_bytes = MAX_MODEL_BYTES - len(content)
        for part in _parts(self._model):
            if isinstance(part, self._onnx.TensorProto) and part.data_location == part.EXTERNAL:
                room_bytes -= self._take_in(part, path, room_bytes)
            elif isinstance(part, self._onnx.NodeProto):
                _check_operator(part, domains)
        constants = {tensor.name for tensor in graph.initializer}
        self._inputs = [each for each in graph.input if each.name not in constants]

    def _take_in(self, tensor: Any, model_path: Path | None, room_bytes: int) -> int:
        """Moves a tensor's values in from the file that holds them, and returns their size."""
        given = {entry.key: entry.value for entry in tensor.external_data}
        location = given.get("location", "")
        try:
            path = _weight_file(model_path, location)
            start = int(given.get("offset", 0))
            size = int(given.get("length", path.stat().st_size - start))
            if not 0 <= size <= room_bytes:
                raise InputError(f"it is larger than the limit of {MAX_MODEL_BYTES >> 20} MiB.")
            with path.open("rb") as stream:
                stream.seek(start)
                tensor.raw_data = stream.read(size)
        except (OSError, ValueError, OverflowError, RuntimeError) as error:
            raise InputError(f"'{escaped(location)}' cannot be read: {error}") from error
        if len(tensor.raw_data) < size:
            raise InputError(f"its weights, '{escaped(location)}', are cut short. Copy them again.")
        tensor.data_location = tensor.DEFAULT
        del tensor.external_data[:]
        self.weight_files.add(path)
        return size

    @property
    def input_shapes(self) -> list[tuple[int | None, ...]]:
        """An axis that is left open has None."""
        shapes = (each.type.tensor_type.shape.dim for each in self._inputs)
        return [tuple(dim.dim_value if dim.dim_value > 0 else None for dim in s) for s in shapes]

    @property
    def outputs(self) -> list[str]:
        return [output.name for output in self._model.graph.output]

    @property
    def tensors(self) -> list[str]:
        return [name for node in self._model.graph.node for name in node.output if name]

    @property
    def precision(self) -> str:
        kinds = {node.op_type for node in self._model.graph.node}
        return "int8" if kinds & _QUANTISERS else "float32"

    @property
    def has_loops(self) -> bool:
        return any(node.op_type == "Loop" for node in self._nodes(self._model))

    def cut(self, shape: Sequence[int], output: str) -> bytes:
        """Returns the model that takes this shape and gives nothing but that tensor."""
        model = self._copy()
        graph, helper = model.graph, self._onnx.helper
        if self._inputs[0].type.tensor_type.elem_type != self._onnx.TensorProto.FLOAT:
            raise InputError("its input must be float32. Export it again in that precision.")
        needed = {output}
        for position, node in reversed(list(enumerate(graph.node))):
            if needed.intersection(node.output):
                # A branch or a loop may read from the graph around it.
                needed.update(name for each in (node, *self._nodes(node)) for name in each.input)
            else:
                del graph.node[position]
        for position, tensor in reversed(list(enumerate(graph.initializer))):
            if tensor.name not in needed:
                del graph.initializer[position]
        float32, name = self._onnx.TensorProto.FLOAT, self._inputs[0].name
        del graph.input[:], graph.value_info[:]
        graph.input.append(helper.make_tensor_value_info(name, float32, shape))
        # From this version on, constants need not be listed as inputs.
        model.ir_version = max(model.ir_version, 4)
        values = _trial_output(model, output)
        if values.dtype != np.float32:
            raise InputError(f"its output '{escaped(output)}' holds {values.dtype}, not float32.")
        del graph.output[:]
        graph.output.append(helper.make_tensor_value_info(output, float32, values.shape))
        return model.SerializeToString(deterministic=True)

    def costs(self) -> tuple[int, int]:
        """Returns the parameters and the MACs."""
        model = self._copy()
        if model.functions:
            model = self._onnx.inliner.inline_local_functions(model)
        stored = {part.name for part in _parts(model) if isinstance(part, self._onnx.TensorProto)}
        return count_costs(model, self._nodes(model), stored)

    def _nodes(self, message: Any) -> list[Any]:
        return [part for part in _parts(message) if isinstance(part, self._onnx.NodeProto)]

    def _copy(self) -> Any:
        model = self._onnx.ModelProto()
        model.CopyFrom(self._model)
        return model


def _check_operator(node: Any, domains: set[str]) -> None:
    if node.domain not in domains or node.op_type == "EPContext":
        raise InputError(
            f"its operator {escaped(f'{node.domain}.{node.op_type}')} needs code from "
            "outside the file. Export it again with ONNX's standard operators."
        )


def _weight_file(model_path: Path | None, location: str) -> Path:
    """Returns a file of external weights, which must lie in or under the model's folder.

    In Hugging Face's cache, a model and its weights are both links into one other folder.
    """
    if model_path:
        path = Path(os.path.realpath(model_path.parent / location))
        is_beside = path.is_relative_to(os.path.realpath(model_path.parent))
        if is_beside or path.parent == Path(os.path.realpath(model_path)).parent:
            if not path.is_file():
                raise InputError(f"its weights, '{escaped(location)}', are not beside it.")
            return path
    raise InputError(
        f"it keeps weights in '{escaped(location)}', outside its own folder. "
        "Export it again as one file, or with its weights beside it."
    )


def _trial_output(model: Any, name: str) -> NDArray[Any]:
    """Makes this tensor the model's output, and returns what it holds for an input of zeros."""
    del model.graph.output[:]
    model.graph.output.add().name = name
    try:
        session = onnx_session(model.SerializeToString())
    except UnsupportedError as error:
        raise InputError(str(error)) from error
    zeros = {each.name: np.zeros(each.shape, np.float32) for each in session.get_inputs()}
    try:
        return np.asarray(session.run(None, zeros)[0])
    except Exception as error:  # The runtime's errors share no narrower type.
        raise InputError(
            f"it does not run on what its `frontend` gives: {cause_of(error)}"
        ) from error


def _parts(message: Any) -> Iterator[Any]:
    """Yields every message inside one, so that no branch, function or sparse tensor is missed."""
    for field in message.DESCRIPTOR.fields:
        if field.message_type:
            value = getattr(message, field.name)
            if hasattr(value, "DESCRIPTOR"):  # a single message, not a list of them
                value = [value] if message.HasField(field.name) else []
            for part in value:
                yield part
                yield from _parts(part)
