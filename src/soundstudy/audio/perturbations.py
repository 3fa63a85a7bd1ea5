"""Random changes to batches of log-mel windows, each of shape (windows, frames, bands)."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.records.frontend import Frontend

_SHIFTS = 33
_FILTER_POINTS = 5


def recolour(
    frontend: Frontend,
    windows: NDArray[np.float32],
    rng: np.random.Generator,
    *,
    shift_semitones: float,
    gain_db: float,
    filter_db: float,
) -> NDArray[np.float32]:
    """Shifts pitch, and changes level and timbre, on the energies: silence stays silent."""
    settings, count = frontend.settings, len(windows)
    in_db, offset = settings.log == "db", np.float32(settings.log_offset)
    energy = np.exp(windows * np.float32(np.log(10) / 10) if in_db else windows)
    energy -= offset
    if shift_semitones:
        energy = energy @ _shifts(frontend, shift_semitones)[rng.integers(_SHIFTS, size=count)]
    points_db = rng.uniform(-filter_db, filter_db, (count, _FILTER_POINTS))
    points_db += rng.uniform(-gain_db, gain_db, (count, 1))
    spread = _interpolation(np.linspace(0, 1, _FILTER_POINTS), np.linspace(0, 1, settings.bands))
    db_per_decade = 10 if settings.spectrum == "power" else 20
    energy *= (10 ** (points_db @ spread / db_per_decade)).astype(np.float32)[:, None]
    np.maximum(energy, 0, out=energy)
    energy += offset
    return 10 * np.log10(energy) if in_db else np.log(energy, out=energy)


def mask(
    windows: NDArray[np.float32], rng: np.random.Generator, *, time_share: float, band_share: float
) -> None:
    """SpecAugment, in place: one run of frames and one of bands become the window's mean."""
    count, frames, bands = windows.shape
    runs = []
    for size, share in ((frames, time_share), (bands, band_share)):
        lengths = rng.integers(round(share * size), size=count, endpoint=True)
        starts = rng.integers(size - lengths, endpoint=True)
        runs.append(map(slice, starts.tolist(), (starts + lengths).tolist()))
    for window, mean, times, heights in zip(windows, windows.mean((1, 2)), *runs, strict=True):
        window[times] = window[:, heights] = mean


def mixup(
    arrays: list[NDArray[np.float32]], rng: np.random.Generator, alpha: float
) -> list[NDArray[np.float32]]:
    """Blends each row with another, by the same share in every array."""
    count = len(arrays[0])
    drawn = rng.beta(alpha, alpha, count)
    shares, partners = np.minimum(drawn, 1 - drawn).astype(np.float32), rng.permutation(count)
    return [
        array + shares.reshape(-1, *[1] * (array.ndim - 1)) * (array[partners] - array)
        for array in arrays
    ]


@cache
def _shifts(frontend: Frontend, semitones: float) -> NDArray[np.float32]:
    """Matrices that move energies from band to band as a change of pitch would."""
    mel = frontend.mel
    centres = mel @ np.arange(mel.shape[1]) / np.maximum(mel.sum(1), 1e-30)
    # A band too narrow to hold any FFT bin has no centre of its own.
    centres = np.maximum.accumulate(centres) + 1e-6 * np.arange(len(centres))
    ratios = 2 ** (np.linspace(-semitones, semitones, _SHIFTS) / 12)
    return np.array([_interpolation(centres, centres / ratio) for ratio in ratios], np.float32)


def _interpolation(known: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.float64]:
    """(known, wanted) weights of linear interpolation, which holds its ends."""
    return np.array([np.interp(wanted, known, unit) for unit in np.eye(len(known))])
