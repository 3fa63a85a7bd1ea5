"""SB-CNN (Salamon and Bello 2017) and the variants that Nordby (2019) derived from it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from soundstudy.models.families.keras_family import SpectrogramFamily
from soundstudy.models.recipe import BATCH_NORM_MOMENTUM

Size = Annotated[int, Field(ge=1)]


class Sbcnn(SpectrogramFamily):
    """Three or so convolution blocks and two dense layers."""

    is_plain_chain = True

    block: Literal["standard", "separable", "bottleneck", "effnet"] = "separable"
    layers: int = Field(default=3, ge=2, le=8)
    filters: int = Field(default=24, ge=2, le=1024)  # of the first layer, which is always standard
    growth: float = Field(default=1.5, ge=1, le=4)  # per layer with strides; once with pooling
    kernel: int = Field(default=5, ge=1, le=15)
    pool: tuple[Size, Size] | None = None  # max pooling; without it, every layer has stride 2
    batch_norm: bool = True
    dense: int = Field(default=64, ge=1, le=8192)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    l2: float = Field(default=0.001, ge=0)  # on the dense layers' kernels

    @model_validator(mode="after")
    def _input_is_large_enough(self) -> Self:
        for axis, size in enumerate(self.frontend.shape):
            for _ in range(self.layers - 1):
                size = size // self.pool[axis] if self.pool else -(-size // 2)
            if size and self.block in ("bottleneck", "effnet"):
                size = -(-(size + self.kernel // 2) // (1 if self.pool else 2))
            # The last layer's kernel must fit, as that layer is not padded.
            if size < self.kernel:
                raise ValueError(
                    f"an input of {self.frontend.shape} is too small for {self.layers} layers with "
                    f"a kernel of {self.kernel}. Use more bands and frames, fewer layers or a "
                    "smaller kernel."
                )
        return self

    def filters_of(self, layer: int) -> int:
        return int(self.filters * self.growth ** (min(layer, 1) if self.pool else layer))

    def seconds_per_window(self) -> float:
        bands, frames = self.frontend.shape
        per_value = 2e-9 * (3 if self.pool else 1) * (1.5 if self.block == "standard" else 1)
        return bands * frames * self.filters * per_value

    def network(self, class_count: int) -> Any:
        """Builds the layers in the shapes of Nordby's appendices A and B."""
        from soundstudy.models.backend import keras

        layers = keras.layers
        x = spectrogram = keras.Input(self.input_shape)
        for layer in range(self.layers):
            last = layer == self.layers - 1
            x = self._block(layers, x, layer, "valid" if last else "same")
            x = self._activated(layers, x)
            if self.pool and not last:
                # The thesis pools before ReLU. That is the same function, but the converter
                # would fuse the two, and the Edge TPU takes no activation on pooling.
                x = layers.MaxPooling2D(self.pool)(x)
        x = layers.Flatten()(x)
        for units, activation in ((self.dense, "relu"), (class_count, self.objective.activation)):
            x = layers.Dropout(self.dropout)(x)
            penalty = keras.regularizers.L2(self.l2)
            x = layers.Dense(units, activation, kernel_regularizer=penalty)(x)
        return keras.Model(spectrogram, x)

    def _activated(self, layers: Any, x: Any) -> Any:
        if self.batch_norm:
            x = layers.BatchNormalization(momentum=BATCH_NORM_MOMENTUM)(x)
        return layers.ReLU()(x)

    def _block(self, layers: Any, x: Any, layer: int, padding: str) -> Any:
        filters, kernel = self.filters_of(layer), self.kernel
        stride = 1 if self.pool else 2
        # BatchNorm cancels a bias that comes just before it.
        bias = not self.batch_norm
        if layer == 0 or self.block == "standard":
            return layers.Conv2D(filters, kernel, stride, padding, use_bias=bias)(x)
        if self.block == "separable":
            return layers.SeparableConv2D(filters, kernel, stride, padding, use_bias=bias)(x)
        if padding == "valid":
            x = layers.ZeroPadding2D(((0, kernel // 2), (0, kernel // 2)))(x)
        if self.block == "bottleneck":
            # The thesis's listing discards the BatchNorm and ReLU of this layer, and its figures
            # are for that graph.
            x = layers.Conv2D(filters // 2, 1, stride)(x)
            return layers.SeparableConv2D(filters, kernel, padding=padding, use_bias=bias)(x)
        for convolution in (
            layers.Conv2D(filters // 2, 1, stride, use_bias=bias),
            layers.DepthwiseConv2D((1, kernel), padding=padding, use_bias=bias),
            layers.DepthwiseConv2D((kernel, 1), padding="same", use_bias=bias),
        ):
            x = convolution(x)
            x = self._activated(layers, x)
        return layers.Conv2D(filters, 1, use_bias=bias)(x)
