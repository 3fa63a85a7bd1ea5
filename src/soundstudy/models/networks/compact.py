"""The layers of the compact family."""

from typing import Any

from soundstudy.models.families.compact import STEM_KERNEL, Compact
from soundstudy.models.networks.backend import keras, tf

layers = keras.layers
_LEVEL_GAIN = 0.1


class Stem(layers.Conv2D):  # type: ignore[name-defined]
    """A patch's level varies ten times more than its shape, and would drown it in training.

    The converter folds this into a plain kernel.
    """

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        level = tf.reduce_mean(kernel, (0, 1), keepdims=True)
        return super().convolution_op(inputs, kernel - (1 - _LEVEL_GAIN) * level)


def build(sizes: Compact, class_count: int) -> Any:
    x = spectrogram = keras.Input(sizes.input_shape)
    for filters, count in zip(map(sizes.scaled, sizes.filters), sizes.layers, strict=True):
        if x is spectrogram:
            # Unpadded, because zero is a loud value in a spectrogram that keeps its level.
            x = _activated(Stem(filters, STEM_KERNEL, 2, use_bias=False)(x))
        else:
            x = _convolution(x, filters, 3, 2, "same")
        for _ in range(count - 1):
            x = _convolution(x, filters, 3, 1, "same")
    # Over all bands at once, so that the network knows where in the spectrum a pattern lies.
    all_bands = (x.shape[1], 1) if sizes.frontend.layout == "bands_frames" else (1, x.shape[2])
    x = _convolution(x, sizes.scaled(sizes.embedding), all_bands, 1, "valid")
    x = layers.Dropout(sizes.dropout)(layers.GlobalAveragePooling2D()(x))
    return keras.Model(spectrogram, layers.Dense(class_count, "softmax")(x))


def _convolution(x: Any, filters: int, kernel: Any, stride: int, padding: str) -> Any:
    return _activated(layers.Conv2D(filters, kernel, stride, padding, use_bias=False)(x))


def _activated(x: Any) -> Any:
    return layers.ReLU()(layers.BatchNormalization()(x))
