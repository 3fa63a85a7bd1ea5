"""Selects and reorders a .tflite graph's outputs, by adding a dense layer."""

import copy
from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from soundstudy.tflite.packing import packed, unpacked


def with_outputs(content: bytes, outputs: Sequence[int | None]) -> bytes:
    """Returns a graph whose output n is exactly this one's output `outputs[n]`, or 0 for None."""
    model = unpacked(content)
    graph = model.subgraphs[0]
    source = int(graph.outputs[0])
    scores = graph.tensors[source]
    picked = copy.copy(scores)
    picked.name, picked.buffer = "picked", 0
    picked.shape, picked.shapeSignature = [1, len(outputs)], None
    graph.tensors += [_one_hot_weights(model, scores, outputs), picked]
    graph.outputs = [len(graph.tensors) - 1]

    dense = schema.OperatorT(
        opcodeIndex=len(model.operatorCodes),
        inputs=[source, len(graph.tensors) - 2, -1],
        outputs=graph.outputs,
        builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
        builtinOptions=schema.FullyConnectedOptionsT(),
    )
    graph.operators.append(dense)
    code = schema.BuiltinOperator.FULLY_CONNECTED
    # From version 6 on, the bias may be left out.
    model.operatorCodes.append(schema.OperatorCodeT(code, version=6, builtinCode=code))
    model.signatureDefs = None
    return packed(model)


def _one_hot_weights(
    model: schema.ModelT, scores: schema.TensorT, outputs: Sequence[int | None]
) -> schema.TensorT:
    """Adds the new layer's weights to the model's buffers, and returns their tensor."""
    is_quantised = scores.type in (schema.TensorType.INT8, schema.TensorType.UINT8)
    shape = len(outputs), np.prod(scores.shape)
    picks = np.zeros(shape, np.int8 if is_quantised else np.float32)
    for row, output in zip(picks, outputs, strict=True):
        if output is not None:
            row[output] = 1
    weights = schema.TensorT(list(picks.shape), scores.type, len(model.buffers), "picks")
    if is_quantised:
        weights.quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
    model.buffers.append(schema.BufferT(data=picks.ravel().view(np.uint8)))
    return weights
