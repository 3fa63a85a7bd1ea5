"""SB-CNN (Salamon and Bello 2017) and the variants that Nordby (2019) derived from it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from soundstudy.hashing import code_digest
from soundstudy.models.spectrogram_family import SpectrogramFamily

Size = Annotated[int, Field(ge=1)]


class Sbcnn(SpectrogramFamily):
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

    def network(self, class_count: int) -> Any:
        from soundstudy.models.networks.sbcnn import build

        return build(self, class_count)

    def sources(self) -> list[str]:
        return [*super().sources(), code_digest(__name__, "soundstudy.models.networks.sbcnn")]

    def seconds_per_window(self) -> float:
        bands, frames = self.frontend.shape
        per_value = 2e-9 * (3 if self.pool else 1) * (1.5 if self.block == "standard" else 1)
        return bands * frames * self.filters * per_value
