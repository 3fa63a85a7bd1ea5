"""A detector's scenes: events that begin anywhere, mixed into negatives and into each other.

The negatives that the network takes for an event come up again, in the same scene and in new ones.
"""

import numpy as np
from numpy.typing import NDArray

from soundstudy.models.recipe import Recipe
from soundstudy.models.training.composing import (
    LOUD_DB,
    SCENES_AT_ONCE,
    TRIES,
    Composed,
    Composer,
    Levels,
    Material,
    Sounds,
    Spectra,
    peak_db,
    shares,
    waveforms,
)
from soundstudy.models.training.hearing import Floats, Hearing
from soundstudy.models.training.sampling import Positions, shuffled

EVENT_SHARE = 0.4  # of the scenes that are made from the dataset
BED_SHARE = 0.5  # of those scenes, which get a negative as their background
BED_DB = 4, 26  # how far below the first sound it lies
OVERLAP_SHARE = 0.1  # of those scenes, which get a second event
OVERLAP_DB = -6, 6
_LEAD = 0.6  # the largest share of a scene that lies before its clip begins
_LEAST = 0.3  # the smallest share of a scene that its clip fills
_EDGE = 0.12  # a window may leave this much of its scene out, at either end
MISTAKEN_SCENE_SHARE = 0.12  # of a batch
MISTAKEN_CLIP_SHARE = 0.5  # of the negatives in new scenes
# An int8 score ends at 255/256. A network that is taught certainty puts its mistakes there too,
# where no threshold can part them from events. A teacher's targets are soft already.
_SUREST = 0.9
_MEMORY = 0.9  # what is left of a negative's mistake each time that it is heard without one


