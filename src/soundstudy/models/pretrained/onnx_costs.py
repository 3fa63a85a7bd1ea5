"""Counts the parameters and MACs of an ONNX graph's convolutions, products and recurrent layers."""

import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from soundstudy.inference.onnx_interpreter import onnx_session

Shape = Sequence[int]

_RECURRENT = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")
# For each operator that is counted, which of its inputs are the weights and the biases.
_WEIGHTED = {
    **dict.fromkeys(("Conv", "ConvTranspose", "FusedConv", "Gemm", "FusedGemm"), (1, 2)),
    **dict.fromkeys(("MatMul", "MatMulInteger", "ConvInteger"), (1,)),
    **dict.fromkeys(_RECURRENT, (1, 2, 3, 7)),
    "DynamicQuantizeMatMul": (1, 4),
    "MatMulIntegerToFloat": (1, 6),
    "QLinearConv": (3, 8),
    "QLinearMatMul": (3,),
    "QGemm": (3, 6),
}


def count_costs(model: Any, nodes: Sequence[Any], stored: set[str]) -> tuple[int, int]:
    """Returns the parameters and MACs, given the nodes and stored tensors of all a model's graphs.

    The model is run once, so open shapes are known and a loop's body counts for each of its turns.
    The nodes are renamed, to be found in that run's trace.
    """
    constants = set(stored)
    for number, node in enumerate(nodes):
        node.name = f"node{number}"
        if constants.issuperset(filter(None, node.input)):
            constants.update(node.output)
    weighted = {node.name: node for node in nodes if node.op_type in _WEIGHTED}
    sizes: dict[str, int] = {}
    macs = 0
    for name, inputs, result in _calls(model, set(weighted)):
        node = weighted[name]
        shapes = dict(zip(filter(None, node.input), inputs, strict=True))
        weights = [each for at, each in enumerate(node.input) if at in _WEIGHTED[node.op_type]]
        sizes |= {each: math.prod(shapes[each]) for each in constants.intersection(weights)}
        macs += _macs(node.op_type, inputs[0], [shapes[each] for each in weights if each], result)
    return sum(sizes.values()), macs


def _macs(kind: str, source: Shape, weights: Sequence[Shape], result: Shape) -> int:
    kernel = weights[0]
    if kind in _RECURRENT:
        steps = math.prod(source[:2])
        return steps * (math.prod(kernel) + math.prod(weights[1]))
    if "MatMul" in kind:
        summed = kernel[-2] if len(kernel) > 1 else kernel[0]
        return math.prod(result) * summed
    swept = source if kind == "ConvTranspose" else result
    return math.prod(swept) * math.prod(kernel) // max(1, swept[1])


def _calls(model: Any, names: set[str]) -> Iterator[tuple[str, list[Shape], Shape]]:
    """Yields each call of these nodes, with the shapes of its inputs and of its first output."""
    with tempfile.TemporaryDirectory(prefix="soundstudy-") as folder:
        session = onnx_session(model.SerializeToString(), trace=Path(folder, "trace"))
        zeros = {each.name: np.zeros(each.shape, np.float32) for each in session.get_inputs()}
        session.run(None, zeros)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    for event in events:
        name = event["name"].removesuffix("_kernel_time")
        if name in names:
            inputs = _shapes(event["args"]["input_type_shape"])
            yield name, inputs, _shapes(event["args"]["output_type_shape"])[0]


def _shapes(traced: Sequence[dict[str, Shape]]) -> list[Shape]:
    """The trace gives each tensor as {type: shape}."""
    return [shape for tensor in traced for shape in tensor.values()]
