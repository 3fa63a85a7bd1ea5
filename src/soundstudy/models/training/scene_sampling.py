"""Batches of windows that are cut from scenes, which are composed as training goes on."""

import math
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from soundstudy.inference.pipeline import keep_freed_memory
from soundstudy.models.family import Examples, Family
from soundstudy.models.pretrained.teacher import Panel
from soundstudy.models.recipe import SpectrogramRecipe
from soundstudy.models.training.composing import (
    SCENES_AT_ONCE,
    ClassComposer,
    Composed,
    Composer,
    Material,
)
from soundstudy.models.training.event_composing import EventComposer
from soundstudy.models.training.hearing import Floats, Hearing, scene_samples
from soundstudy.models.training.sampling import Batch, Positions, SpectrogramSampler

COMPOSERS = {"classes": ClassComposer, "events": EventComposer}  # by an objective's `scenes`
HELD_BYTES = 256 * 2**20
_MADE_FIRST = 0.15  # the share of the scenes that is made before the first step
_ALL_MADE_BY = 0.7  # the share of the steps by which the rest are made
_SCENES_PER_DRAW = 20  # of a room, a noise and a microphone
_BATCHES_AHEAD = 16


class SceneSampler(SpectrogramSampler):
    """Validation and calibration get a device's windows, and training gets new sounds."""

    def __init__(
        self,
        examples: Examples,
        model: Family,
        recipe: SpectrogramRecipe,
        source_rate_hz: int,
        panel: Panel | None,
    ) -> None:
        super().__init__(examples, model)
        self._examples, self._objective, self._scene_recipe = examples, model.objective, recipe
        self._source_rate_hz, self._panel = source_rate_hz, panel
        self._scores: Floats | None = None  # of the latest batch

    def batches(self, size: int, steps: int, rng: np.random.Generator) -> Iterator[Batch]:
        """One thread makes them all in order, so an idle core saves time and changes nothing."""
        made = self._batches(size, steps, rng)

        def make(scores: Floats | None) -> Batch | None:
            with suppress(StopIteration):
                return made.send(scores)
            return None

        with ThreadPoolExecutor(1) as maker:
            waiting = deque(maker.submit(make, None) for _ in range(_BATCHES_AHEAD))
            while batch := waiting.popleft().result():
                self._scores = None
                yield batch
                waiting.append(maker.submit(make, self._scores))

    def review(self, scores: Floats) -> None:
        self._scores = scores

    def _batches(
        self, size: int, steps: int, rng: np.random.Generator
    ) -> Generator[Batch, Floats | None, None]:
        """A scene costs more than a step on it, so many are kept and drawn from again.

        It is sent the scores of the batch that it made `_BATCHES_AHEAD` earlier.
        """
        keep_freed_memory()
        groups = math.ceil(max(size, size * steps / self._scene_recipe.reuse) / SCENES_AT_ONCE)
        draws = math.ceil(groups * SCENES_AT_ONCE / _SCENES_PER_DRAW)
        composer = self._composer(rng)
        noises = composer.noises(draws // 2)
        hearing = Hearing(self._frontend, self._scene_recipe, composer.scenes, rng, draws, noises)
        scenes = composer.compose(hearing)
        room = min(groups, math.ceil(HELD_BYTES / sum(part.nbytes for part in scenes)))
        held = Composed._make(
            np.empty((room * SCENES_AT_ONCE, *a.shape[1:]), a.dtype) for a in scenes
        )
        made = 0
        fewest_groups = size / SCENES_AT_ONCE if room > 1 else 0
        unscored: deque[tuple[Positions, Positions, Floats, Floats]] = deque(maxlen=_BATCHES_AHEAD)
        for step in range(steps):
            share = _MADE_FIRST + (1 - _MADE_FIRST) * min(1, step / steps / _ALL_MADE_BY)
            while made < min(groups, max(share * groups, fewest_groups)):
                if made:
                    scenes = composer.compose(hearing)
                held.put(made % room * SCENES_AT_ONCE, scenes)
                made += 1
            drawn = composer.draw(min(made, room) * SCENES_AT_ONCE, size)
            inputs, audible = hearing.windows(held.records, drawn, held.levels_dbfs[drawn])
            audible = audible[:, None]
            targets = composer.faded(held.targets[drawn], audible)
            unscored.append((drawn, held.origins[drawn], targets, audible))
            scores = yield Batch(inputs, targets, held.components[drawn] * audible)
            if scores is not None:
                drawn, origins, targets, audible = unscored[0]
                composer.review(drawn, origins, audible * (scores - targets))

    def _composer(self, rng: np.random.Generator) -> Composer:
        frontend, model = self._frontend, self._model
        most_samples = None
        if model.max_windows:
            most_samples = frontend.window_samples + (model.max_windows - 1) * model.hop_samples
        material = Material(
            examples=self._examples,
            negatives=self.negatives,
            class_count=self.targets.shape[1],
            objective=self._objective,
            recipe=self._scene_recipe,
            rate_hz=frontend.sample_rate_hz,
            source_rate_hz=self._source_rate_hz,
            scene_samples=scene_samples(frontend, self._scene_recipe),
            most_samples=most_samples,
            panel=self._panel,
        )
        return COMPOSERS[self._objective.scenes](material, rng)
