"""Cuts the backbone out of a YAMNet SavedModel, which has a front end of its own."""

from pathlib import Path
from typing import Any

import numpy as np

from soundstudy.agent.frontend import FULL_SCALE, features
from soundstudy.agent.interpreter import StageInterpreter
from soundstudy.drafts import draft_of
from soundstudy.errors import InputError
from soundstudy.models.backbone import EMBEDDING_WIDTH, FRONTEND
from soundstudy.models.features import tables
from soundstudy.models.networks.backend import tf
from soundstudy.models.networks.conversion import frozen, function_to_tflite


def save_backbone(source: str, path: Path) -> None:
    pcm = np.random.default_rng(0).normal(0, 3000, FRONTEND.window_samples).astype(np.int16)
    waveform = tf.constant(pcm / np.float32(FULL_SCALE))
    model = _load(source)
    try:
        whole = tf.function(lambda x: _embedding(model(x)), autograph=False)
        expected = whole(waveform).numpy()
        tflite = function_to_tflite(_from_patch(frozen(whole.get_concrete_function(waveform))))
    except (TypeError, ValueError, StopIteration, tf.errors.OpError) as error:
        raise _not_yamnet(source, "it does not turn a waveform into an embedding") from error
    found = StageInterpreter(tflite)(features(tables(FRONTEND), pcm[None]))
    if not np.allclose(found, expected[:1], atol=0.01 * np.abs(expected).max()):
        raise _not_yamnet(source, "its front end is not YAMNet's")
    with draft_of(path) as draft:
        draft.write_bytes(tflite)


def _load(source: str) -> Any:
    try:
        import tensorflow_hub
    except ImportError as error:
        raise InputError(
            f"the backbone {source} needs TF Hub: pip install tensorflow-hub 'setuptools<82'"
        ) from error
    try:
        return tensorflow_hub.load(source)
    except Exception as error:  # Downloading, unpacking and parsing each raise their own kinds.
        raise InputError(
            f"the backbone {source} cannot be loaded: {str(error).splitlines()[0]}. "
            "Download and unpack it, and give its folder as `backbone`."
        ) from error


def _embedding(outputs: Any) -> Any:
    return next(x for x in tf.nest.flatten(outputs) if x.shape[-1] == EMBEDDING_WIDTH)


def _from_patch(whole: Any) -> Any:
    """The part of the graph from the first convolution on."""
    first = next(op for op in whole.graph.get_operations() if op.type == "Conv2D")
    names = first.inputs[0].name, whole.outputs[0].name

    def backbone(patch: Any) -> Any:
        graph = whole.graph.as_graph_def()
        for node in graph.node:
            # Control edges, marked by ^, would keep the front end attached.
            node.input[:] = [name for name in node.input if not name.startswith("^")]
        return tf.graph_util.import_graph_def(graph, {names[0]: patch}, [names[1]])[0]

    wrapped = tf.compat.v1.wrap_function(backbone, [tf.TensorSpec((1, *FRONTEND.shape, 1))])
    return wrapped.prune(wrapped.inputs, wrapped.outputs)


def _not_yamnet(source: str, cause: str) -> InputError:
    return InputError(
        f"{source} cannot be used as a backbone: {cause}. It must be called like "
        "https://tfhub.dev/google/yamnet/1, with 16 kHz samples, and give 1,024 values a patch."
    )
