"""A network that does next to nothing, so that firmware can be built around its front end."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from soundstudy.tflite.graph import Tensor
from soundstudy.tflite.packing import packed


def stand_in_network(source: Tensor, outputs: int) -> bytes:
    """Returns a .tflite graph that takes `source`'s values, and gives the first few of them."""
    tensors, buffers = [_like(source, source.size)], [schema.BufferT()]
    for start_or_size in ([0, 0], [1, outputs]):
        tensors.append(schema.TensorT([2], schema.TensorType.INT32, buffer=len(buffers)))
        buffers.append(schema.BufferT(np.array(start_or_size, "<i4").tobytes()))
    tensors.append(_like(source, outputs))
    slicing = schema.OperatorT(inputs=[0, 1, 2], outputs=[3])
    graph = schema.SubGraphT(tensors, inputs=[0], outputs=[3], operators=[slicing])
    kind = schema.BuiltinOperator.SLICE
    codes = [schema.OperatorCodeT(kind, builtinCode=kind)]
    return packed(schema.ModelT(version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers))


def _like(source: Tensor, size: int) -> schema.TensorT:
    tensor = schema.TensorT([1, size], getattr(schema.TensorType, source.dtype.upper()))
    if source.scale:
        tensor.quantization = schema.QuantizationParametersT(
            scale=[source.scale], zeroPoint=[source.zero_point]
        )
    return tensor
