"""Random sounds of no class: tones and noises that swell, beat and ring.

A few hundred recordings show a network little of what a teacher listens for. These show it more.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

Signal = NDArray[Any]  # of float32

_WAVE_POINTS = 2048
_MOST_HARMONICS = 200


class Inventor:
    def __init__(self, samples: int, rate_hz: int, rng: np.random.Generator) -> None:
        self._rate_hz, self._rng = rate_hz, rng
        self._seconds = np.arange(samples, dtype=np.float32) / rate_hz
        self._progress = self._seconds / self._seconds[-1]
        pitch = np.log1p(fft.rfftfreq(samples, 1 / rate_hz) / 300)
        self._pitch = (pitch / pitch[-1]).astype(np.float32)

    def spectrum(self) -> NDArray[np.complex64]:
        """Of one to three voices, at the level of a recording, scaled as `Scenes` scales them."""
        mixed = self._voice()
        for _ in range(self._rng.integers(3)):
            mixed += self._between(0.03, 1) * self._voice()
        return self._between(150, 5000) * mixed

    def _voice(self) -> NDArray[np.complex64]:
        """With a mean square of 1."""
        rng = self._rng
        sound = self._noise()
        if rng.random() < 0.45:
            sound = self._tone() + self._between(0.003, 0.7) * sound
        envelope = (self._steady, self._swells, self._beats, self._strikes)[rng.integers(4)]
        spectrum = fft.rfft(sound * envelope()) * self._colour()
        if rng.random() < 0.5:
            spectrum *= fft.rfft(self._room())
        return spectrum / (math.sqrt(2) * float(np.linalg.norm(spectrum)) + 1e-20)

    def _tone(self) -> Signal:
        rng = self._rng
        glide = self._between(0.003, 0.4) * self._curve(rng.integers(2, 14), self._progress)
        pitch_hz = self._between(30, 2500) * np.exp(glide)
        count = int(np.clip(0.44 * self._rate_hz / pitch_hz.max(), 1, _MOST_HARMONICS))
        harmonics = rng.lognormal(size=count) * np.arange(1, count + 1) ** -rng.uniform(0, 2)
        # Harmonics in phase make a train of clicks, and out of phase a hum.
        phases = rng.uniform(0, 2 * math.pi, count) * rng.integers(2)
        wave = fft.irfft(np.r_[0, harmonics * np.exp(1j * phases)], _WAVE_POINTS)
        places = np.cumsum(pitch_hz, dtype=np.float64) * (_WAVE_POINTS / self._rate_hz)
        return (wave / wave.std()).astype(np.float32)[places.astype(np.int64) % _WAVE_POINTS]

    def _steady(self) -> Signal:
        return np.ones_like(self._seconds)

    def _swells(self) -> Signal:
        swells = self._curve(int(self._between(3, 60)), self._progress)
        return np.exp(self._rng.uniform(0.2, 2) * swells)

    def _beats(self) -> Signal:
        drift = self._rng.random() + self._between(0.01, 0.5) * self._curve(5, self._progress)
        beats = self._between(1, 50) * self._seconds + drift
        return np.exp(self._between(1, 40) * (np.floor(beats) - beats))

    def _strikes(self) -> Signal:
        count = int(self._between(1, 60))
        onsets_s = np.sort(self._rng.uniform(-0.1, self._seconds[-1], count)).astype(np.float32)
        latest = np.maximum(np.searchsorted(onsets_s, self._seconds) - 1, 0)
        since_s = np.maximum(self._seconds - onsets_s[latest], 0)
        strengths = self._rng.lognormal(0, 0.7, count).astype(np.float32)[latest]
        attack = _fading(since_s, self._between(0.0005, 0.05))
        return strengths * (1 - attack) * _fading(since_s, self._between(0.003, 0.4)) + 1e-4

    def _colour(self) -> Signal:
        """Gains over frequency: a slope, broad humps and narrow resonances."""
        narrow = self._rng.uniform(0.1, 1) * self._curve(int(self._between(8, 80)), self._pitch)
        slope = self._rng.uniform(-5, 1) * self._pitch
        return np.exp(slope + 1.1 * self._curve(5, self._pitch) + narrow)

    def _room(self) -> Signal:
        echoes = self._noise() * _fading(self._seconds, self._between(0.01, 0.25))
        echoes /= np.linalg.norm(echoes)
        echoes[0] += self._between(0.3, 5)
        return echoes

    def _noise(self) -> Signal:
        return self._rng.standard_normal(len(self._seconds), np.float32)

    def _curve(self, points: int | np.integer, along: Signal) -> Signal:
        heights = self._rng.normal(size=points)
        return np.interp(along, np.linspace(0, 1, points), heights).astype(np.float32)

    def _between(self, low: float, high: float) -> float:
        """Each octave is as likely as any other."""
        return low * math.pow(high / low, self._rng.random())


def _fading(seconds: Signal, constant_s: float) -> Signal:
    # The limit keeps clear of denormal numbers, which are many times slower.
    return np.exp(np.maximum(seconds / -constant_s, -30))
