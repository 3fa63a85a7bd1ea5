"""The layers of the compact family."""

from typing import Any

from soundstudy.models.families.compact import STEM_KERNEL, Compact
from soundstudy.models.networks.backend import keras

layers = keras.layers


def build(sizes: Compact, class_count: int) -> Any:
    x = spectrogram = keras.Input(sizes.input_shape)
    for filters, count in zip(map(sizes.scaled, sizes.filters), sizes.layers, strict=True):
        if x is spectrogram:
            # Unpadded, because zero is a loud value in a spectrogram that keeps its level.
            x = _convolution(x, filters, STEM_KERNEL, 2, "valid")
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
    x = layers.Conv2D(filters, kernel, stride, padding, use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization()(x))
