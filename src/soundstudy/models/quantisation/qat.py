"""Quantisation-aware training: fine-tunes the int8 graph itself to answer as the float model does.

It works on the converted graph, so it needs to know nothing of Keras layers, and the result has the
operators and scales of the int8 graph that it started from.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from soundstudy.errors import StudyError, UnsupportedError
from soundstudy.models.backend import tf
from soundstudy.models.family import Advance
from soundstudy.models.recipe import Recipe
from soundstudy.models.training.fit import Optimizer, traced
from soundstudy.models.training.sampling import Sampler
from soundstudy.tasks.objectives import Objective
from soundstudy.tflite.graph import WEIGHTED, ConstantsEditor, Operator, Tensor, read_graph

BATCH_SIZE = 32
MIN_STEPS = 20
# The learning rate is in quantisation steps, so one value suits every layer.
_TUNING = Recipe(optimizer="adam", learning_rate=0.02, schedule="cosine")


def fine_tune(
    tflite: bytes,
    teacher: Any,
    objective: Objective,
    sampler: Sampler,
    recipe: Recipe,
    seed: int,
    advance: Advance,
) -> bytes:
    windows = recipe.qat_share * recipe.epochs * (recipe.windows_per_epoch or len(sampler))
    steps = max(MIN_STEPS, math.ceil(windows / BATCH_SIZE))
    graph = SimulatedGraph(tflite)
    optimizer = Optimizer(graph.variables, _TUNING, steps)

    @traced
    def step(inputs: Any) -> Any:
        targets = teacher(inputs, training=False)
        with tf.GradientTape() as tape:
            loss = objective.loss(tf, targets, graph(inputs))
        optimizer.apply(tape.gradient(loss, optimizer.variables))
        return loss

    batches = sampler.batches(BATCH_SIZE, steps, np.random.default_rng([seed, 1]))
    for done in range(steps):
        if not math.isfinite(step(next(batches).inputs)):
            raise StudyError("int8-qat diverged: its loss is NaN or infinite. Use int8.")
        advance((done + 1) / steps)
    return graph.tflite()


class SimulatedGraph:
    """An int8 graph as TensorFlow operations with fake quantisation, so that it can be trained.

    Its variables are in quantisation steps: a kernel's in its own, and a bias's in the output's.
    """

    def __init__(self, tflite: bytes) -> None:
        self._tflite, self._graph = tflite, read_graph(tflite)
        self._learnt: dict[Tensor, tuple[Any, NDArray[np.float32]]] = {}
        for operator in self._graph.operators:
            if operator.kind not in _OPERATORS:
                raise UnsupportedError(
                    f"int8-qat cannot train through {operator.label}. Use int8, or build the "
                    f"model from {', '.join(sorted(_OPERATORS))}."
                )
            if operator.kind in WEIGHTED:
                self._learn(operator)

    @property
    def variables(self) -> list[Any]:
        return [variable for variable, _ in self._learnt.values()]

    def __call__(self, inputs: Any) -> Any:
        """Returns the output before its own rounding, which would turn small scores into zeros."""
        (first,), (last,) = self._graph.inputs, self._graph.outputs
        values = {first: _rounded(tf.reshape(inputs, (-1, *first.shape[1:])), first)}
        for operator in self._graph.operators:
            output = operator.outputs[0]
            arguments = [values[t] if t in values else self._constant(t) for t in operator.inputs]
            result = _activated(_OPERATORS[operator.kind](operator, *arguments), operator)
            result = tf.reshape(result, (-1, *output.shape[1:]))
            values[output] = result if output is last else _rounded(result, output)
        return values[last]

    def tflite(self) -> bytes:
        """The same file, with the weights as they are now."""
        editor = ConstantsEditor(self._tflite)
        for tensor in self._learnt:
            editor.values(tensor)[:] = np.rint(self._integers(tensor))
        return editor.tflite()

    def _learn(self, operator: Operator) -> None:
        for tensor in operator.inputs[1:3]:
            # Layers without a bias share one buffer of zeros.
            if tensor is not None and tensor.data is not None and tensor.data.any():
                step = operator.outputs[0].scale if tensor.dtype == "int32" else _scales(tensor)
                per_step = np.asarray(step / _scales(tensor), np.float32)
                variable = tf.Variable((tensor.data / per_step).astype(np.float32))
                self._learnt[tensor] = variable, per_step

    def _integers(self, tensor: Tensor) -> Any:
        """Returns the rounded values, through which gradients pass as if there were no rounding."""
        variable, per_step = self._learnt[tensor]
        limit = 127.0 if tensor.dtype == "int8" else 2.0**30
        exact = variable * per_step
        return exact + tf.stop_gradient(tf.round(tf.clip_by_value(exact, -limit, limit)) - exact)

    def _constant(self, tensor: Tensor | None) -> Any:
        if tensor is None or tensor.data is None:
            return None
        if tensor in self._learnt:
            return self._integers(tensor) * _scales(tensor)
        if not tensor.scales.size:
            return tensor.data  # axes or a shape
        return (tensor.data.astype(np.float32) - tensor.zero_point) * _scales(tensor)


def _scales(tensor: Tensor) -> NDArray[np.float32]:
    shape = [1] * len(tensor.shape)
    if tensor.scales.size > 1:
        shape[tensor.quantized_axis if len(shape) > 1 else 0] = -1
    return tensor.scales.reshape(shape)


def _rounded(values: Any, tensor: Tensor) -> Any:
    if not tensor.scale:
        return values
    low, high = ((end - tensor.zero_point) * tensor.scale for end in (-128, 127))
    return tf.quantization.fake_quant_with_min_max_args(values, low, high)


def _activated(values: Any, operator: Operator) -> Any:
    kinds = schema.ActivationFunctionType
    fused = operator.options.get("fusedActivationFunction", kinds.NONE)
    # Rounding already clips at zero where the range starts there.
    if fused == kinds.NONE or (fused == kinds.RELU and operator.outputs[0].zero_point == -128):
        return values
    low, high = {kinds.RELU6: (0, 6), kinds.RELU_N1_TO_1: (-1, 1)}.get(fused, (0, np.inf))
    return tf.clip_by_value(values, low, high)


def _placement(operator: Operator) -> dict[str, Any]:
    options = operator.options
    return {
        "strides": (1, options["strideH"], options["strideW"], 1),
        "padding": "SAME" if options["padding"] == schema.Padding.SAME else "VALID",
    }


def _dilations(operator: Operator) -> tuple[int, int]:
    return operator.options["dilationHFactor"], operator.options["dilationWFactor"]


def _biased(values: Any, bias: Any) -> Any:
    return values if bias is None else tf.nn.bias_add(values, bias)


def _convolution(operator: Operator, x: Any, kernel: Any, bias: Any = None) -> Any:
    kernel = tf.transpose(kernel, (1, 2, 3, 0))
    return _biased(
        tf.nn.conv2d(x, kernel, dilations=_dilations(operator), **_placement(operator)), bias
    )


def _depthwise(operator: Operator, x: Any, kernel: Any, bias: Any = None) -> Any:
    kernel = tf.reshape(kernel, (*kernel.shape[1:3], x.shape[-1], -1))
    placement = _placement(operator) | {"dilations": _dilations(operator)}
    return _biased(tf.nn.depthwise_conv2d(x, kernel, **placement), bias)


def _dense(_: Operator, x: Any, kernel: Any, bias: Any = None) -> Any:
    return _biased(tf.matmul(tf.reshape(x, (-1, kernel.shape[1])), kernel, transpose_b=True), bias)


def _pooling(pool: Callable[..., Any]) -> Callable[..., Any]:
    return lambda operator, x: pool(
        x,
        (operator.options["filterHeight"], operator.options["filterWidth"]),
        **_placement(operator),
    )


def _unchanged(_: Operator, x: Any, *shape: Any) -> Any:
    """Every result is given its tensor's shape and rounding anyway."""
    return x


