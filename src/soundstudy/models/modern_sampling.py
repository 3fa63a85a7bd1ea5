"""The modern recipe's batches: perturbed windows, with targets from the label and a teacher."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from soundstudy.audio.perturbations import mask, mixup, recolour
from soundstudy.models.family import Examples
from soundstudy.models.features import tables
from soundstudy.models.recipe import SpectrogramRecipe
from soundstudy.models.sampling import Batch, Positions, SpectrogramSampler, arrays_of, shuffled
from soundstudy.models.teacher import Teacher
from soundstudy.spec.model import ModelSettings

TEACHER_SHARE = 0.5  # of the target; the rest is the label
# Of a window. A clip's first window starts with it, and its last may reach past its end.
_OVERHANG = 0.25


class ModernSampler(SpectrogramSampler):
    def __init__(
        self, examples: Examples, model: ModelSettings, recipe: SpectrogramRecipe, class_count: int
    ) -> None:
        super().__init__(examples, model, class_count)
        self._examples, self._recipe = examples, recipe

    def batches(self, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        recipe, teacher = self._recipe, None
        if recipe.distil:
            embeddings = [arrays[0] for arrays in arrays_of(self._examples, "teacher")]
            teacher = Teacher(embeddings, self.labels, len(self._one_hot), rng)
        for clips in shuffled(len(self.labels), size, rng):
            windows, starts_s, lengths_s = self._draw(clips, rng)
            targets, embedded = self._one_hot[self.labels[clips]], []
            if teacher:
                probabilities, embedding = teacher(clips, starts_s, lengths_s)
                targets += TEACHER_SHARE * (probabilities - targets)
                embedded = [embedding]
            if recipe.quiet_db:
                below_db = (self._peaks[clips] - windows.max((1, 2))) * self._db_per_unit
                targets[below_db > recipe.quiet_db] = 1 / targets.shape[1]
            arrays = [self._perturbed(windows, rng), targets, *embedded]
            windows, *wanted = mixup(arrays, rng, recipe.mixup) if recipe.mixup else arrays
            yield Batch(self._finish(windows), *wanted)

    def _draw(
        self, clips: Positions, rng: np.random.Generator
    ) -> tuple[NDArray[np.float32], NDArray[np.float64], NDArray[np.float64]]:
        """Windows, and where each lies in the plain clip."""
        frames, count = self._frontend.frames, len(clips)
        variants = rng.integers(self._steps.shape[1], size=count)
        steps = self._steps[clips, variants]
        overhang = int(_OVERHANG * frames)
        lasts = self._last_starts(clips, variants) + np.where(steps > frames, overhang, 0)
        starts = np.maximum(0, rng.integers(-overhang, lasts, endpoint=True))
        speeds = 1 + self._recipe.stretch * rng.uniform(-1, 1, count)
        rows = np.rint(speeds[:, None] * np.arange(frames)).astype(np.intp)
        longer = self._cut(clips, variants, starts, int(rows.max()) + 1)
        step_s = self._frontend.frame_hop_samples / self._frontend.sample_rate_hz
        plain_step_s = step_s * self._steps[clips, 0] / steps
        windows = longer[np.arange(count)[:, None], rows]
        return windows, starts * plain_step_s, speeds * frames * plain_step_s

    def _perturbed(
        self, windows: NDArray[np.float32], rng: np.random.Generator
    ) -> NDArray[np.float32]:
        recipe = self._recipe
        if recipe.shift_semitones or recipe.gain_db or recipe.filter_db:
            windows = recolour(
                tables(self._frontend),
                windows,
                rng,
                shift_semitones=recipe.shift_semitones,
                gain_db=recipe.gain_db,
                filter_db=recipe.filter_db,
            )
        if recipe.time_mask or recipe.band_mask:
            mask(windows, rng, time_share=recipe.time_mask, band_share=recipe.band_mask)
        return windows

    @cached_property
    def _peaks(self) -> NDArray[np.float32]:
        return np.array([arrays[0].max() for arrays in self._arrays], np.float32)

    @cached_property
    def _db_per_unit(self) -> float:
        per_unit = 1.0 if self._frontend.log == "db" else 10 / np.log(10)
        return per_unit * (1 if self._frontend.spectrum == "power" else 2)
