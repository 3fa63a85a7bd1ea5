"""Checks a user's Keras model, and gives it the input and output that every family has."""

from typing import Any

import numpy as np

from soundstudy.errors import InputError
from soundstudy.models.networks.backend import keras


def as_classifier(built: Any, input_shape: tuple[int, ...], class_count: int, place: str) -> Any:
    if not isinstance(built, keras.Model):
        raise InputError(f"{place} returned {type(built).__name__}. Return a Keras 3 model.")
    spectrogram = keras.Input(input_shape)
    probe = np.random.default_rng(0).normal(0, 3, (32, *input_shape)).astype(np.float32)
    try:
        answers = np.asarray(built(probe, training=False), np.float32)
        outputs = built(spectrogram)
    except Exception as error:  # The user's layers may raise anything.
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{place}: its model fails on inputs of {input_shape}: {cause}") from error
    if answers.shape != (len(probe), class_count):
        raise InputError(
            f"{place}: its model gives {answers.shape[1:]} for a window, but there are "
            f"{class_count} classes. End it with Dense(class_count)."
        )
    if not built.trainable_variables:
        raise InputError(f"{place}: its model has no trainable weights.")
    if (answers < 0).any() or not np.allclose(answers.sum(-1), 1, atol=0.02):
        if (answers >= 0).all() and not _ends_in_linear_layer(built):
            raise InputError(
                f"{place}: its model gives neither probabilities nor logits. "
                "End it with softmax, or with no activation."
            )
        outputs = keras.layers.Softmax()(outputs)
    return keras.Model(spectrogram, outputs)


def _ends_in_linear_layer(model: Any) -> bool:
    last = model.layers[-1]
    if isinstance(last, keras.Model):
        return _ends_in_linear_layer(last)
    return getattr(last, "activation", None) is keras.activations.linear