_OPERATORS: dict[str, Callable[..., Any]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "MAX_POOL_2D": _pooling(tf.nn.max_pool2d),
    "AVERAGE_POOL_2D": _pooling(tf.nn.avg_pool2d),
    "MEAN": lambda _, x, axes: tf.reduce_mean(x, axes),
    "SUM": lambda _, x, axes: tf.reduce_sum(x, axes),
    "REDUCE_MAX": lambda _, x, axes: tf.reduce_max(x, axes),
    "ADD": lambda _, x, y: tf.add(x, y),
    "MUL": lambda _, x, y: tf.multiply(x, y),
    "PAD": lambda _, x, paddings: tf.pad(x, paddings),
    "TRANSPOSE": lambda _, x, order: tf.transpose(x, order),
    "CONCATENATION": lambda operator, *parts: tf.concat(parts, operator.options["axis"]),
    "RELU": lambda _, x: tf.nn.relu(x),
    "RELU6": lambda _, x: tf.nn.relu6(x),
    "HARD_SWISH": lambda _, x: x * tf.nn.relu6(x + 3) / 6,
    "LOGISTIC": lambda _, x: tf.sigmoid(x),
    "TANH": lambda _, x: tf.tanh(x),
    "SOFTMAX": lambda operator, x: tf.nn.softmax(x * operator.options["beta"]),
    **dict.fromkeys(("RESHAPE", "EXPAND_DIMS", "SQUEEZE", "QUANTIZE"), _unchanged),
}
