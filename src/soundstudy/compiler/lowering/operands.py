"""Checked access to an operator's tensors and options, for the functions that lower it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType
from numpy.typing import NDArray

from soundstudy.compiler import fixedpoint
from soundstudy.compiler.nodes import Value
from soundstudy.errors import Cause, UnsupportedError
from soundstudy.tflite.graph import CONVERSIONS, RESHAPES, Operator, Tensor

INTEGER_RANGES = {"int8": range(-128, 128), "uint8": range(256)}
ACTIVATION_RANGES = {
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_0_TO_1": (0.0, 1.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}
_FUSED_RANGES = {
    ActivationFunctionType.NONE: (-math.inf, math.inf),
    ActivationFunctionType.RELU: ACTIVATION_RANGES["RELU"],
    ActivationFunctionType.RELU6: ACTIVATION_RANGES["RELU6"],
    ActivationFunctionType.RELU_N1_TO_1: ACTIVATION_RANGES["RELU_N1_TO_1"],
}


def refusal(operator: Operator, reason: str, remedy: str = "") -> UnsupportedError:
    """The layer's name goes in the detail, so that a report groups rows with the same cause."""
    what = f"{operator.kind} cannot be compiled: {reason}"
    return UnsupportedError(Cause(what, remedy, detail=f"It is {operator.label}."))


class Operands:
    """Gives checked access to an operator's tensors and options, for one of its outputs."""

    def __init__(self, operator: Operator, values: dict[Tensor, Value], part: int = 0) -> None:
        self.part, self.parts = part, operator.outputs
        self.operator = replace(operator, outputs=operator.outputs[part : part + 1])
        self.options = operator.options
        self.values = values
        self.output = self.checked(operator.outputs[part])
        self.require(self.output not in values, "its output is written twice")
        self.result = Value(self.output.size, self.output.dtype)
        self.is_float = self.result.is_float

    def require(self, condition: object, reason: str, remedy: str = "") -> None:
        if not condition:
            raise refusal(self.operator, reason, remedy)

    def require_shape(self, expected: tuple[int, ...]) -> None:
        self.require(
            self.output.shape == expected,
            f"its output has the shape {self.output.shape}, but its inputs give {expected}",
        )

    def require_same_scale(self, source: Tensor) -> None:
        same = (source.scale, source.zero_point) == (self.output.scale, self.output.zero_point)
        self.require(self.is_float or same, "its inputs and output must be quantised alike")

    def checked(self, tensor: Tensor) -> Tensor:
        self.require(
            tensor.dtype in ("int8", "float32")
            or (tensor.dtype == "uint8" and self.operator.kind in CONVERSIONS + RESHAPES),
            f"one of its tensors is {tensor.dtype}",
            "Convert the model to int8 or float32.",
        )
        self.require(tensor.size, "one of its tensors is empty")
        if tensor.dtype != "float32":
            self.require(
                tensor.scales.size == 1
                and 0 < tensor.scale < math.inf
                and tensor.zero_point in INTEGER_RANGES[tensor.dtype],
                "each of its tensors needs one positive scale and a zero point in its range",
            )
        return tensor

    def has(self, position: int) -> bool:
        inputs = self.operator.inputs
        return position < len(inputs) and inputs[position] is not None

    def tensor(self, position: int) -> Tensor:
        tensor = self.operator.inputs[position] if self.has(position) else None
        if tensor is None:
            raise refusal(self.operator, f"input {position} is missing")
        return tensor

    def input(self, position: int = 0, dtype: str | None = None) -> tuple[Tensor, Value]:
        """Returns an activation or a constant, by default of the output's type."""
        tensor = self.checked(self.tensor(position))
        dtype = dtype or self.output.dtype
        self.require(tensor.dtype == dtype, f"input {position} is {tensor.dtype}, not {dtype}")
        if tensor not in self.values:
            self.values[tensor] = Value(tensor.size, dtype, self.constant(position, dtype))
        return tensor, self.values[tensor]

    def constant(self, position: int, *dtypes: str) -> NDArray[Any]:
        tensor = self.tensor(position)
        data = tensor.data
        if data is None:
            raise refusal(self.operator, f"input {position} must be a constant")
        self.require(
            tensor.dtype in dtypes,
            f"input {position} is {tensor.dtype}, not {dtypes[0]}",
            "Convert the whole model to int8 or to float32.",
        )
        dense = data.dtype == tensor.dtype and data.shape == tensor.shape
        self.require(dense and data.size, f"input {position} is sparse or empty")
        self.require(np.isfinite(data).all(), f"input {position} holds NaN or infinity")
        return data

    def integers(self, position: int) -> list[int]:
        return self.constant(position, "int32", "int64").ravel().tolist()

    def split(self, scale: float) -> tuple[int, int]:
        """Returns a scale as a Q31 multiplier and a left shift."""
        self.require(abs(scale) < 2**30, f"its scales differ by a factor of {scale:.3g}")
        return fixedpoint.split_scale(scale)

    def clamp(self) -> tuple[float, float]:
        """Returns the output's range under the fused activation."""
        activation = self.options.get("fusedActivationFunction", ActivationFunctionType.NONE)
        self.require(activation in _FUSED_RANGES, "its fused activation is not a kind of ReLU")
        ends = _FUSED_RANGES[activation]
        return ends if self.is_float else self.quantized(ends)

    def quantized(self, ends: tuple[float, float]) -> tuple[int, int]:
        """Returns a range of real numbers as values of the int8 output."""
        scale, zero_point = self.output.scale, self.output.zero_point
        low, high = (fixedpoint.quantize(end, scale, zero_point) for end in ends)
        return low, high
