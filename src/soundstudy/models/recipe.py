"""How a network is trained: the `training:` key of a model."""

from typing import Literal

from pydantic import Field

from soundstudy.spec.settings import Settings


class Recipe(Settings):
    epochs: int = Field(100, ge=1)
    windows_per_epoch: int | None = Field(None, ge=1)  # by default as many as the clips hold
    batch_size: int = Field(32, ge=2)
    learning_rate: float = Field(0.001, gt=0)
    optimizer: Literal["nesterov", "adam", "adamw"] = "adam"
