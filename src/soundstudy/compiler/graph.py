"""A .tflite graph as plain records."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
NUMERIC = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True, eq=False)
class Tensor:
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
    index: int
    kind: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: dict[str, Any]
    """By their names in the schema, for the operators that the compiler knows."""
    unlisted_batch: int = 1
    """How many images SPACE_TO_BATCH_ND has made of each one that the shapes list."""

    @property
    def label(self) -> str:
        name = f" '{self.outputs[0].name}'" if self.outputs and self.outputs[0].name else ""
        return f"layer {self.index} ({self.kind}{name})"

    @property
    def macs(self) -> int:
        """Multiply-accumulates of a convolution or dense layer, padding included."""
        weights = self.inputs[1] if self.kind in WEIGHTED and len(self.inputs) > 1 else None
        if weights is None or not weights.shape or not self.outputs:
            return 0
        channels = weights.shape[-1 if self.kind == "DEPTHWISE_CONV_2D" else 0]
        return self.unlisted_batch * self.outputs[0].size * weights.size // max(channels, 1)


@dataclass(frozen=True)
class Graph:
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @property
    def macs(self) -> int:
        return sum(operator.macs for operator in self.operators)

    @property
    def params(self) -> int:
        """Weights and biases of the convolutions and dense layers."""
        weighted = (operator for operator in self.operators if operator.kind in WEIGHTED)
        return sum(t.size for t in {t for op in weighted for t in op.inputs[1:3] if t is not None})
