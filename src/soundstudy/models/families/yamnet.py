"""A small classifier on YAMNet's embeddings, as in Lamrini et al. (2023)."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from soundstudy.hashing import code_digest
from soundstudy.models.backbone import EMBEDDING_WIDTH, FRONTEND, Backbone, Embeddings
from soundstudy.models.family import Examples, Extractor
from soundstudy.models.keras_family import KerasFamily
from soundstudy.models.sampling import Sampler
from soundstudy.records.bundle import Stage
from soundstudy.records.frontend import FrontendSettings
from soundstudy.spec.settings import UserPath

Handle = Annotated[str, Field(pattern="^https?://")]


class Yamnet(KerasFamily):
    frontend: FrontendSettings = FRONTEND
    head: Literal["ann", "cnn1d"] = "ann"
    units: tuple[Annotated[int, Field(ge=1, le=8192)], ...] = (256, 128)  # or filters, per layer
    l2: float = Field(default=0.0, ge=0)  # on the hidden layers' kernels
    backbone: Handle | UserPath | None = Field(default=None, union_mode="left_to_right")

    @field_validator("frontend")
    @classmethod
    def _frontend_is_fixed(cls, given: FrontendSettings) -> FrontendSettings:
        if given != FRONTEND:
            raise ValueError("YAMNet's weights fix its front end. Leave `frontend` out.")
        return given

    def prepare(self) -> None:
        self._backbone.path()

    def validation_extractors(self) -> dict[str, Extractor]:
        return {"embeddings": Embeddings(self._backbone, self.hop_samples, self.max_windows)}

    def network(self, class_count: int) -> Any:
        from soundstudy.models.networks.heads import build

        return build(self.head, EMBEDDING_WIDTH, self.units, self.l2, class_count)

    def sampler(self, examples: Examples, class_count: int) -> Sampler:
        return Sampler(examples, "embeddings", class_count)

    def sources(self) -> list[str]:
        code = code_digest(__name__, "soundstudy.models.networks.heads")
        return [code, self._backbone.identity()]

    def seconds_per_window(self) -> float:
        return 3e-5 if self.head == "ann" else 3e-3

    def stages(self, tflite: bytes) -> tuple[Stage, ...]:
        return Stage("backbone", self._backbone.tflite()), Stage("head", tflite)

    def notes(self) -> tuple[str, ...]:
        precision = self._backbone.precision
        return (f"YAMNet's backbone is {precision} whatever the head's precision.",)

    def _paths(self) -> tuple[str, ...]:
        return ("backbone",)

    @property
    def _backbone(self) -> Backbone:
        return Backbone(self.backbone)
