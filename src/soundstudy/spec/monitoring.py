"""How the thresholds that a bundle keeps are chosen. They never touch a study's accuracy."""

from typing import Annotated, Literal

from pydantic import Field

from soundstudy.spec.settings import Settings


class Monitoring(Settings):
    # `auto` chooses on validation windows; without any, there is no threshold.
    confidence: Literal["auto", "none"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    level_dbfs: Literal["auto", "none"] | Annotated[float, Field(gt=-120, le=0)] = "auto"
    target_accuracy: float = Field(default=0.9, gt=0, le=1)  # of the windows that get a class
    keep_correct: float = Field(default=0.8, gt=0, le=1)  # of each class's right answers, at least
