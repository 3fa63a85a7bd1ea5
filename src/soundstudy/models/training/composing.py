"""Composes scenes, which are new sounds made from the training clips, and gives them targets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from soundstudy.audio.augmentation import FILTER_POINTS, Scenes
from soundstudy.audio.invented import Inventor
from soundstudy.inference.frontend import FULL_SCALE
from soundstudy.inference.windows import level_dbfs
from soundstudy.models.family import Examples
from soundstudy.models.pretrained.teacher import Opinion, Panel, Teacher
from soundstudy.models.recipe import SpectrogramRecipe
from soundstudy.models.training.hearing import Floats, Hearing
from soundstudy.models.training.sampling import Positions, arrays_of, shuffled
from soundstudy.tasks.objectives import Objective

Spectra = NDArray[np.complex64]
Levels = NDArray[np.float64]

# They share one speed, so that their transforms fill SIMD lanes, and they fit the CPU's cache.
SCENES_AT_ONCE = 8
NEGATIVE_SHARE = 0.25  # of a classifier's scenes, where the user gives negatives
# Of a scene. A clip's first window starts with it, and its last may reach past its end.
_OVERHANG = 0.25
_MAX_LEVELLING_DB = 40
TRIES = 3  # at finding a loud part of a clip
LOUD_DB = 15  # a loud part's peak is within this of the clip's own
_INVENTED_DBFS = -25.0
# The teacher's ranking of the classes still says something of a strange sound.
_STRANGE_CERTAINTY = 0.15


class Composed(NamedTuple):
    """Each array has one entry for each scene."""

    records: NDArray[Any]
    levels_dbfs: Floats
    targets: Floats
    components: Floats  # the teacher's; without one, of no width
    origins: Positions  # the negative that it was made from, or -1

    def put(self, start: int, scenes: Iterable[NDArray[Any]]) -> None:
        stores: Iterable[NDArray[Any]] = self
        for store, new in zip(stores, scenes, strict=True):
            store[start : start + len(new)] = new


@dataclass(frozen=True)
class Material:
    """This is all that scenes are made from, and for."""

    examples: Examples
    negatives: Examples | None
    class_count: int
    objective: Objective
    recipe: SpectrogramRecipe
    rate_hz: int  # the model's
    source_rate_hz: int  # the waveforms'
    scene_samples: int  # at the model's rate
    most_samples: int | None  # of a clip that the model hears, likewise
    panel: Panel | None  # of the teacher


class Sounds:
    """These recordings are at the rate that scenes are made from, with what is known of each."""

    def __init__(self, pcm: Sequence[NDArray[np.int16]], rate_hz: int) -> None:
        self.pcm = pcm
        self.lengths = np.array([len(pcm) for pcm in self.pcm])
        self.peaks_db = np.array([peak_db(pcm) for pcm in self.pcm])
        seconds = (sliding_window_view(pcm, min(rate_hz, len(pcm))) for pcm in self.pcm)
        self.loudest_dbfs = np.array([level_dbfs(each[:: rate_hz // 4]).max() for each in seconds])


class Composer(ABC):
    """A composer is the source of scenes and targets for one task, whatever the family."""

    def __init__(self, material: Material, rng: np.random.Generator) -> None:
        self._material = material
        self._recipe = material.recipe
        self._rng = rng
        self._rate_hz = material.rate_hz
        panel = material.panel
        rates_hz = {self._rate_hz, panel.sample_rate_hz} if panel else {self._rate_hz}
        self._source_rate_hz = material.source_rate_hz
        self._negatives = Sounds(self._negative_pcm(), self._source_rate_hz)
        self._seconds = material.scene_samples / self._rate_hz
        self._teacher = None
        if panel:
            examples = material.examples
            embeddings = [arrays[0] for arrays in arrays_of(examples, "teacher")]
            known = examples.labels, examples.targets
            self._teacher = Teacher(panel, embeddings, *known, material.objective, rng)
        self.scenes = Scenes(self._seconds, self._source_rate_hz, rates_hz)
        self._inventor = Inventor(self.scenes.samples, self.scenes.rate_hz, rng)

    @abstractmethod
    def compose(self, hearing: Hearing) -> Composed:
        """Returns the next `SCENES_AT_ONCE` scenes."""

    @abstractmethod
    def faded(self, targets: Floats, audible: Floats) -> Floats:
        """Returns the targets of scenes that are only so audible, from 0 to 1."""

    def draw(self, count: int, size: int) -> Positions:
        """Returns the scenes of the next batch, among the first `count` that are held."""
        return self._rng.integers(count, size=size)

    def review(self, drawn: Positions, origins: Positions, errors: Floats) -> None:  # noqa: B027
        """Is told by how much the network's scores for some scenes lay above their targets."""

    def noises(self, count: int) -> list[Floats]:
        """Returns parts of the negatives, for the noise of simulated environments."""
        if not self._negatives.pcm:
            return []
        groups = range(0, count, SCENES_AT_ONCE)
        spectra = [self._anywhere(self._negatives)[0] for _ in groups]
        return [sound for group in spectra for sound in self.scenes.play(group, self._rate_hz)]

    def _negative_pcm(self) -> list[NDArray[np.int16]]:
        return waveforms(self._material.negatives)

    def _strange(self) -> tuple[Spectra, Levels] | None:
        """Sometimes returns invented sounds, which only a teacher can label."""
        if not self._teacher or self._rng.random() >= self._recipe.invented:
            return None
        spectra = self._inventor.lifelike(SCENES_AT_ONCE)
        spectra *= FULL_SCALE * 10 ** (_INVENTED_DBFS / 20)
        return spectra, np.full(SCENES_AT_ONCE, _INVENTED_DBFS)

    def _opinion(self, spectra: Spectra) -> Opinion | None:
        if not (self._teacher and self._material.panel):
            return None
        rate_hz = self._material.panel.sample_rate_hz
        return self._teacher(
            self.scenes.play(spectra, rate_hz)[:, : round(self._seconds * rate_hz)]
        )

    def _anywhere(self, sounds: Sounds) -> tuple[Spectra, Levels]:
        """Returns scenes from recordings without labels, and the levels of those recordings."""
        chosen = self._rng.choice(len(sounds.pcm), SCENES_AT_ONCE, p=shares(sounds.lengths))
        return self._parts(sounds, chosen, np.zeros(len(chosen)))[0], sounds.loudest_dbfs[chosen]

    def _parts(self, sounds: Sounds, chosen: Positions, gains_db: Levels) -> tuple[Spectra, Floats]:
        """Returns the spectrum of a part of each sound, and 0 for a part too quiet for a label."""
        samples = self._source_samples()
        overhang, spare = int(_OVERHANG * samples), sounds.lengths[chosen] - samples
        last = np.where(spare > 0, spare + overhang, 0)
        starts = self._rng.integers(-overhang, last, (TRIES, len(chosen)), endpoint=True).clip(0)
        parts = []
        for clip, places in zip(chosen, starts.T, strict=True):
            # A short event would otherwise be outnumbered by the silence around it.
            tried = [sounds.pcm[clip][start : start + samples] for start in places]
            wanted_db = sounds.peaks_db[clip] - LOUD_DB
            parts.append(next((part for part in tried if peak_db(part) > wanted_db), tried[0]))
        below_db = sounds.peaks_db[chosen] - [peak_db(part) for part in parts]
        labelled = (below_db <= (self._recipe.quiet_db or np.inf)).astype(np.float32)[:, None]
        return self._filtered(parts, samples, gains_db), labelled

    def _source_samples(self) -> int:
        """Draws a speed, and returns how much of a recording a scene then takes."""
        most = self._recipe.shift_semitones
        return self.scenes.source_samples(2 ** (self._rng.uniform(-most, most) / 12))

    def _filtered(self, parts: list[NDArray[np.int16]], samples: int, gains_db: Levels) -> Spectra:
        most_db = self._recipe.filter_db
        curves_db = self._rng.uniform(-most_db, most_db, (len(parts), FILTER_POINTS))
        return self.scenes.spectra(parts, samples, gains_db[:, None] + curves_db)


