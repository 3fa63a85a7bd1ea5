"""Turns a .tflite file into the schema's editable objects, and back."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def unpacked(content: bytes) -> schema.ModelT:
    """Returns the model with all its weights in its buffers."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for buffer in model.buffers:
        # A file may keep weights after its tables, at offsets that packing would make wrong.
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


def packed(model: schema.ModelT) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
