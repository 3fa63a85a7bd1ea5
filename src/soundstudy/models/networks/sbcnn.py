"""The layers of the SB-CNN family, in the shapes of Nordby's appendices A and B."""

from typing import TYPE_CHECKING, Any

from soundstudy.models.networks.backend import keras

if TYPE_CHECKING:
    from soundstudy.models.families.sbcnn import Sbcnn

layers = keras.layers


def build(sizes: "Sbcnn", class_count: int) -> Any:
    x = spectrogram = keras.Input(sizes.input_shape)
    for layer in range(sizes.layers):
        last = layer == sizes.layers - 1
        x = _block(x, sizes, layer, "valid" if last else "same")
        if sizes.batch_norm:
            x = layers.BatchNormalization()(x)
        x = layers.ReLU()(x)
        if sizes.pool and not last:
            # The thesis pools before ReLU. That is the same function, but the converter would fuse
            # the two, and the Edge TPU takes no activation on pooling.
            x = layers.MaxPooling2D(sizes.pool)(x)
    x = layers.Flatten()(x)
    for units, activation in ((sizes.dense, "relu"), (class_count, "softmax")):
        x = layers.Dropout(sizes.dropout)(x)
        x = layers.Dense(units, activation, kernel_regularizer=keras.regularizers.L2(sizes.l2))(x)
    return keras.Model(spectrogram, x)


def _block(x: Any, sizes: "Sbcnn", layer: int, padding: str) -> Any:
    filters, kernel, stride = sizes.filters_of(layer), sizes.kernel, 1 if sizes.pool else 2
    # BatchNorm cancels a bias that comes just before it.
    bias = not sizes.batch_norm
    if layer == 0 or sizes.block == "standard":
        return layers.Conv2D(filters, kernel, stride, padding, use_bias=bias)(x)
    if sizes.block == "separable":
        return layers.SeparableConv2D(filters, kernel, stride, padding, use_bias=bias)(x)
    if padding == "valid":
        x = layers.ZeroPadding2D(((0, kernel // 2), (0, kernel // 2)))(x)
    if sizes.block == "bottleneck":
        # The thesis's listing discards the BatchNorm and ReLU of this layer, and its figures are
        # for that graph.
        x = layers.Conv2D(filters // 2, 1, stride)(x)
        return layers.SeparableConv2D(filters, kernel, padding=padding, use_bias=bias)(x)
    for convolution in (
        layers.Conv2D(filters // 2, 1, stride, use_bias=bias),
        layers.DepthwiseConv2D((1, kernel), padding=padding, use_bias=bias),
        layers.DepthwiseConv2D((kernel, 1), padding="same", use_bias=bias),
    ):
        x = convolution(x)
        x = layers.ReLU()(layers.BatchNormalization()(x) if sizes.batch_norm else x)
    return layers.Conv2D(filters, 1, use_bias=bias)(x)
