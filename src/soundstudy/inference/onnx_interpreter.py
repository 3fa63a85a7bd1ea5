"""One ONNX graph under ONNX Runtime, which is called as a .tflite graph's interpreter is."""

from __future__ import annotations

import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import StudyError, UnsupportedError

_FATAL_ONLY = 4  # of the runtime's log; its errors are raised as well


def onnx_runtime() -> Any:
    """Imports ONNX Runtime. If it is missing, only this model fails, and not the device."""
    try:
        import onnxruntime
    except ImportError as error:
        raise StudyError(
            f"an ONNX model needs ONNX Runtime ({error}): pip install onnxruntime"
        ) from error
    if os.environ.get("ORT_DISABLE_TELEMETRY", "1").lower() not in ("0", "false"):
        # The variable misses a program that imported it before us, and Windows's own tracing.
        onnxruntime.disable_telemetry_events()
    return onnxruntime


def onnx_session(content: bytes, threads: int = 1, trace: Path | None = None) -> Any:
    """Returns a session on the CPU that has read no file.

    With `trace`, the graph is not optimised, and its calls are profiled to a file with that prefix.
    """
    onnxruntime = onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.load_model_format", "ONNX")
    if trace:
        options.enable_profiling = True
        options.profile_file_prefix = str(trace)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    # Weights that a graph keeps in other files would be looked for in the current folder.
    with tempfile.TemporaryDirectory(prefix="soundstudy-") as empty:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, empty)
        try:
            return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except MemoryError:
            raise
        except Exception as error:  # The runtime's errors share no narrower type.
            raise UnsupportedError(
                f"onnxruntime {onnxruntime.__version__} cannot load the model: {cause_of(error)}"
            ) from error


def cause_of(error: Exception) -> str:
    """Returns the message of an ONNX Runtime error, on one line and without its codes."""
    return " ".join(str(error).rpartition(" : ")[2].split())[:400]


class OnnxInterpreter:
    """A graph with one float32 input and one float32 output, both of fixed shape."""

    keeps_state = False

    def __init__(self, content: bytes, threads: int = 1) -> None:
        self._session = onnx_session(content, threads)
        inputs = self._session.get_inputs()
        outputs = self._session.get_outputs()
        plain = all(
            end.type == "tensor(float)" and all(isinstance(size, int) for size in end.shape)
            for end in (*inputs, *outputs)
        )
        if len(inputs) != 1 or len(outputs) != 1 or not plain:
            raise UnsupportedError(
                "the model must have one input and one output, each float32 and of a fixed shape."
            )
        self.input_shape, self.output_shape = tuple(inputs[0].shape), tuple(outputs[0].shape)
        self._input_name = inputs[0].name
        self._input = np.zeros(self.input_shape, np.float32)
        self._output = np.zeros(self.output_shape, np.float32)

    def __call__(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        """(count, ...) of inputs, in any shape of the right size, to (count, output values)."""
        results = np.empty((len(batch), math.prod(self.output_shape)), np.float32)
        for position, values in enumerate(batch):
            self.write(values)
            self.invoke()
            results[position] = self.read()
        return results

    def write(self, values: NDArray[Any]) -> None:
        """Sets one input, for `invoke`."""
        if values.size != self._input.size:
            raise UnsupportedError(
                f"the model takes {self.input_shape}, but is given {values.shape}."
            )
        self._input[...] = values.reshape(self.input_shape)

    def invoke(self) -> None:
        (self._output,) = self._session.run(None, {self._input_name: self._input})

    def read(self) -> NDArray[np.float32]:
        """Returns the flat output of the last `invoke`."""
        return self._output.ravel()
