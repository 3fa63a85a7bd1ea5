"""Plain convolutional networks shaped for a Cortex-M4, where a full convolution is the cheapest.

A shipped network stays frozen under a head, unless fine-tuning suits the sound better. Any other
shape is trained from scratch.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from soundstudy.models.families.embedding import Embedding
from soundstudy.models.families.keras_family import SpectrogramFamily, save_weights
from soundstudy.models.family import (
    Advance,
    Extractor,
    History,
    Rehearsal,
    TrainingData,
)
from soundstudy.models.features import Waveform
from soundstudy.models.pretrained.compact import (
    STEM_KERNEL,
    CompactBackbone,
    CompactShape,
    shipped_backbones,
)
from soundstudy.models.recipe import SpectrogramRecipe
from soundstudy.models.training import rehearsing
from soundstudy.models.training.sampling import Sampler
from soundstudy.records.bundle import Bundle

FINE_TUNED_MARK = "fine-tuned"  # a file beside the weights of a fold in which `auto` chose that


class Compact(SpectrogramFamily):
    """A stack of plain convolutions, pooled over time, and one dense layer."""

    is_plain_chain = True

    # One of each per stage. Every stage halves the bands and the frames.
    filters: Annotated[tuple[Annotated[int, Field(ge=1, le=1024)], ...], Field(min_length=1)]
    layers: tuple[Annotated[int, Field(ge=1, le=8)], ...]
    width: float = Field(default=1.0, gt=0, le=16)  # scales `filters` and `embedding`, for sweeps
    embedding: int = Field(default=256, ge=1, le=4096)  # the features that are pooled over time
    dropout: float = Field(default=0.0, ge=0, lt=1)  # where the whole network is trained
    pretrained: bool = True  # whether to use the weights that ship for this shape and front end
    fine_tune: Literal["auto"] | bool = "auto"
    fine_tune_share: float = Field(default=0.25, gt=0, le=10)  # then, of the recipe's windows
    fine_tune_rate: float = Field(default=0.4, gt=0, le=10)  # and of its learning rate

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if len(self.layers) != len(self.filters):
            raise ValueError("`layers` and `filters` must have one number each for every stage")
        if min(self.frontend.shape) < STEM_KERNEL:
            raise ValueError(f"the front end must give at least {STEM_KERNEL} bands and frames")
        if self.fine_tune is False and not self.backbone:
            raise ValueError("`fine_tune: false` needs shipped weights, and this shape has none")
        return self

    @property
    def shape(self) -> CompactShape:
        filters = tuple(map(self._scaled, self.filters))
        return CompactShape(self.frontend, filters, self.layers, self._scaled(self.embedding))

    @property
    def backbone(self) -> CompactBackbone | None:
        """This is the shipped network that it starts from, if there is one."""
        shipped = shipped_backbones().values() if self.pretrained else ()
        return next((each for each in shipped if each.shape == self.shape), None)

    @property
    def frozen(self) -> Embedding | None:
        """This is the head on the shipped network, unless the whole network must be trained."""
        has_own_teacher = self.training.teachers not in ((), ("yamnet",))
        if not self.backbone or self.fine_tune is True:
            return None
        if self.fine_tune == "auto" and has_own_teacher:
            return None
        kept = self.model_dump(include={"name", "task", "hop_frames", "max_windows"})
        training = self.training.model_dump(include={"rooms", "microphones", "balance"})
        own = {"family": "embedding", "backbone": self.backbone.name, "training": training}
        return Embedding.model_validate(kept | own)

    @property
    def rehearses(self) -> bool:
        return self.frozen is not None

    @property
    def uses_negatives(self) -> bool:
        return self.rehearses or super().uses_negatives

    def prepare_training(self, class_names: tuple[str, ...]) -> None:
        if not self.frozen:
            super().prepare_training(class_names)

    def validation_extractors(self) -> dict[str, Extractor]:
        if self.frozen:
            return self.frozen.validation_extractors()
        return super().validation_extractors()

    def extractors(self) -> dict[str, Extractor]:
        if not self.frozen:
            return super().extractors()
        if self.fine_tune == "auto":
            return self.frozen.extractors() | {"waveform": self._waveform()}
        return self.frozen.extractors()

    def input_digests(self) -> list[str]:
        if self.frozen:
            return [self.frozen.training_identity(), self._weights_digest()]
        return [*super().input_digests(), self._weights_digest()]

    def train(self, data: TrainingData, seed: int, folder: Path, advance: Advance) -> History:
        from soundstudy.models.families.fine_tuning import better_if_tuned

        head = self.frozen
        if not head:
            return super().train(data, seed, folder, advance)
        rehearsals = head.rehearse(data, seed, advance)
        tuned = None
        if self.fine_tune == "auto":
            tuned = better_if_tuned(self._on_trial, head, data, rehearsals, seed, advance)
        if tuned:
            network, history, rehearsals = tuned
            folder.mkdir(parents=True, exist_ok=True)
            (folder / FINE_TUNED_MARK).touch()
        else:
            network, history = head.fitted(data, seed, lambda _: None)
        save_weights(network, folder)
        rehearsing.save(rehearsals, folder)
        return history

    def rehearsal(self, trained_folder: Path) -> dict[str, Rehearsal]:
        return rehearsing.load(trained_folder)

    def convert(
        self,
        data: TrainingData,
        seed: int,
        trained_folder: Path | None,
        precision: str,
        advance: Advance,
    ) -> Bundle:
        from soundstudy.models.families.fine_tuning import with_frames

        if not self.frozen:
            return super().convert(data, seed, trained_folder, precision, advance)
        if trained_folder and (trained_folder / FINE_TUNED_MARK).exists():
            tuned = self._on_trial
            return tuned.convert(with_frames(tuned, data), seed, trained_folder, precision, advance)
        return self.frozen.convert(data, seed, trained_folder, precision, advance)

    def untrained(self, class_count: int, precision: str) -> Bundle:
        if self.frozen:
            return self.frozen.untrained(class_count, precision)
        return super().untrained(class_count, precision)

    def rough_seconds(self, clip_count: int, audio_s: float) -> float:
        if self.frozen:
            return self.frozen.rough_seconds(clip_count, audio_s)
        return super().rough_seconds(clip_count, audio_s)

    def method(self, trained_folders: Sequence[Path] = ()) -> str:
        if not self.frozen:
            return super().method()
        tuned = sum((folder / FINE_TUNED_MARK).exists() for folder in trained_folders)
        if not tuned:
            return self.frozen.method()
        if tuned == len(trained_folders):
            return self._on_trial.method()
        share = f"{tuned} of {len(trained_folders)} trainings"
        return f"{self.frozen.method()}, but in {share} {self._on_trial.method()}"

    @property
    def _on_trial(self) -> "Compact":
        """`auto` tries this on sound that is unlike the everyday, of which YAMNet knows little."""
        training = self.training.model_copy(update={"distil": False})
        return self.model_copy(update={"fine_tune": True, "training": training})

    # The rest serves the training of the whole network.

    @property
    def recipe(self) -> SpectrogramRecipe:
        recipe = self.training
        if not self.backbone:
            return recipe
        shorter: dict[str, float] = {"learning_rate": self.fine_tune_rate * recipe.learning_rate}
        if recipe.windows_per_epoch:
            shorter["windows_per_epoch"] = round(self.fine_tune_share * recipe.windows_per_epoch)
        return recipe.model_copy(update=shorter)

    def network(self, class_count: int) -> Any:
        from soundstudy.models.backend import keras

        body = self.shape.network()
        x = keras.layers.Dropout(self.dropout)(body.output)
        return keras.Model(
            body.input, keras.layers.Dense(class_count, self.objective.activation)(x)
        )

    def initialise(self, network: Any, sampler: Sampler) -> None:
        if self.backbone:
            kernel, bias = network.get_weights()[-2:]
            network.set_weights([*self.backbone.weights(), np.zeros_like(kernel), bias])

    def notes(self) -> tuple[str, ...]:
        return (f"{self.name} was fine-tuned as a whole.",) if self.backbone else ()

    def credits(self) -> tuple[str, ...]:
        return self.backbone.credits if self.backbone else ()

    def seconds_per_window(self) -> float:
        pixels = float(self.frontend.bands * self.frontend.frames)
        inputs = 1
        macs = 0.0
        for filters, layers in zip(self.shape.filters, self.layers, strict=True):
            pixels /= 4
            macs += 9 * pixels * filters * (inputs + (layers - 1) * filters)
            inputs = filters
        return 8e-5 + 4.5e-11 * macs

    @property
    def _trained_from(self) -> str:
        return "fine-tuned from its shipped weights" if self.backbone else super()._trained_from

    def _waveform(self) -> Waveform:
        """For `auto`'s trial it stays at the model's rate, which spares a second decoding."""
        if self.frozen or (self.backbone and not self.panel):
            return Waveform(self.frontend.sample_rate_hz)
        return super()._waveform()

    def _weights_digest(self) -> str:
        return self.backbone.weights_identity() if self.backbone else ""

    def _scaled(self, channels: int) -> int:
        return channels if self.width == 1 else max(4, 4 * round(channels * self.width / 4))