class ClassComposer(Composer):
    """Gives a classifier one clip, or a blend of two, and even targets for any other sound."""

    def __init__(self, material: Material, rng: np.random.Generator) -> None:
        super().__init__(material, rng)
        examples = material.examples
        self._one_hot = examples.targets
        heard = None
        if material.most_samples:
            heard = material.most_samples * self._source_rate_hz // self._rate_hz
        self._clips = Sounds([pcm[:heard] for pcm in waveforms(examples)], self._source_rate_hz)
        self._drawable = self._recipe.drawable(examples.labels)
        self._next_clips = shuffled(self._drawable, SCENES_AT_ONCE, rng)

    def compose(self, hearing: Hearing) -> Composed:
        class_count = self._material.class_count
        strange = None
        targets = np.full((SCENES_AT_ONCE, class_count), 1 / class_count, np.float32)
        audible = np.zeros((SCENES_AT_ONCE, 1), np.float32)
        if self._negatives.pcm and self._rng.random() < NEGATIVE_SHARE:
            spectra, levels_dbfs = self._anywhere(self._negatives)
        elif strange := self._strange():
            spectra, levels_dbfs = strange
        else:
            spectra, levels_dbfs, targets, audible = self._mixtures(next(self._next_clips))
        components = np.zeros((SCENES_AT_ONCE, 0), np.float32)
        if opinion := self._opinion(spectra):
            probabilities, components, familiarity = opinion
            if strange:
                targets = _towards_even(probabilities, np.maximum(familiarity, _STRANGE_CERTAINTY))
            else:
                targets = targets + self._recipe.teacher_share * audible * (probabilities - targets)
        levels, origins = levels_dbfs.astype(np.float32), np.full(SCENES_AT_ONCE, -1)
        return Composed(hearing.record(spectra), levels, targets, components, origins)

    def faded(self, targets: Floats, audible: Floats) -> Floats:
        return _towards_even(targets, audible)

    def _mixtures(self, clips: Positions) -> tuple[Spectra, Levels, Floats, Floats]:
        """Returns spectra, the levels of their clips, targets, and the share that has a label."""
        recipe, rng, sounds = self._recipe, self._rng, self._clips
        gains_db = rng.uniform(-recipe.gain_db, recipe.gain_db, len(clips))
        spectra, labelled = self._parts(sounds, clips, gains_db)
        targets = _towards_even(self._one_hot[clips], labelled)
        if recipe.mixup:
            drawn = rng.beta(recipe.mixup, recipe.mixup, (len(clips), 1))
            blend = np.minimum(drawn, 1 - drawn).astype(np.float32)
            others = rng.choice(self._drawable, len(clips))
            # The blend is of the two clips' own peaks, or the louder recording would always win.
            more_db = np.minimum(
                sounds.peaks_db[clips] - sounds.peaks_db[others], _MAX_LEVELLING_DB
            )
            added, also_labelled = self._parts(sounds, others, gains_db + more_db)
            spectra += blend * (added - spectra)
            targets += blend * (_towards_even(self._one_hot[others], also_labelled) - targets)
            labelled = np.maximum(labelled, also_labelled)
        return spectra, sounds.loudest_dbfs[clips] + gains_db, targets, labelled


def waveforms(examples: Examples | None) -> list[NDArray[np.int16]]:
    return [arrays[0][:, 0] for arrays in arrays_of(examples, "waveform")] if examples else []


def _towards_even(targets: Floats, certainty: Floats) -> Floats:
    """With no certainty all classes get the same share, which a threshold reads as unknown."""
    return certainty * targets + (1 - certainty) / targets.shape[1]


def shares(counts: NDArray[Any]) -> NDArray[np.float64]:
    return counts / counts.sum()


def peak_db(pcm: NDArray[Any]) -> float:
    return 20 * math.log10(max(int(pcm.max(initial=1)), -int(pcm.min(initial=0))))
