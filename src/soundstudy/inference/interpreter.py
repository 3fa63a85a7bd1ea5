"""One .tflite graph under LiteRT or tflite-runtime, with floats going in and out."""

from __future__ import annotations

import importlib
import importlib.metadata
import math
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import StudyError, UnavailableError, UnsupportedError

RUNTIMES = ("ai_edge_litert", "tflite_runtime")
# An UnsupportedError is cached, so only a fault of the model itself may raise one.
_MODEL_FAULTS = (
    "(?i)identifier|not a valid|didn't find op|unresolved custom op|select tensorflow op|"
    "not supported|unsupported|failed to prepare|must have at least"
)
_TEMPORARY_FAULTS = "(?i)alloc|memory|mmap|resource|delegate\\) failed"
_STDERR = 2
_stderr_lock = threading.Lock()


@cache
def runtime(preferred: tuple[str, ...] = RUNTIMES) -> ModuleType:
    """Returns the `interpreter` module of the first runtime that can be imported."""
    causes = []
    for package in preferred:
        try:
            return importlib.import_module(f"{package}.interpreter")
        except ImportError as error:
            causes.append(str(error))
    raise UnavailableError(
        f"no TFLite runtime can be imported ({'; '.join(causes)}). "
        "Install ai-edge-litert, or tflite-runtime with numpy<2."
    )


def runtime_version(module: ModuleType) -> str:
    """Names a runtime with its version, such as `tflite-runtime 2.14.0`."""
    package = importlib.import_module(module.__name__.partition(".")[0])
    version = getattr(package, "__version__", None) or importlib.metadata.version(package.__name__)
    return f"{package.__name__.replace('_', '-')} {version}"


class StageInterpreter:
    """A graph with one input and one output. Values are quantised as its tensors ask."""

    def __init__(
        self,
        tflite: bytes,
        threads: int = 1,
        delegate: Any = None,
        module: ModuleType | None = None,
    ) -> None:
        module = module or runtime()
        try:
            with without_runtime_log():
                self._interpreter = module.Interpreter(
                    model_content=tflite,
                    num_threads=threads,
                    experimental_delegates=None if delegate is None else [delegate],
                )
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            is_temporary = delegate is not None or re.search(_TEMPORARY_FAULTS, cause)
            is_models_fault = re.search(_MODEL_FAULTS, cause) and not is_temporary
            kind = UnsupportedError if is_models_fault else StudyError
            raise kind(f"{runtime_version(module)} cannot load the model: {cause}") from error
        inputs = self._interpreter.get_input_details()
        outputs = self._interpreter.get_output_details()
        if len(inputs) != 1 or len(outputs) != 1:
            raise UnsupportedError(
                f"the model has {len(inputs)} inputs and {len(outputs)} outputs, not one of each."
            )
        self._input, self._output = _Tensor(inputs[0]), _Tensor(outputs[0])
        self.input_shape, self.output_shape = self._input.shape, self._output.shape
        self.invoke = self._interpreter.invoke

    @cached_property
    def keeps_state(self) -> bool:
        """Whether the graph stores values for its next window, as a streaming model does."""
        # A variable's handle is the only tensor that NumPy has no type for.
        return any(each["dtype"] is np.object_ for each in self._interpreter.get_tensor_details())

    def __call__(self, batch: NDArray[Any]) -> NDArray[np.float32]:
        """(count, ...) of inputs, in any shape of the right size, to (count, output values)."""
        results = np.empty((len(batch), *self.output_shape), self._output.dtype)
        for position, values in enumerate(self._input.encode(batch, (len(batch),))):
            self._set(values)
            self.invoke()
            results[position] = self._interpreter.get_tensor(self._output.index)
        return self._output.decode(results.reshape(len(batch), self._output.size))

    def write(self, values: NDArray[Any]) -> None:
        """Sets one input, for `invoke`."""
        self._set(self._input.encode(values, ()))

    def _set(self, encoded: NDArray[Any]) -> None:
        # A fused LSTM would begin where the last window left it. In Keras it begins from zero.
        self._interpreter.reset_all_variables()
        self._interpreter.set_tensor(self._input.index, encoded)

    def read(self) -> NDArray[np.float32]:
        """Returns the flat output of the last `invoke`."""
        return self._output.decode(self._interpreter.get_tensor(self._output.index).ravel())


class _Tensor:
    def __init__(self, details: dict[str, Any]) -> None:
        self.index = details["index"]
        self.shape = tuple(int(length) for length in details["shape"])
        self.size = math.prod(self.shape)
        self.dtype = np.dtype(details["dtype"])
        scale, zero_point = details["quantization"]
        self._scale, self._zero_point = np.float32(scale), np.float32(zero_point)
        self._quantised = self.dtype.kind in "iu"
        if self._quantised and scale > 0:
            limits = np.iinfo(self.dtype)
            self._low, self._high = np.float32(limits.min), np.float32(limits.max)
        elif self.dtype.kind != "f":
            raise UnsupportedError(
                f"tensor {details['name']!r} holds {self.dtype}, neither float nor quantised."
            )

    def encode(self, values: NDArray[Any], leading: tuple[int, ...]) -> NDArray[Any]:
        if values.size != math.prod(leading) * self.size:
            raise UnsupportedError(
                f"the model takes {self.shape}, but is given {values.shape[len(leading) :]}."
            )
        values = values.astype(np.float32, copy=False).reshape(leading + self.shape)
        if self._quantised:
            values = np.rint(values / self._scale)
            values += self._zero_point
            np.minimum(np.maximum(values, self._low, out=values), self._high, out=values)
        return np.ascontiguousarray(values, self.dtype)

    def decode(self, values: NDArray[Any]) -> NDArray[np.float32]:
        floats = values.astype(np.float32, copy=False)
        return (floats - self._zero_point) * self._scale if self._quantised else floats


@contextmanager
def without_runtime_log() -> Iterator[None]:
    """Mutes standard error, where the runtime announces XNNPACK and cannot be told not to."""
    with _stderr_lock, Path(os.devnull).open("wb") as sink:
        kept = os.dup(_STDERR)
        os.dup2(sink.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(kept, _STDERR)
            os.close(kept)
