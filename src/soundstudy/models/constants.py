"""Changes the constants of a .tflite file in place, and leaves every other byte as it is."""

from typing import Any

from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from soundstudy.compiler.graph import Tensor


class ConstantsEditor:
    def __init__(self, tflite: bytes) -> None:
        self._content = bytearray(tflite)
        self._model = schema.Model.GetRootAs(self._content)
        self._graph = self._model.Subgraphs(0)

    def values(self, tensor: Tensor) -> NDArray[Any]:
        """A writable view."""
        buffer = self._model.Buffers(self._graph.Tensors(tensor.index).Buffer())
        return buffer.DataAsNumpy().view(tensor.dtype).reshape(tensor.shape)

    def scales(self, tensor: Tensor) -> NDArray[Any]:
        """A writable view."""
        return self._graph.Tensors(tensor.index).Quantization().ScaleAsNumpy()

    def tflite(self) -> bytes:
        return bytes(self._content)
