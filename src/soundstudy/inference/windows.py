"""The one place where sound is cut into windows, padded and measured."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from soundstudy.inference.frontend import FULL_SCALE

Pcm = NDArray[np.int16]
SILENCE_DBFS = -120.0
_FEWEST_FOR_AN_OFFSET = 64  # fewer samples than this may as well be a crest of the sound


def window_count(samples: int, window_samples: int, hop_samples: int) -> int:
    """Counts the whole windows, plus one if half a hop or more is left. There is at least one."""
    # Where hops are longer than windows, half a window is what must be left.
    most_padding = min(hop_samples, window_samples) // 2
    return max(0, samples - window_samples + most_padding) // hop_samples + 1


def pad(pcm: Pcm, samples: int) -> Pcm:
    return np.pad(pcm, (0, samples - len(pcm))) if len(pcm) < samples else pcm


def cut_windows(pcm: Pcm, window_samples: int, hop_samples: int, limit: int | None = None) -> Pcm:
    """Returns a read-only (windows, window_samples) view. The last may end in silence."""
    count = window_count(len(pcm), window_samples, hop_samples)
    count = min(count, limit or count)
    last_start = (count - 1) * hop_samples
    if (missing := last_start + window_samples - len(pcm)) > 0:
        pcm = np.pad(pcm, (0, missing), constant_values=_resting_value(pcm[last_start:]))
    return sliding_window_view(pcm, window_samples)[::hop_samples][:count]


def _resting_value(pcm: Pcm) -> int:
    """Returns the value to pad with: the DC offset if it outweighs the sound, and else zero."""
    if len(pcm) < _FEWEST_FOR_AN_OFFSET:
        return 0
    offset = float(pcm.mean())
    return round(offset) if abs(offset) > 4 * pcm.std() else 0


class TimedWindows(NamedTuple):
    """Holds some windows, and the samples at which their sound starts and ends."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    windows: Pcm


def timed_windows(
    blocks: Iterable[Pcm], window_samples: int, hop_samples: int, to_end: bool = True
) -> Iterator[TimedWindows]:
    """Yields the windows of `cut_windows`, in batches, as soon as their sound has arrived.

    With `to_end`, a rest that is too short for a padded window is heard in one that ends with the
    sound. Padding so little would turn the edge of any steady sound into a click.
    """
    held = np.zeros(0, np.int16)  # the latest samples
    received = given = 0

    def timed(start: int, count: int) -> TimedWindows:
        starts = start + hop_samples * np.arange(count)
        rest = held[len(held) - (received - start) :]
        windows = cut_windows(rest, window_samples, hop_samples, count)
        return TimedWindows(starts, np.minimum(starts + window_samples, received), windows)

    for block in blocks:
        held = np.concatenate([held, block])
        received += len(block)
        whole = (received - window_samples) // hop_samples + 1
        if whole > given:
            yield timed(given * hop_samples, whole - given)
            given = whole
        held = held[-window_samples:]
    if not received:
        return
    if given < window_count(received, window_samples, hop_samples):
        yield timed(given * hop_samples, 1)
    elif to_end and (given - 1) * hop_samples + window_samples < received:
        yield timed(received - window_samples, 1)


def level_dbfs(windows: Pcm) -> NDArray[np.float32]:
    """Returns each window's RMS level about its own mean, so a constant offset is silence.

    A full-scale square wave is at 0 dBFS.
    """
    samples = windows.shape[-1]
    energy = np.einsum("...i,...i->...", windows, windows, dtype=np.float64)
    energy -= np.square(windows.sum(-1, dtype=np.float64)) / samples
    power = energy / (samples * FULL_SCALE**2)
    return (10 * np.log10(np.maximum(power, 10 ** (SILENCE_DBFS / 10)))).astype(np.float32)