class EventComposer(Composer):
    """Its examples hold the negatives too, and have a target for each class."""

    def __init__(self, material: Material, rng: np.random.Generator) -> None:
        examples = material.examples
        self._targets, self._is_event = examples.targets, examples.labels < material.class_count
        super().__init__(material, rng)
        self._clips = Sounds(waveforms(examples), self._source_rate_hz)
        events = np.flatnonzero(self._is_event)
        balance = Recipe(balance=bool(self._recipe.balance))
        self._next_event = shuffled(events[balance.drawable(examples.labels[events])], 1, rng)
        self._lengths = self._clips.lengths * ~self._is_event
        self._clip_errors = np.zeros(len(self._lengths))
        self._scene_errors = np.zeros(0)

    def _negative_pcm(self) -> list[NDArray[np.int16]]:
        """These serve as noise, under any target, so they must be known to hold no class."""
        pairs = zip(waveforms(self._material.examples), self._targets, strict=True)
        return [pcm for pcm, targets in pairs if (targets == 0).all()]

    def compose(self, hearing: Hearing) -> Composed:
        origins = np.full(SCENES_AT_ONCE, -1)
        if strange := self._strange():
            spectra, levels_dbfs = strange
            targets = np.full((SCENES_AT_ONCE, self._material.class_count), np.nan, np.float32)
        else:
            spectra, levels_dbfs, targets, origins = self._mixtures()
        components = np.zeros((SCENES_AT_ONCE, 0), np.float32)
        if opinion := self._opinion(spectra):
            taught, components, familiarity = opinion
            taught = taught * familiarity if strange else taught
            blended = targets + self._recipe.teacher_share * (taught - targets)
            targets = np.where(np.isnan(targets), taught, blended)
        else:
            targets *= _SUREST
        levels = levels_dbfs.astype(np.float32)
        return Composed(hearing.record(spectra), levels, targets, components, origins)

    def faded(self, targets: Floats, audible: Floats) -> Floats:
        return targets * audible

    def draw(self, count: int, size: int) -> Positions:
        self._scene_errors = np.pad(self._scene_errors, (0, count - len(self._scene_errors)))
        drawn = super().draw(count, size)
        if self._scene_errors.any():
            again = round(MISTAKEN_SCENE_SHARE * size)
            drawn[:again] = self._rng.choice(count, again, p=shares(self._scene_errors))
        return drawn

    def review(self, drawn: Positions, origins: Positions, errors: Floats) -> None:
        worst = np.square(np.nan_to_num(errors).max(1).clip(0)) * (origins >= 0)
        self._scene_errors[drawn] = worst
        self._clip_errors[origins[origins >= 0]] *= _MEMORY
        np.maximum.at(self._clip_errors, origins, worst)

    def _mixtures(self) -> tuple[Spectra, Levels, Floats, Positions]:
        rng, levels_dbfs = self._rng, self._clips.loudest_dbfs
        firsts = self._clips_drawn(rng.random(SCENES_AT_ONCE) < EVENT_SHARE)
        gains_db = rng.uniform(-self._recipe.gain_db, self._recipe.gain_db, SCENES_AT_ONCE)
        spectra, targets = self._placed(firsts, gains_db, _LEAD)
        kinds = rng.random(SCENES_AT_ONCE)
        overlaps = kinds < OVERLAP_SHARE
        seconds = self._clips_drawn(overlaps)
        mixed = overlaps | ((kinds > 1 - BED_SHARE) & ~self._is_event[seconds])
        below_db = rng.uniform(*np.where(overlaps[:, None], OVERLAP_DB, BED_DB).T)
        levelling_db = (levels_dbfs[firsts] - levels_dbfs[seconds]).clip(max=40)
        if mixed.any():
            more_db = (gains_db + levelling_db - below_db)[mixed]
            added, also = self._placed(seconds[mixed], more_db, 0)
            spectra[mixed] += added
            both = np.stack([targets[mixed], also])
            targets[mixed] = np.where((both == 1).any(0), 1, both.max(0))
        origins = np.where(self._is_event[firsts] | overlaps, -1, firsts)
        return spectra, levels_dbfs[firsts] + gains_db, targets, origins

    def _clips_drawn(self, wants_event: NDArray[np.bool_]) -> Positions:
        """Returns an event or a negative for each scene, or only events if there is no negative."""
        clips = np.zeros(len(wants_event), np.int64)
        if self._lengths.any():
            odds = shares(self._lengths)
            if self._clip_errors.any():
                odds += MISTAKEN_CLIP_SHARE * (shares(self._clip_errors) - odds)
            clips = self._rng.choice(len(odds), len(clips), p=odds)
        for at in np.flatnonzero(wants_event | ~self._lengths.any()):
            (clips[at],) = next(self._next_event)
        return clips

    def _placed(self, chosen: Positions, gains_db: Levels, lead: float) -> tuple[Spectra, Floats]:
        """Returns a part of each clip, and its targets. A faint part of an event has none."""
        samples, sounds = self._source_samples(), self._clips
        edge = int(_EDGE * samples)
        targets = self._targets[chosen]
        parts = []
        for clip, wanted in zip(chosen, targets, strict=True):
            pcm = sounds.pcm[clip]
            if lead:
                first, filled = -int(lead * samples), int(_LEAST * samples)
            else:
                first, filled = -edge if self._is_event[clip] else 0, samples
            last = max(len(pcm) - filled, first)
            for start in self._rng.integers(first, last, TRIES, endpoint=True).tolist():
                part = np.pad(pcm[max(start, 0) : start + samples], (max(-start, 0), 0))
                if peak_db(part[edge : samples - edge]) > sounds.peaks_db[clip] - LOUD_DB:
                    break
            else:
                wanted[wanted == 1] = np.nan
            from_s, to_s = np.divide([start, start + samples], self._source_rate_hz)
            stretches = self._material.examples.partly[clip]
            heard = {at for at, start_s, end_s in stretches if start_s < to_s and end_s > from_s}
            wanted[[at for at, *_ in stretches if at not in heard]] = 0
            parts.append(part)
        return self._filtered(parts, samples, gains_db), targets
