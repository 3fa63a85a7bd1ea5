"""The update file: the class names, thresholds and head that firmware can switch without a build.

The model that firmware is built with is such a file too, so an update runs the code that was timed.
"""

import hashlib
import struct
import zlib
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler.lowering.graph import lower
from soundstudy.compiler.nodes import Convolution, Elementwise
from soundstudy.hashing import digest
from soundstudy.inference.decisions import rule_of
from soundstudy.inference.events import alarms_of
from soundstudy.inference.frontend import FULL_SCALE
from soundstudy.inference.windows import SILENCE_DBFS
from soundstudy.records.bundle import Bundle
from soundstudy.tflite.graph import RESHAPES, Tensor, read_graph, with_signed_ends

MAGIC, FORMAT_VERSION = b"SSUP", 1
ID_LETTERS = 16
USUAL_MOST_CLASSES = 32
_MOST_HEAD_INPUTS = 1024
_NO_BACKGROUND = 0xFFFF_FFFF
_ACTIVATIONS = {"SOFTMAX": "softmax", "LOGISTIC": "sigmoid"}

# Each part's fields, in `struct`'s notation. The C gets its offsets from these.
_START = {
    "magic": "4s",
    "version": "I",
    "size": "I",
    "backbone_id": f"{ID_LETTERS}s",
    "model_id": f"{ID_LETTERS + 4}s",
    "class_count": "I",
    "background": "I",
    "confidence": "f",
    "least": "f",
    "wake_ratio": "f",
}
_HEAD = {
    "zero_point": "i",
    "lowest_logit": "i",
    "highest_logit": "i",
    "score_scale": "f",
    "inputs": "256s",
    "curve": "1024s",
}
_TRIGGER = {"holding": "I", "raising": "I", "windows": "I"}
_ROW = {"bias": "i", "multiplier": "i", "shift": "i"}


@dataclass(frozen=True, eq=False)
class Head:
    """An int8 dense layer and its activation, on an int8 backbone."""

    embedding: Tensor  # the backbone's output
    input: Tensor
    dense: Convolution
    activation: str
    curve: NDArray[Any]  # the activation's table
    score_scale: float

    @property
    def inputs(self) -> int:
        return self.input.size


@dataclass(frozen=True, eq=False)
class Update:
    """A bundle's update file, and the layout by which the C reads such files."""

    content: bytes
    backbone_id: str
    model_id: str
    head: Head | None  # None where the whole network is built in
    layout: dict[str, int]  # offsets and sizes, by their names in the C
    name_offsets: dict[str, int]

    @property
    def most_classes(self) -> int:
        """How many classes an update may have, for firmware that is built with this one."""
        own = len(self.name_offsets)
        return max(own, USUAL_MOST_CLASSES) if self.head else own


def model_id(bundle: Bundle) -> str:
    return bundle.digest[:ID_LETTERS]


def mean_square(level_dbfs: float) -> float:
    """Returns a level in the C's units, which are those of squared 16-bit samples."""
    return float(FULL_SCALE**2 * 10 ** (level_dbfs / 10))


def gate_thresholds(bundle: Bundle) -> dict[str, float]:
    """Returns the arguments of the C's gate. A test that is turned off has 0."""
    level_dbfs, wake_db = bundle.thresholds.level_dbfs, bundle.thresholds.wake_db
    has_level = level_dbfs is not None and level_dbfs > SILENCE_DBFS
    return {
        "least": mean_square(level_dbfs or 0) if has_level else 0.0,
        "wake_ratio": 0.0 if wake_db is None else 10 ** (wake_db / 10),
    }


def has_gate(bundle: Bundle) -> bool:
    return any(gate_thresholds(bundle).values())


def make_update(bundle: Bundle) -> Update:
    head = _switchable_head(bundle)
    start_fields, class_fields = dict(_START), dict(_TRIGGER)
    if head:
        start_fields |= _HEAD
        class_fields |= _ROW | {"weights": f"{head.inputs + -head.inputs % 4}s"}
    layout = _offsets(start_fields, "at_", "at_classes")
    layout |= _offsets(class_fields, "in_class_", "class_bytes")

    classes = b"".join(_packed(class_fields, values) for values in _class_values(bundle, head))
    names = [_c_text(name) for name in bundle.class_names]
    *name_starts, end = accumulate(map(len, names), initial=layout["at_classes"] + len(classes))
    backbone_id = _backbone_id(bundle, head)
    background = bundle.background_class
    values = {
        "magic": MAGIC,
        "version": FORMAT_VERSION,
        "size": end + 4,
        "backbone_id": backbone_id.encode(),
        "model_id": model_id(bundle).encode(),
        "class_count": len(names),
        "background": bundle.class_names.index(background) if background else _NO_BACKGROUND,
        "confidence": bundle.thresholds.confidence,
        **gate_thresholds(bundle),
        **(_head_values(head) if head else {}),
    }
    checked = _packed(start_fields, values) + classes + b"".join(names)
    content = checked + struct.pack("<I", zlib.crc32(checked))
    name_offsets = dict(zip(bundle.class_names, name_starts, strict=True))
    return Update(content, backbone_id, model_id(bundle), head, layout, name_offsets)


