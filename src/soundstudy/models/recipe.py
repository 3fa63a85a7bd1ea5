"""How a network is trained: the `training:` key of a model."""

from typing import Literal

from pydantic import Field

from soundstudy.spec.settings import Settings


class Recipe(Settings):
    epochs: int = Field(100, ge=1)
    windows_per_epoch: int | None = Field(None, ge=2)  # by default as many as the clips hold
    batch_size: int = Field(32, ge=2)
    optimizer: Literal["nesterov", "adam", "adamw"] = "adam"
    learning_rate: float = Field(0.001, gt=0)
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = Field(0.05, ge=0)  # of kernels, by AdamW only
    keep: Literal["best", "last"] = "best"  # the epoch; the last if nothing is validated on
    mixed_precision: bool = True  # bfloat16 convolutions, on CPUs that have the instructions
    qat_share: float = Field(0.1, gt=0, le=10)  # int8-qat's windows, as a share of training's


class SpectrogramRecipe(Recipe):
    augment: bool = False  # the 12 pitch-shifted and time-stretched variants of each clip
