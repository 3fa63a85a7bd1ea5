"""Cheap random changes to batches of log-mel windows, each of shape (windows, frames, bands)."""

import numpy as np
from numpy.typing import NDArray


def stretched_rows(
    count: int, available: int, frames: int, stretch: float, rng: np.random.Generator
) -> NDArray[np.intp]:
    """For each window, which frames it takes: at a random speed, from a random place."""
    spans = np.minimum((frames - 1) * (1 + rng.uniform(-stretch, stretch, count)), available - 1)
    starts = rng.uniform(0, available - 1 - spans)
    return np.rint(starts[:, None] + spans[:, None] * np.linspace(0, 1, frames)).astype(np.intp)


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
