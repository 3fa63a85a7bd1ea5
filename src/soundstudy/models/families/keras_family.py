"""The stages of every family that trains a Keras network, and of those that hear a spectrogram."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator

from soundstudy.hashing import code_digest, digest
from soundstudy.models.family import (
    Advance,
    Examples,
    Extractor,
    Family,
    History,
    TrainingData,
    make_bundle,
)
from soundstudy.models.features import LogMel, LogMelVariants, Waveform, per_frame
from soundstudy.models.pretrained.teacher import Panel
from soundstudy.models.pretrained.yamnet import backbone_of
from soundstudy.models.recipe import HeadRecipe, Recipe, SpectrogramRecipe
from soundstudy.models.training.places import Places
from soundstudy.models.training.sampling import Sampler, SpectrogramSampler, shuffled
from soundstudy.records.bundle import Bundle, Stage
from soundstudy.records.frontend import FrontendSettings
from soundstudy.text import listed

WEIGHTS_FILE = "weights.npz"
CALIBRATION_WINDOWS = 400
FAIR_AGREEMENT = 0.85  # of int8 with float32, on the windows that float32 is sure of
START_UP_S = 4.0


class KerasFamily(Family):
    """A family that gives a network and its batches, and leaves training and conversion to this."""

    training: HeadRecipe = HeadRecipe()

    # Whether each layer feeds only the next, and is one that `FastChain` has been tested with.
    is_plain_chain: ClassVar[bool] = False
    tasks = ("classification", "detection")

    @abstractmethod
    def network(self, class_count: int) -> Any:
        """A new Keras model that gives class probabilities."""

    @abstractmethod
    def sampler(self, examples: Examples) -> Sampler: ...

    @abstractmethod
    def seconds_per_window(self) -> float:
        """Returns the rough time that training spends on a window, on one recent core."""

    @property
    def places(self) -> Places:
        return Places(self.training.rooms, self.training.microphones)

    @property
    def uses_negatives(self) -> bool:
        return self.training.perturbs

    def learnt_responses(self) -> set[str]:
        return {each for digests in self.places.response_digests() for each in digests}

    def input_digests(self) -> list[str]:
        """Returns digests of the files, such as weights, that training reads."""
        if not self.training.perturbs:
            return []
        return [self.places.identity()]

    def initialise(self, network: Any, sampler: Sampler) -> None:
        """Sets the weights that training starts from, where they are not to be random."""

    @property
    def recipe(self) -> Recipe:
        """The recipe that training follows, where it differs from `training` as written."""
        return self.training

    def forward(self, network: Any) -> Callable[..., Any]:
        """Returns what training calls to run the network."""
        from soundstudy.models.training.fast_layers import FastChain

        return FastChain(network, self.training.mixed_precision) if self.is_plain_chain else network

    def stages(self, tflite: bytes) -> tuple[Stage, ...]:
        return (Stage("model", tflite),)

    def notes(self) -> tuple[str, ...]:
        return ()

    def credits(self) -> tuple[str, ...]:
        return ()

    def training_identity(self) -> str:
        # Users' files count by their content, in `input_digests`, so that a study can move.
        unread = "name", "description", "published", "check_band", *self._paths()
        left_out: Any = dict.fromkeys(unread, True)
        left_out["training"] = {"qat_share", "teacher", "rooms", "microphones"}
        settings = self.model_dump(mode="json", exclude=left_out)
        settings["hop_frames"] = self.hop_samples // self.frontend.frame_hop_samples
        return digest(settings, self.input_digests(), code_digest(type(self).__module__, __name__))

    def conversion_identity(self, precision: str) -> str:
        qat_share = self.training.qat_share if precision == "int8-qat" else None
        return digest(self.training_identity(), precision, qat_share)

    def train(self, data: TrainingData, seed: int, folder: Path, advance: Advance) -> History:
        network, history = self.fitted(data, seed, advance)
        save_weights(network, folder)
        return history

    def fitted(self, data: TrainingData, seed: int, advance: Advance) -> tuple[Any, History]:
        """Returns a new network that has learnt the training clips."""
        from soundstudy.models.training.fit import Learner, fit

        network = self._seeded_network(len(data.class_names), seed)
        train, validation = self._training_sampler(data), self.sampler(data.validation)
        self.initialise(network, train)
        learner = Learner(network, self.forward(network), self.objective)
        return network, fit(learner, train, validation, self.recipe, seed, advance)

    def convert(
        self,
        data: TrainingData,
        seed: int,
        trained_folder: Path | None,
        precision: str,
        advance: Advance,
    ) -> Bundle:
        from soundstudy.models.conversion import to_tflite
        from soundstudy.models.quantisation.calibration import to_int8

        if trained_folder is None:
            raise ValueError(f"{self.name} must be trained before it is converted")
        network = self._seeded_network(len(data.class_names), seed)
        with np.load(trained_folder / WEIGHTS_FILE) as weights:
            network.set_weights(list(weights.values()))
        notes: tuple[str, ...] = ()
        if precision == "float32":
            tflite = to_tflite(network)
        else:
            sampler = self._training_sampler(data)
            # A detector's few events must not be lost among its negatives.
            balance = Recipe(balance=not self.objective.whole_clip_labels)
            drawable = balance.drawable(sampler.labels, sampler.clip_of_window)
            count = min(len(sampler), CALIBRATION_WINDOWS)
            windows = next(shuffled(drawable, count, np.random.default_rng(seed)))
            tflite, agreement = to_int8(network, sampler.inputs(windows), self.objective)
            if agreement < FAIR_AGREEMENT and precision == "int8":
                notes = (
                    f"int8 answers {1 - agreement:.0%} of training windows otherwise than float32. "
                    "Try int8-qat, or a front end that normalises.",
                )
            if precision == "int8-qat":
                from soundstudy.models.quantisation.qat import fine_tune

                tflite = fine_tune(
                    tflite, network, self.objective, sampler, self.recipe, seed, advance
                )
        advance(1.0)
        return self._bundle(tflite, precision, data.class_names, *notes)

    def untrained(self, class_count: int, precision: str) -> Bundle:
        from soundstudy.models.conversion import randomise_offsets, to_tflite

        network = self._seeded_network(class_count, 0)
        rng = np.random.default_rng(0)
        randomise_offsets(network, rng)
        noise: NDArray[np.float32] = rng.standard_normal((8, *network.input_shape[1:]), np.float32)
        tflite = to_tflite(network, None if precision == "float32" else noise)
        return self._bundle(tflite, precision, [f"class {n}" for n in range(class_count)])

    def rough_seconds(self, clip_count: int, audio_s: float) -> float:
        return START_UP_S + self.rough_windows(clip_count, audio_s) * self.seconds_per_window()

    def rough_windows(self, clip_count: int, audio_s: float) -> float:
        held = max(clip_count, audio_s * self.frontend.sample_rate_hz / self.hop_samples)
        if self.max_windows:
            held = min(held, clip_count * self.max_windows)
        return self.recipe.epochs * (self.recipe.windows_per_epoch or held)

    def _paths(self) -> tuple[str, ...]:
        """The fields that name files."""
        return ()

    def _training_sampler(self, data: TrainingData) -> Sampler:
        sampler = self.sampler(data.train)
        sampler.recipe, sampler.negatives = self.recipe, data.negatives
        return sampler

    def _seeded_network(self, class_count: int, seed: int) -> Any:
        from soundstudy.models.backend import start_afresh

        start_afresh(seed)
        return self.network(class_count)

    def _bundle(
        self, tflite: bytes, precision: str, class_names: Sequence[str], *notes: str
    ) -> Bundle:
        notes = (*self.notes(), *notes)
        return make_bundle(self, precision, self.stages(tflite), class_names, notes, self.credits())


def save_weights(network: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / WEIGHTS_FILE, *network.get_weights())


class SpectrogramFamily(KerasFamily):
    training: SpectrogramRecipe = SpectrogramRecipe()

    @field_validator("frontend")
    @classmethod
    def _can_be_trained_on(cls, frontend: FrontendSettings) -> FrontendSettings:
        if frontend.is_waveform or frontend.peak_dbfs is not None:
            raise ValueError(
                "`samples` and `peak_dbfs` are for finished models and backbones. A model that is "
                "trained here hears a spectrogram, which `normalise: max` frees of the level"
            )
        return frontend

    @property
    def panel(self) -> Panel | None:
        """The backbones that the recipe distils from, if it does."""
        backbones = tuple(map(backbone_of, self.training.teachers))
        window_s = self.frontend.window_samples / self.frontend.sample_rate_hz
        return Panel(backbones, window_s) if backbones else None

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return (*self.frontend.shape, 1)

    @property
    def has_soft_targets(self) -> bool:
        return self.training.distil and self.training.teacher_share > 0

    def input_digests(self) -> list[str]:
        teacher = [self.panel.identity()] if self.panel else []
        return [*teacher, *super().input_digests()]

    def method(self, trained_folders: Sequence[Path] = ()) -> str:
        recipe = self.recipe
        aids = []
        if self.training.augment:
            aids.append("pitch shifts and time stretches")
        elif self.training.perturbs:
            aids.append("changed and mixed copies of the clips")
        if self.training.environments:
            aids.append(f"{self.training.environments:.0%} of windows in {self.places.words}")
        if panel := self.panel:
            aids.append(" and ".join(each.name for each in panel.backbones) + " as teacher")
        aided = f", with {listed(aids)}" if aids else ", without augmentation"
        return f"was {self._trained_from} for {recipe.epochs} epochs{aided}"

    @property
    def _trained_from(self) -> str:
        return "trained from scratch"

    def prepare_training(self, class_names: tuple[str, ...]) -> None:
        for teacher in self.training.teachers:
            backbone_of(teacher).stage()

    def validation_extractors(self) -> dict[str, Extractor]:
        return {"log_mel": LogMel(per_frame(self.frontend))}

    def extractors(self) -> dict[str, Extractor]:
        extractors = self.validation_extractors()
        if self.training.perturbs:
            extractors["waveform"] = self._waveform()
        elif self.training.augment:
            extractors["variants"] = LogMelVariants(per_frame(self.frontend))
        if panel := self.panel:
            extractors["teacher"] = panel
        return extractors

    def _waveform(self) -> Waveform:
        teacher_hz = self.panel.sample_rate_hz if self.panel else 0
        return Waveform.above(max(self.frontend.sample_rate_hz, teacher_hz))

    def sampler(self, examples: Examples) -> Sampler:
        if self.training.perturbs:
            from soundstudy.models.training.scene_sampling import SceneSampler  # imports SciPy

            recipe = self.training.without_variants()
            return SceneSampler(examples, self, recipe, self._waveform().sample_rate_hz, self.panel)
        return SpectrogramSampler(examples, self)

    def rough_seconds(self, clip_count: int, audio_s: float) -> float:
        seconds = super().rough_seconds(clip_count, audio_s)
        if self.training.perturbs:
            scenes = self.rough_windows(clip_count, audio_s) / self.training.reuse
            seconds += scenes * (3e-3 if self.training.distil else 1e-3)
        return seconds