def _switchable_head(bundle: Bundle) -> Head | None:
    """Returns the bundle's head if an update can hold it: one small int8 dense layer."""
    if len(bundle.stages) != 2:
        return None
    backbone, graph = (with_signed_ends(read_graph(stage.tflite)) for stage in bundle.stages)
    kinds = [operator.kind for operator in graph.operators if operator.kind not in RESHAPES]
    if len(kinds) != 2 or kinds[0] != "FULLY_CONNECTED" or kinds[1] not in _ACTIVATIONS:
        return None
    embedding, given, scores = backbone.outputs[0], graph.inputs[0], graph.outputs[0]
    if any(tensor.dtype != "int8" or not tensor.scale > 0 for tensor in (embedding, given, scores)):
        return None
    nodes = lower(graph).nodes
    dense, last = nodes[0], nodes[-1]
    if not isinstance(dense, Convolution) or not isinstance(last, Elementwise):
        return None
    is_one_row = dense.weights.size == given.size * scores.size
    if not is_one_row or last.parameters.get("rows", 1) != 1 or given.size > _MOST_HEAD_INPUTS:
        return None
    curve = last.parameters["table"]
    return Head(embedding, given, dense, _ACTIVATIONS[kinds[1]], curve, scores.scale)


def _backbone_id(bundle: Bundle, head: Head | None) -> str:
    """Returns a digest of everything that an update cannot change."""
    built_in = bundle.stages[:1] if head else bundle.stages
    tables = [
        table.astype("<f4").tobytes() for table in (bundle.frontend.taper, bundle.frontend.mel)
    ]
    contents = [*tables, *(stage.tflite for stage in built_in)]
    return digest(
        [hashlib.sha256(content).hexdigest() for content in contents],
        bundle.frontend.settings.described(),
        bundle.hop_samples,
        rule_of(bundle).overlapping,
        head and head.activation,
    )[:ID_LETTERS]


def _head_values(head: Head) -> dict[str, Any]:
    # The head's input has a scale of its own, so each value of the backbone's is looked up.
    steps = np.arange(-128, 128, dtype=np.float32) - head.embedding.zero_point
    embedded = steps * np.float32(head.embedding.scale)
    inputs = np.rint(embedded / np.float32(head.input.scale)) + head.input.zero_point
    return {
        "zero_point": head.dense.output_zero_point,
        "lowest_logit": int(head.dense.clamp[0]),
        "highest_logit": int(head.dense.clamp[1]),
        "score_scale": head.score_scale,
        "inputs": inputs.clip(-128, 127).astype(np.int8).tobytes(),
        "curve": head.curve.astype("<i4").tobytes(),
    }


def _class_values(bundle: Bundle, head: Head | None) -> list[dict[str, Any]]:
    classes: list[dict[str, Any]] = [
        {"holding": alarm.holding_steps, "raising": alarm.raising_steps, "windows": alarm.windows}
        for alarm in alarms_of(bundle)
    ]
    if head:
        dense = head.dense
        rows = zip(classes, dense.bias.astype(np.int32), dense.scales, dense.weights, strict=True)
        for values, bias, (multiplier, shift), weights in rows:
            values.update(bias=bias, multiplier=multiplier, shift=shift, weights=weights.tobytes())
    return classes


def _offsets(fields: dict[str, str], prefix: str, end_name: str) -> dict[str, int]:
    sizes = (struct.calcsize(f"<{kind}") for kind in fields.values())
    names = [*(prefix + name for name in fields), end_name]
    return dict(zip(names, accumulate(sizes, initial=0), strict=True))


def _packed(fields: dict[str, str], values: dict[str, Any]) -> bytes:
    return struct.pack("<" + "".join(fields.values()), *(values[name] for name in fields))


def _c_text(text: str) -> bytes:
    return text.replace("\0", "?").encode(errors="replace") + b"\0"
