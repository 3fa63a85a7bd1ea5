"""How a network hears its training scenes: in a room, over noise, through a quiet microphone.

A room changes a waveform's fine structure, so each scene is played in its room once. Noise,
microphone and level act on mel bands nearly as they do on the waveform, and at a hundredth of the
cost, so every window that is cut from a scene gets new ones.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from soundstudy.audio.augmentation import Scenes, mask, stretched_rows
from soundstudy.audio.environments import (
    SELF_NOISE_RATE_HZ,
    Chosen,
    Decibels,
    DrawNoise,
    DrawResponse,
)
from soundstudy.audio.invented import Inventor
from soundstudy.inference.frontend import FULL_SCALE, logarithm, mel_energy, normalise
from soundstudy.models.features import tables
from soundstudy.models.recipe import SpectrogramRecipe
from soundstudy.models.training.places import Places
from soundstudy.records.frontend import FrontendSettings

Floats = NDArray[np.float32]
Positions = NDArray[np.int64]

SPARE_SHARE = 0.125  # of a window's frames: each use of a scene starts somewhere else in it
EVENTFUL_SHARE = 0.35  # of the noises, which hold another invented sound
RIPPLE_DB = 2.5  # the most, as a deviation, that a place changes each band by
_HISSES = 32
# A sound counts as heard in full once this share of a window's cells stands clear of the noise.
_AUDIBLE_SHARE = 0.006


def scene_samples(frontend: FrontendSettings, recipe: SpectrogramRecipe) -> int:
    """Returns a scene's length, which is a little more than a window's."""
    spare = math.ceil(max(SPARE_SHARE, recipe.stretch) * frontend.frames)
    return frontend.window_samples + spare * frontend.frame_hop_samples


class Hearing:
    """Records scenes in mel bands, and later cuts a network's inputs from those records."""

    def __init__(
        self,
        frontend: FrontendSettings,
        recipe: SpectrogramRecipe,
        scenes: Scenes,
        rng: np.random.Generator,
        draw_count: int,
        own_noises: Sequence[Floats] = (),
    ) -> None:
        """All windows share `draw_count` draws of each step, and the user's `own_noises`."""
        self._frontend = frontend
        self._recipe = recipe
        self._scenes = scenes
        self.rng = rng
        places = Places(recipe.rooms, recipe.microphones, reuses_draws=False)
        self._environment = environment = places.everywhere()
        self._samples = scene_samples(frontend, recipe)
        if not recipe.environments:
            return
        assert environment.room and environment.noise and environment.microphone
        rooms = (environment.room(rng, scenes.rate_hz) for _ in range(draw_count))
        self._rooms = np.array([fft.rfft(room, scenes.samples) for room in rooms])
        noises = self._draw_noises(environment.noise, draw_count)
        noises += [noise for noise in own_noises if noise.std() > 1]
        self.noises = np.array([self._power(FULL_SCALE / n.std() * n) for n in noises])
        hiss_scale = FULL_SCALE * math.sqrt(frontend.sample_rate_hz / SELF_NOISE_RATE_HZ)
        self.hisses = self._power(hiss_scale * rng.standard_normal((_HISSES, self._samples)))
        self.microphones = self._draw_microphones(environment.microphone, draw_count)

    def record(self, spectra: NDArray[np.complex64]) -> NDArray[np.float16]:
        """Returns (scenes, takes, frames, bands). The first take is dry, and the last in a room."""
        takes = spectra[:, None]
        if self._recipe.environments:
            wet = takes * self._rooms[self.rng.integers(len(self._rooms), size=(len(takes), 1))]
            takes = np.concatenate([takes, wet * (_norms(takes) / _norms(wet))], 1)
        sounds = self._scenes.play(takes, self._frontend.sample_rate_hz)
        # Half precision holds the fourth root of any power that 16-bit sound can have.
        return np.sqrt(np.sqrt([self._power(scene) for scene in sounds])).astype(np.float16)

    def windows(
        self, records: NDArray[np.float16], drawn: Positions, levels_dbfs: Floats
    ) -> tuple[Floats, Floats]:
        """Returns an input for each drawn scene, and how audible the scene is in it, from 0 to 1.

        Noise and gain are set against `levels_dbfs`, the loudest second of each scene's clip.
        """
        rng, recipe, frontend = self.rng, self._recipe, self._frontend
        count = len(drawn)
        rows = stretched_rows(count, records.shape[2], frontend.frames, recipe.stretch, rng)
        power = np.empty((count, frontend.frames, frontend.bands), np.float32)
        audible = np.ones(count, np.float32)
        outside = rng.random(count) < recipe.environments
        power[~outside] = _cut(records, drawn[~outside], np.zeros(1, int), rows[~outside])
        if outside.any():
            bands = _Bands(self, records, drawn[outside], rows[outside], levels_dbfs[outside])
            self._environment.apply(bands, int(outside.sum()), rng)
            power[outside], audible[outside] = bands.heard(recipe.absent)
        windows = logarithm(frontend, power if frontend.spectrum == "power" else np.sqrt(power))
        if recipe.time_mask or recipe.band_mask:
            mask(windows, rng, time_share=recipe.time_mask, band_share=recipe.band_mask)
        return normalise(frontend, windows)[..., None], audible

    def _draw_noises(self, noise: DrawNoise, count: int) -> list[Floats]:
        rng, rate_hz, scenes = self.rng, self._frontend.sample_rate_hz, self._scenes
        noises = [np.concatenate(list(noise(rng, rate_hz, self._samples))) for _ in range(count)]
        noises = [each / each.std() for each in noises if each.std()]
        inventor = Inventor(scenes.samples, scenes.rate_hz, rng)
        events = scenes.play(inventor.lifelike(round(EVENTFUL_SHARE * count) + 1), rate_hz)
        for each, event in zip(noises, events, strict=False):
            each += rng.uniform(0.2, 1.5) * event[: self._samples]
        return [FULL_SCALE * each for each in noises]

    def _draw_microphones(self, microphone: DrawResponse, count: int) -> Floats:
        """Returns each one's gain in power, band by band."""
        rate_hz = self._frontend.sample_rate_hz
        bins_hz = fft.rfftfreq(self._frontend.fft_size, 1 / rate_hz)
        mel = tables(self._frontend).mel + 1e-12
        curves = []
        for _ in range(count):
            response = microphone(self.rng, rate_hz)
            powers = np.abs(fft.rfft(response / np.linalg.norm(response))) ** 2
            curves.append(np.interp(bins_hz, fft.rfftfreq(len(response), 1 / rate_hz), powers))
        return (np.array(curves) @ mel.T / mel.sum(1)).astype(np.float32)

    def _power(self, sounds: NDArray[np.floating]) -> Floats:
        energy = mel_energy(tables(self._frontend), sounds[..., : self._samples])
        return energy if self._frontend.spectrum == "power" else np.square(energy)


