"""Simulated rooms, microphones and background noise, each drawn from a random generator.

Scoring and training both use these, with separate draws. The ranges are those of ordinary places
and cheap microphones, and lean towards the hard side, so that a simulated figure does not flatter.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from soundstudy.audio.invented import Inventor, random_genes

Sound = NDArray[np.float32]

_MICROPHONE_S = 0.064
# A room absorbs high frequencies sooner, so each of these bands has a decay of its own.
_ROOM_BANDS_HZ = (125, 500, 2000, 8000)
_NEPERS_PER_60_DB = 3 * math.log(10)
_CURVE_OCTAVES = np.linspace(math.log2(20), math.log2(24_000), 400)


def room_response(rng: np.random.Generator, sample_rate_hz: int) -> Sound:
    """Returns the impulse response of a place: direct sound, early echoes and a tail."""
    decay_s = _octaves(rng, 0.2, 1.6)
    samples = fft.next_fast_len(round(min(decay_s, 1.2) * sample_rate_hz), real=True)
    seconds = np.arange(samples, dtype=np.float32) / sample_rate_hz
    octaves = _bin_octaves(samples, sample_rate_hz)
    noise = fft.rfft(rng.standard_normal(samples, np.float32))
    decays_s = decay_s * rng.lognormal([0.1, 0.05, -0.1, -0.5], 0.15)
    tail = np.zeros(samples, np.float32)
    for unit, band_decay_s in zip(np.eye(len(decays_s)), decays_s.tolist(), strict=True):
        band = np.interp(octaves, np.log2(_ROOM_BANDS_HZ), unit).astype(np.float32)
        tail += fft.irfft(noise * band, samples) * np.exp(
            seconds * (-_NEPERS_PER_60_DB / band_decay_s)
        )
    tail *= 1 - np.exp(seconds / -_octaves(rng, 0.002, 0.02))
    tail /= np.linalg.norm(tail)
    echoes = rng.integers(1, round(_octaves(rng, 0.02, 0.15) * sample_rate_hz), 6)
    tail[echoes] += rng.normal(0, _octaves(rng, 0.03, 0.3), len(echoes))
    tail[0] += np.linalg.norm(tail) * 10 ** (rng.uniform(-14, 5) / 20)
    colour_db = _low_cut_db(_octaves(rng, 20, 400), rng.uniform(1, 2.5))
    colour_db += _high_cut_db(_octaves(rng, 3500, 30_000), rng.uniform(0.5, 2))
    colour_db += rng.normal(0.4, 0.8) * _CURVE_OCTAVES + _ripple_db(rng, 9, 3.5)
    colour_db += _ripple_db(rng, 40, rng.uniform(1, 3)) + _ripple_db(rng, 110, rng.uniform(0, 3))
    response = fft.irfft(fft.rfft(tail) * _causal(colour_db, samples, sample_rate_hz), samples)
    return (response / np.linalg.norm(response)).astype(np.float32)


def microphone_response(rng: np.random.Generator, sample_rate_hz: int) -> Sound:
    """Returns the impulse response of a microphone: little bass, a bright peak and some ripple."""
    return _response_of(_microphone_db(rng), sample_rate_hz)


def housed_microphone_response(rng: np.random.Generator, sample_rate_hz: int) -> Sound:
    """Returns that of a microphone in a case, whose port and cavities add peaks and notches."""
    gains_db = _microphone_db(rng)
    shelf = np.tanh((_CURVE_OCTAVES - math.log2(_octaves(rng, 300, 5000))) / rng.uniform(0.2, 1))
    gains_db += rng.normal(0, 3) * shelf
    for _ in range(rng.integers(6)):
        centre_hz, width_octaves = _octaves(rng, 400, 8000), _octaves(rng, 0.06, 0.4)
        gains_db += rng.uniform(-13, 13) * _peak(centre_hz, width_octaves)
    return _response_of(gains_db, sample_rate_hz)


def _microphone_db(rng: np.random.Generator) -> NDArray[np.float64]:
    gains_db = _low_cut_db(_octaves(rng, 25, 600), rng.uniform(0.7, 2))
    gains_db += _high_cut_db(_octaves(rng, 3500, 20_000), rng.uniform(1, 3))
    brightness = _peak(_octaves(rng, 1500, 7000), rng.uniform(0.3, 1.3))
    gains_db += rng.uniform(-3, 12) * brightness
    gains_db += _ripple_db(rng, 8, 2) + _ripple_db(rng, 35, rng.uniform(0, 2.5))
    return gains_db + _ripple_db(rng, 110, rng.uniform(0, 2))


def _response_of(gains_db: NDArray[np.float64], sample_rate_hz: int) -> Sound:
    samples = fft.next_fast_len(round(_MICROPHONE_S * sample_rate_hz), real=True)
    response = fft.irfft(_causal(gains_db, samples, sample_rate_hz), samples)
    return (response / np.linalg.norm(response)).astype(np.float32)


def background(rng: np.random.Generator, sample_rate_hz: int, samples: int) -> Sound:
    """Returns noise with an RMS of 1: a rumble or hiss that swells, often with distant events."""
    length = fft.next_fast_len(max(samples, sample_rate_hz), real=True)
    gains_db = rng.uniform(-7.5, 0) * _CURVE_OCTAVES + _low_cut_db(_octaves(rng, 25, 400), 2)
    gains_db += _ripple_db(rng, 8, 4) + _ripple_db(rng, 50, rng.uniform(0, 3))
    spectrum = fft.rfft(rng.standard_normal(length, np.float32))
    steady = fft.irfft(spectrum * _gains(gains_db, length, sample_rate_hz), length)
    swells = rng.normal(0, rng.uniform(0, 0.3), 2 + int(length / sample_rate_hz * 3))
    steady *= np.exp(np.interp(np.linspace(0, len(swells) - 1, length), range(len(swells)), swells))
    sound = steady / steady.std()
    inventor = Inventor(length, sample_rate_hz, rng)
    for _ in range(rng.integers(3)):
        events = fft.irfft(inventor.spectrum(random_genes(rng)), length, norm="forward")
        sound += _octaves(rng, 0.03, 1) * events
    return (sound[:samples] / sound.std()).astype(np.float32)


def _octaves(rng: np.random.Generator, low: float, high: float) -> float:
    """Draws a value; each octave is as likely as any other."""
    return low * math.pow(high / low, rng.random())


def _low_cut_db(corner_hz: float, order: float) -> NDArray[np.float64]:
    return -10 * np.log10(1 + 4 ** (order * (math.log2(corner_hz) - _CURVE_OCTAVES)))


def _high_cut_db(corner_hz: float, order: float) -> NDArray[np.float64]:
    return _low_cut_db(corner_hz, -order)


def _peak(centre_hz: float, width_octaves: float) -> NDArray[np.float64]:
    return 1 / (1 + ((_CURVE_OCTAVES - math.log2(centre_hz)) / width_octaves) ** 2)


def _ripple_db(rng: np.random.Generator, points: int, deviation_db: float) -> NDArray[np.float64]:
    places = np.linspace(0, points - 1, len(_CURVE_OCTAVES)) + rng.random()
    return np.interp(places, range(points + 1), rng.normal(0, deviation_db, points + 1))


def _bin_octaves(samples: int, sample_rate_hz: int) -> NDArray[np.float64]:
    return np.log2(np.maximum(fft.rfftfreq(samples, 1 / sample_rate_hz), 1))


def _gains(curve_db: NDArray[np.float64], samples: int, sample_rate_hz: int) -> Sound:
    at_bins_db = np.interp(_bin_octaves(samples, sample_rate_hz), _CURVE_OCTAVES, curve_db)
    return (10 ** ((at_bins_db - at_bins_db.max()) / 20)).astype(np.float32)


def _causal(
    curve_db: NDArray[np.float64], samples: int, sample_rate_hz: int
) -> NDArray[np.complex64]:
    """Returns the spectrum of the minimum-phase filter with these gains, which has no pre-echo."""
    cepstrum = fft.irfft(np.log(_gains(curve_db, samples, sample_rate_hz)), samples)
    cepstrum[1 : (samples + 1) // 2] *= 2
    cepstrum[samples // 2 + 1 :] = 0
    return np.exp(fft.rfft(cepstrum))
