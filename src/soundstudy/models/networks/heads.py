"""The two classifiers that Lamrini et al. put on YAMNet's embedding (their tables 2 and 3)."""

from typing import Any

from soundstudy.models.networks.backend import keras

layers = keras.layers


def build(kind: str, width: int, sizes: tuple[int, ...], l2: float, class_count: int) -> Any:
    x = embedding = keras.Input((width,))
    penalty = keras.regularizers.L2(l2) if l2 else None
    if kind == "ann":
        for units in sizes:
            x = layers.Dense(units, "relu", kernel_regularizer=penalty)(x)
    else:
        # As 2-D layers of height 1, which convert without a reshape around each.
        x = layers.Reshape((1, width, 1))(x)
        for filters in sizes:
            x = layers.Conv2D(filters, (1, 3), activation="relu", kernel_regularizer=penalty)(x)
        x = layers.Flatten()(x)
    return keras.Model(embedding, layers.Dense(class_count, "softmax")(x))