class _Bands:
    """This medium is a batch of windows in mel bands. Its draws were made beforehand.

    The steps only gather factors, so that the large arrays are touched once, at the end.
    """

    def __init__(
        self,
        hearing: Hearing,
        records: NDArray[np.float16],
        drawn: Positions,
        rows: Positions,
        levels_dbfs: Floats,
    ) -> None:
        self._hearing, self._rng = hearing, hearing.rng
        self._records, self._drawn, self._rows = records, drawn, rows
        self._levels_dbfs = levels_dbfs.astype(np.float64)
        self._takes = np.zeros(len(drawn), int)
        self._gains = np.ones((len(drawn), 1, records.shape[-1]), np.float32)
        self._noise_powers = self._hiss_powers = np.zeros((len(drawn), 1, 1), np.float32)

    def levels_dbfs(self) -> Decibels:
        return self._levels_dbfs

    def reverberate(self, room: DrawResponse, chosen: Chosen) -> None:
        self._takes[chosen] = -1

    def add_noise(self, noise: DrawNoise, chosen: Chosen, snrs_db: Decibels) -> None:
        self._noise_powers = _factors(self._levels_dbfs - snrs_db)
        self._noise_powers[~chosen] = 0

    def colour(self, microphone: DrawResponse, chosen: Chosen) -> None:
        curves = self._hearing.microphones
        self._gains[chosen] *= curves[self._rng.integers(len(curves), size=(chosen.sum(), 1))]

    def amplify(self, gains_db: Decibels) -> None:
        self._gains *= _factors(gains_db)

    def add_hiss(self, levels_dbfs: Decibels) -> None:
        self._hiss_powers = _factors(levels_dbfs)

    def heard(self, absent_share: float) -> tuple[Floats, Floats]:
        """Returns each window's power, and how audible its scene is. Some scenes are left out."""
        rng, count = self._rng, len(self._drawn)
        ripples_db = rng.normal(0, rng.uniform(0, RIPPLE_DB, (count, 1, 1)), self._gains.shape)
        gains = self._gains * (10 ** (ripples_db / 10)).astype(np.float32)
        gains[rng.random(count) < absent_share] = 0
        power = _cut(self._records, self._drawn, self._takes, self._rows)
        power *= gains
        noise = self._cuts(self._hearing.noises)
        noise *= self._gains * self._noise_powers
        noise += self._cuts(self._hearing.hisses) * self._hiss_powers
        clear = np.count_nonzero(power > 3 * noise.mean(1, keepdims=True), (1, 2)) / power[0].size
        power += noise
        return power, np.minimum(clear / _AUDIBLE_SHARE, 1)

    def _cuts(self, bank: Floats) -> Floats:
        count, frames = self._rows.shape
        rows = stretched_rows(count, bank.shape[1], frames, 0, self._rng)
        return bank[self._rng.integers(len(bank), size=(count, 1)), rows]


def _cut(
    records: NDArray[np.float16], drawn: Positions, takes: Positions, rows: Positions
) -> Floats:
    power = records[drawn[:, None], takes[:, None], rows].astype(np.float32)
    power *= power
    power *= power
    return power


def _norms(spectra: NDArray[np.complex64]) -> Floats:
    return np.linalg.norm(spectra.view(np.float32), axis=-1, keepdims=True) + 1e-12


def _factors(gains_db: NDArray[np.floating]) -> Floats:
    """Returns factors on power, shaped to multiply windows."""
    return (10 ** (gains_db / 10)).astype(np.float32)[:, None, None]
