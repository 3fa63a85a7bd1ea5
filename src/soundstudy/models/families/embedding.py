"""A small head on the embeddings of any pretrained backbone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from soundstudy.models.families.keras_family import KerasFamily
from soundstudy.models.family import Advance, Examples, Extractor, History, Rehearsal, TrainingData
from soundstudy.models.pretrained.backbone import Backbone, Embeddings
from soundstudy.models.pretrained.yamnet import YamnetBackbone, backbone_of
from soundstudy.models.training import rehearsing
from soundstudy.models.training.sampling import Sampler
from soundstudy.records.bundle import Stage
from soundstudy.spec.model import BackboneChoice
from soundstudy.spec.settings import UserPath

Units = tuple[Annotated[int, Field(ge=1, le=8192)], ...]
Handle = Annotated[str, Field(pattern="^https?://")]

QUICK_TRAINING = {
    "environments": 0.5,
    "shift_semitones": 2,
    "quiet_db": 25,
    "epochs": 5,
    "windows_per_epoch": 32_000,
    "batch_size": 256,
    "optimizer": "adamw",
    "learning_rate": 0.003,
    "weight_decay": 1,
    "schedule": "cosine",
    "keep": "last",
}
# What `family: yamnet` stands for in stored studies.
_LAMRINIS = {"backbone": "yamnet", "head": "ann", "units": (256, 128), "peak_dbfs": None}
_STANDARDISING_WINDOWS = 2000
_SECONDS_PER_WINDOW = {"quick": 1e-5, "ann": 3e-5, "cnn1d": 3e-3}


class Embedding(KerasFamily):
    """The first stage is a fixed backbone, and the network that is trained is the head after it."""

    is_plain_chain = True

    # A handle or a folder holds YAMNet in float32.
    backbone: BackboneChoice | Handle | UserPath = Field(union_mode="left_to_right")
    # Each window is brought to this peak, so that the model does not hear how loud a sound is.
    peak_dbfs: float | None = Field(default=-6, ge=-90, le=0)
    head: Literal["quick", "ann", "cnn1d"] = "quick"  # the last two are Lamrini's
    units: Units = ()  # of each hidden layer, or its filters
    dropout: float = Field(default=0.0, ge=0, lt=1)  # before each layer of a quick head
    l2: float = Field(default=0.0, ge=0)  # on the hidden layers' kernels, and a quick head's last

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {key: value for key, value in given.items() if key != "as_recorded"}  # retired
        if given.get("family") == "yamnet":
            given = _LAMRINIS | given | {"family": "embedding"}
        if given.get("backbone", "") is None and given.get("head", "quick") != "quick":
            given["backbone"] = "yamnet"
        training = given.get("training", {})
        if given.get("head", "quick") == "quick" and isinstance(training, dict):
            given["training"] = QUICK_TRAINING | training
        return given

    @model_validator(mode="after")
    def _takes_the_backbones_front_end(self) -> Self:
        frontend = self.first_stage.frontend
        if "frontend" in self.model_fields_set and self.frontend != frontend:
            raise ValueError(
                "a backbone's weights fix its front end. For a file of your own, give `frontend` "
                "under `backbone`"
            )
        self.__dict__["frontend"] = frontend
        return self

    @property
    def first_stage(self) -> Backbone:
        if isinstance(self.backbone, Path) or str(self.backbone).startswith("http"):
            backbone: Backbone = YamnetBackbone(source=self.backbone)  # type: ignore[arg-type]
        else:
            backbone = backbone_of(self.backbone)  # type: ignore[arg-type]
        own = backbone.frontend
        if self.peak_dbfs is None or own.peak_dbfs is not None or own.normalise != "none":
            return backbone
        return replace(backbone, frontend=replace(own, peak_dbfs=self.peak_dbfs))

    @property
    def rehearses(self) -> bool:
        return self.head == "quick" and self.training.perturbs and self.training.keep == "last"

    def prepare(self) -> None:
        self.first_stage.stage()

    def validation_extractors(self) -> dict[str, Extractor]:
        if not self.training.perturbs:
            return {"embeddings": Embeddings(self.first_stage, self.hop_samples, self.max_windows)}
        from soundstudy.models.training.takes import Takes  # imports the decoders

        cutting = self.hop_samples, self.max_windows
        return {
            "takes": Takes(self.first_stage, *cutting, self.training.shift_semitones, self.places)
        }

    def sampler(self, examples: Examples) -> Sampler:
        if not self.training.perturbs:
            return Sampler(examples, "embeddings")
        from soundstudy.models.training.take_sampling import TakeSampler

        return TakeSampler(examples, self.first_stage, self.objective)

    def input_digests(self) -> list[str]:
        return [self.first_stage.identity(), *super().input_digests()]

    def train(self, data: TrainingData, seed: int, folder: Path, advance: Advance) -> History:
        if not self.rehearses or len(data.validation.labels):
            return super().train(data, seed, folder, advance)
        rehearsals = self.rehearse(data, seed, advance)
        history = super().train(data, seed, folder, lambda _: None)
        rehearsing.save(rehearsals, folder)
        return history

    def rehearse(self, data: TrainingData, seed: int, advance: Advance) -> dict[str, Rehearsal]:
        """Scores each part of the training clips by a head that learnt the other parts."""
        from soundstudy.models.training.fit import scorer
        from soundstudy.models.training.takes import LEVEL

        parts = rehearsing.parts_of(data)
        scored = {}
        if not rehearsing.can_choose_thresholds(data, parts >= 0):
            return {}
        for part in np.unique(parts[parts >= 0]):
            network, _ = self.fitted(rehearsing.without(data, parts == part), seed, lambda _: None)
            advance((part + 1) / (rehearsing.PARTS + 1))
            score = scorer(network)
            for position in np.flatnonzero(parts == part).tolist():
                takes = rehearsing.features_at(data, "takes", position)[: len(rehearsing.SOUNDS)]
                scored[position] = [(score(take[:, :LEVEL]), take[:, LEVEL]) for take in takes]
        return rehearsing.gathered(scored)

    def rehearsal(self, trained_folder: Path) -> dict[str, Rehearsal]:
        return rehearsing.load(trained_folder)

    def network(self, class_count: int) -> Any:
        from soundstudy.models.backend import keras
        from soundstudy.models.layers import StandardisingDense

        layers, width = keras.layers, self.first_stage.width
        penalty = keras.regularizers.L2(self.l2) if self.l2 else None
        x = embedding = keras.Input((width,))
        if self.head == "quick":
            sizes = [(units, "relu") for units in self.units]
            first, *others = [*sizes, (class_count, self.objective.activation)]
            x = StandardisingDense(*first, dropout=self.dropout, kernel_regularizer=penalty)(x)
            for size in others:
                x = layers.Dense(*size, kernel_regularizer=penalty)(layers.Dropout(self.dropout)(x))
            return keras.Model(embedding, x)
        # These are Lamrini's tables 2 and 3.
        if self.head == "ann":
            for units in self.units:
                x = layers.Dense(units, "relu", kernel_regularizer=penalty)(x)
        else:
            # As 2-D layers of height 1, which convert without a reshape around each.
            x = layers.Reshape((1, width, 1))(x)
            for filters in self.units:
                x = layers.Conv2D(filters, (1, 3), activation="relu", kernel_regularizer=penalty)(x)
            x = layers.Flatten()(x)
        return keras.Model(embedding, layers.Dense(class_count, self.objective.activation)(x))

    def initialise(self, network: Any, sampler: Sampler) -> None:
        if self.head == "quick":
            count = min(_STANDARDISING_WINDOWS, 4 * len(sampler))
            batch = next(sampler.batches(count, 1, np.random.default_rng(0)))
            network.layers[1].adapt(batch.inputs)

    def stages(self, tflite: bytes) -> tuple[Stage, ...]:
        return self.first_stage.stage(), Stage("head", tflite)

    def notes(self) -> tuple[str, ...]:
        backbone = self.first_stage
        return (
            f"{backbone.name}'s backbone is frozen, and is {backbone.precision} whatever the "
            "head's precision.",
        )

    def credits(self) -> tuple[str, ...]:
        return self.first_stage.credits

    def method(self, trained_folders: Sequence[Path] = ()) -> str:
        heard = "as recorded"
        if self.training.perturbs:
            heard = f"heard clean and in {self.places.words}"
        kind = "a head with hidden layers" if self.units else "a linear head"
        return f"is {kind} on the frozen {self.first_stage.name}, trained on clips {heard}"

    def seconds_per_window(self) -> float:
        trainings = 1 + rehearsing.PARTS if self.rehearses else 1
        return trainings * _SECONDS_PER_WINDOW[self.head]

    def _paths(self) -> tuple[str, ...]:
        return ("backbone",)
