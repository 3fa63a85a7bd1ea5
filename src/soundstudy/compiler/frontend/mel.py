"""Plans how the bins of a spectrum are summed into mel bands."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.frontend import FULL_SCALE
from soundstudy.records.frontend import Frontend

Tables = dict[str, NDArray[Any]]
"""By their names in the C."""

_ROW_MULTIPLE = 4


@dataclass(frozen=True)
class Ramps:
    """Mel filters that are linear in hertz between their corners, and so need no weights.

    In the stretch between two corners, one band rises and the one before it falls. Each is a mix of
    two sums: of the bins' energies, and of those weighted by their distance from the last bin.
    """

    first_bin: int
    counts: list[int]  # of the bins in each of the bands + 1 stretches
    mixes: NDArray[np.float32]  # (stretches, 4): the falling band's two factors, then the rising's

    @property
    def first_counts(self) -> list[int]:
        """The numbers of bins that a stretch can begin with, before the rest come in fours."""
        return sorted({_first_count(count) for count in self.counts})

    @property
    def tables(self) -> Tables:
        """Each count has its number of first bins in the low three bits, and its fours above."""
        firsts = np.array([_first_count(count) for count in self.counts])
        fours = (self.counts - firsts) // 4
        return {"mixes": self.mixes, "bin_counts": (8 * fours + firsts).astype(np.uint16)}


def _first_count(count: int) -> int:
    return count if count < 8 else 4 + count % 4


@dataclass(frozen=True)
class Spans:
    """Any matrix, without the zeros at the ends of its rows."""

    first_bins: list[int]
    counts: list[int]  # each a multiple of four
    weights: NDArray[np.float32]

    @property
    def tables(self) -> Tables:
        first_bins, counts = np.array([self.first_bins, self.counts], np.uint16)
        return {"weights": self.weights, "first_bins": first_bins, "bin_counts": counts}


def plan_mel(mel: NDArray[np.float32]) -> Ramps | Spans:
    return _as_ramps(mel) or _as_spans(mel)


def _as_ramps(mel: NDArray[np.float32]) -> Ramps | None:
    bands = len(mel)
    used = np.flatnonzero(mel.any(axis=0))
    if bands < 2 or not len(used) or not mel[-2].any():
        return None
    bins = np.arange(used[0], used[-1] + 1)
    highest_band = bands - 1 - (mel[::-1, bins] != 0).argmax(axis=0)
    stretches = np.where(bins > np.flatnonzero(mel[-2])[-1], bands, highest_band)
    if (np.diff(stretches) < 0).any():
        return None
    mixes, rebuilt = np.zeros((bands + 1, 4), np.float32), np.zeros_like(mel)
    for stretch in np.unique(stretches):
        inside = bins[stretches == stretch]
        for column, band in ((0, stretch - 1), (2, stretch)):
            if 0 <= band < bands:
                first, last = mel[band, inside[[0, -1]]]
                slope = (first - last) / max(len(inside) - 1, 1)
                mixes[stretch, column : column + 2] = last, slope
                rebuilt[band, inside] = last + slope * (inside[-1] - inside)
    if (np.abs(rebuilt - mel) > 1e-6 * mel.max(axis=1, keepdims=True)).any():
        return None
    return Ramps(int(bins[0]), np.bincount(stretches, minlength=bands + 1).tolist(), mixes)


def _as_spans(mel: NDArray[np.float32]) -> Spans:
    # Padding a row may take it past the last bin, where the generated code keeps zeros.
    padded = np.pad(mel, ((0, 0), (0, _ROW_MULTIPLE)))
    first_bins, counts, weights = [], [], []
    for row in padded:
        used = np.flatnonzero(row)
        first, span = (used[0], used[-1] + 1 - used[0]) if len(used) else (0, 1)
        count = span + -span % _ROW_MULTIPLE
        first_bins.append(int(first))
        counts.append(int(count))
        weights.append(row[first : first + count])
    return Spans(first_bins, counts, np.concatenate(weights))


@dataclass(frozen=True)
class ScaledBands:
    """Any matrix as 16-bit weights, each row with a power of two of its own."""

    rows: NDArray[np.int16]  # for each band: its first bin, its count of bins, its exponent
    weights: NDArray[np.int16]
    headroom_bits: int  # taken from each weighted energy, so that the widest band's sum fits
    growth_bits: int  # by how much a bin can exceed the largest sample

    @property
    def tables(self) -> Tables:
        return {"weights": self.weights, "band_rows": self.rows}


def in_q15(values: Any) -> NDArray[np.int16]:
    """Returns numbers from -1 to 1 in Q15."""
    return np.clip(np.rint(np.multiply(values, 2.0**15)), -(2**15), 2**15 - 1).astype(np.int16)


def peak_of(taper: NDArray[np.float32]) -> float:
    return float(np.abs(taper).max()) or 1.0


def scaled_bands(frontend: Frontend, exponent: int) -> ScaledBands:
    peak, rows, weights = peak_of(frontend.taper), [], []
    # A tapered sample is the product of two numbers in Q15.
    for row in frontend.mel.astype(np.float64) * (peak / FULL_SCALE**2) ** exponent:
        used = np.flatnonzero(row)
        first, end = (used[0], used[-1] + 1) if len(used) else (0, 1)
        _, power_of_two = math.frexp(np.abs(row).max())
        rows.append((first, end - first, power_of_two))
        weights.append(in_q15(np.ldexp(row[first:end], -power_of_two)))
    widest = max(int(row.sum(dtype=np.int64)) for row in weights) >> 16
    growth = float(np.abs(frontend.taper).sum()) / peak
    growth_bits = math.ceil(math.log2(max(growth, 1)) - 1e-4)
    table = np.array(rows, np.int16)
    return ScaledBands(table, np.concatenate(weights), widest.bit_length(), growth_bits)
