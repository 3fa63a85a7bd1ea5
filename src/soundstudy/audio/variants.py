"""Time-stretched and pitch-shifted variants of a clip, equal to librosa's effects.

All variants share one STFT, and the phase vocoder multiplies unit phasors where librosa adds
angles, so it needs no trigonometry.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

STRETCH_RATES = (0.81, 0.93, 1.07, 1.23)
PITCH_SEMITONES = (-3.5, -2.5, -2.0, -1.0, 1.0, 2.0, 2.5, 3.5)

_FRAME = 2048
_HOP = 512
_OVERLAP = _FRAME // _HOP
_TAPER = np.hanning(_FRAME + 1)[:-1].astype(np.float32)


def variants(sound: NDArray[np.float32], sample_rate_hz: int) -> Iterator[NDArray[np.float32]]:
    """One for each of STRETCH_RATES, then one for each of PITCH_SEMITONES."""
    vocoder = _Vocoder(sound)
    for rate in STRETCH_RATES:
        yield vocoder.stretch(rate)
    for semitones in PITCH_SEMITONES:
        rate = 2 ** (-semitones / 12)
        shifted = soxr.resample(vocoder.stretch(rate), sample_rate_hz / rate, sample_rate_hz)
        yield np.pad(shifted[: len(sound)], (0, max(0, len(sound) - len(shifted))))


class _Vocoder:
    def __init__(self, sound: NDArray[np.float32]) -> None:
        self._samples = len(sound)
        frames = sliding_window_view(np.pad(sound, _FRAME // 2), _FRAME)[::_HOP]
        spectrum = np.pad(fft.rfft(frames * _TAPER), ((0, 1), (0, 0)))
        self._magnitude = np.abs(spectrum)
        self._slope = np.diff(self._magnitude, axis=0)
        audible = self._magnitude > 1e-30
        phasors = np.divide(spectrum, self._magnitude, np.ones_like(spectrum), where=audible)
        # Row 0 is the first frame's phase, and row n + 1 the turn from frame n to the next.
        self._turns = np.concatenate([phasors[:1], phasors[1:] * phasors[:-1].conj()])

    def stretch(self, rate: float) -> NDArray[np.float32]:
        positions = np.arange(0, len(self._slope), rate)
        before = positions.astype(np.intp)
        magnitude = self._slope[before]
        magnitude *= (positions - before).astype(np.float32)[:, None]
        magnitude += self._magnitude[before]
        spectrum = self._turns[np.concatenate([[0], before[:-1] + 1])]
        # Row by row this uses SIMD, which `cumprod` does not.
        for previous, row in pairwise(spectrum):
            row *= previous
        spectrum *= magnitude
        frames = fft.irfft(spectrum, overwrite_x=True)
        frames *= _TAPER
        sound = _overlap_add(frames)
        sound /= np.maximum(_overlap_add(np.broadcast_to(_TAPER**2, frames.shape)), 1e-30)
        return sound[_FRAME // 2 :][: round(self._samples / rate)]


def _overlap_add(frames: NDArray[np.float32]) -> NDArray[np.float32]:
    hops = np.zeros((len(frames) + _OVERLAP - 1, _HOP), np.float32)
    for part in range(_OVERLAP):
        hops[part : part + len(frames)] += frames[:, part * _HOP : (part + 1) * _HOP]
    return hops.ravel()
