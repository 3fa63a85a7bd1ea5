"""Plans the passes that take a frame of PCM to its power or magnitude spectrum.

The first pass tapers and transforms interleaved runs of 16 real samples. Each later pass merges
4 or 8 such spectra into one, and the last writes energies. A spectrum of `size` real samples is
kept as `size / 2` slots of two numbers: first its two real bins, then one of each pair of conjugate
bins, in whatever order they are quickest to store.

Energy does not depend on phase. So a bin may come out turned by any angle, as long as it is turned
alike in all the spectra that are merged. That makes signs free, and lets twiddle factors be
centred, so that half of them are the conjugates of the others.

In fixed point the passes are the same, but the last leaves each bin's two parts without their
signs, since their squares would not fit in 32 bits.
"""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundstudy.records.frontend import Frontend

_Energy = Literal["power", "magnitude", "parts"]
_LOADS = ("load", "sample")
_LOOKAHEAD = 12
ROWS = 16
_ALL_LOADS = 32
_SAMPLE_BURST = 12  # at most eight are samples, which wait in integer registers


class Step(NamedTuple):
    """One operation of a codelet. Unless it is a constant, the C has a macro of its name."""

    operation: str
    operands: tuple[int, ...] = ()
    array: str = ""
    number: float = 0  # a load's index or a constant's value


class Real(NamedTuple):
    """A step's result times a sign of 1, -1 or 0."""

    step: int
    sign: int = 1

    def negated(self) -> "Real":
        return Real(self.step, -self.sign)


ZERO = Real(-1, 0)


class Complex(NamedTuple):
    re: Real
    im: Real = ZERO

    def conjugated(self) -> "Complex":
        return Complex(self.re, self.im.negated())


@dataclass(frozen=True)
class StepListing:
    steps: list[tuple[int, Step]]  # each with the number that others know it by
    results: list[int]


class Codelet:
    """Straight-line code for a small Fourier transform. Its arithmetic records steps.

    Zeros, signs and repeated terms cost nothing, so one complex transform also gives the short
    forms for real and padded input.
    """

    def __init__(self) -> None:
        self._numbers: dict[Step, int] = {}

    def load(self, array: str, index: int) -> Real:
        return self._record(Step("load", array=array, number=index))

    def sample(self, array: str, index: int) -> Real:
        loaded = self._record(Step("sample", array=array, number=index))
        return self._record(Step("convert", (loaded.step,)))

    def constant(self, value: float) -> Real:
        step = Step("constant", number=round(abs(value), 12))
        return self._record(step, 1 if value > 0 else -1)

    def add(self, a: Real, b: Real) -> Real:
        if not a.sign or not b.sign:
            return a if a.sign else b
        a, b = sorted((a, b))
        if a.sign == b.sign:
            return self._record(Step("add", (a.step, b.step)), a.sign)
        if a.step == b.step:
            return ZERO
        return self._record(Step("subtract", (a.step, b.step)), a.sign)

    def subtract(self, a: Real, b: Real) -> Real:
        return self.add(a, b.negated())

    def multiply(self, a: Real, b: Real) -> Real:
        if not a.sign or not b.sign:
            return ZERO
        return self._record(Step("multiply", tuple(sorted((a.step, b.step)))), a.sign * b.sign)

    def scale(self, a: Real, factor: Real) -> Real:
        """Multiplies by a factor of at most 1, which in fixed point has 16 bits."""
        if not a.sign:
            return ZERO
        return self._record(Step("scale", (a.step, factor.step)), a.sign * factor.sign)

    def absolute(self, a: Real) -> Real:
        return self._record(Step("absolute", (a.step,))) if a.sign else ZERO

    def root(self, a: Real) -> Real:
        return self._record(Step("root", (a.step,)))

    def power(self, z: Complex) -> Real:
        return self.add(self.multiply(z.re, z.re), self.multiply(z.im, z.im))

    def times(self, z: Complex, w: Complex) -> Complex:
        return Complex(
            self.subtract(self.scale(z.re, w.re), self.scale(z.im, w.im)),
            self.add(self.scale(z.re, w.im), self.scale(z.im, w.re)),
        )

    def transform(self, x: Sequence[Complex]) -> list[Complex]:
        """The discrete Fourier transform, by the conjugate-pair split-radix algorithm."""
        size = len(x)
        if size <= 2:
            return list(x) if size == 1 else list(self._butterfly(*x))
        even = self.transform(x[::2])
        after, before = self.transform(x[1::4]), self.transform([x[-1], *x[3:-1:4]])
        quarter = size // 4
        bins = [Complex(ZERO)] * size
        for k in range(quarter):
            total, difference = self._butterfly(
                self._rotated(after[k], -k / size), self._rotated(before[k], k / size)
            )
            turned = Complex(difference.im, difference.re.negated())
            bins[k], bins[k + 2 * quarter] = self._butterfly(even[k], total)
            bins[k + quarter], bins[k + 3 * quarter] = self._butterfly(even[k + quarter], turned)
        return bins

    def listing(self, results: Sequence[Real], burst: int) -> StepListing:
        """The steps that `results` need, which come out without their signs.

        Loads go in bursts, where they take one cycle each instead of two. Where it can be helped,
        no step uses the result of the one just before, which would stall the FPU.
        """
        steps = list(self._numbers)
        needed = {result.step for result in results}
        for number in reversed(range(len(steps))):
            if number in needed:
                needed.update(steps[number].operands)
        loads = [number for number in sorted(needed) if steps[number].operation in _LOADS]
        order = [number for number in sorted(needed) if steps[number].operation == "constant"]
        waiting = sorted(needed.difference(loads, order))
        while waiting:
            if not set(steps[waiting[0]].operands) <= set(order):
                order += loads[:burst]
                del loads[:burst]
                continue
            settled = set(order[:-1])
            free = (n for n in waiting[:_LOOKAHEAD] if settled.issuperset(steps[n].operands))
            order.append(next(free, waiting[0]))
            waiting.remove(order[-1])
        numbered = [(number, steps[number]) for number in order + loads]
        return StepListing(numbered, [result.step for result in results])

    def _record(self, step: Step, sign: int = 1) -> Real:
        return Real(self._numbers.setdefault(step, len(self._numbers)), sign)

    def _butterfly(self, a: Complex, b: Complex) -> tuple[Complex, Complex]:
        return (
            Complex(self.add(a.re, b.re), self.add(a.im, b.im)),
            Complex(self.subtract(a.re, b.re), self.subtract(a.im, b.im)),
        )

    def _rotated(self, z: Complex, turns: float) -> Complex:
        """Rotates by less than a quarter of a turn, either way."""
        if turns == 0:
            return z
        if abs(turns) == 1 / 8:
            scale = self.constant(math.sqrt(0.5))
            im = z.im if turns > 0 else z.im.negated()
            rotated = Complex(
                self.scale(self.subtract(z.re, im), scale),
                self.scale(self.add(z.re, im), scale),
            )
            return rotated if turns > 0 else rotated.conjugated()
        w = cmath.exp(2j * math.pi * turns)
        return self.times(z, Complex(self.constant(w.real), self.constant(w.imag)))


@dataclass(frozen=True)
class FirstPass:
    listing: StepListing
    starts: list[int]  # each run's first sample
    taper: NDArray[np.float32]  # (runs, loaded rows)
    frame_samples: int  # that it reads; those past the frame's end meet a taper of zero


@dataclass(frozen=True)
class MergePass:
    radix: int
    size: int  # of each spectrum that goes in
    real_listing: StepListing  # for the slot of real bins
    listing: StepListing  # for each other slot
    twiddles: NDArray[np.float32]  # (other slots, radix)
    bins: list[int]  # that the other slots hold


def plan_spectrum(frontend: Frontend, fixed: bool) -> tuple[FirstPass, list[MergePass]]:
    settings = frontend.settings
    bits = (settings.fft_size // ROWS).bit_length() - 1
    fours = -bits % 3  # as few passes of radix 4 as leave the rest to radix 8
    radices = [4] * fours + [8] * ((bits - 2 * fours) // 3)
    first, bins = _first_pass(frontend, radices, fixed)
    merges, size = [], ROWS
    for radix in radices:
        is_last = size * radix == settings.fft_size
        energy: _Energy = "parts" if fixed else settings.spectrum
        merge, bins = _merge_pass(radix, size, bins, energy if is_last else None, fixed)
        merges.append(merge)
        size *= radix
    return first, merges


def _first_pass(
    frontend: Frontend, radices: Sequence[int], fixed: bool
) -> tuple[FirstPass, list[int]]:
    settings = frontend.settings
    starts, stride = [0], 1
    for radix in reversed(radices):
        starts = [start + n * stride for start in starts for n in range(radix)]
        stride *= radix
    rows = -(-settings.frame_samples // stride)
    padded = np.pad(frontend.taper, (0, settings.fft_size - settings.frame_samples))
    taper = padded.reshape(ROWS, stride).T[starts]
    half = ROWS // 2
    # A periodic Hann window's halves sum to 1, and a subtraction is quicker than a read from flash.
    sums_to_one = np.allclose(taper[:, :half] + taper[:, half:], 1, rtol=0, atol=1e-7)
    is_complementary = sums_to_one and rows == ROWS and not fixed

    code = Codelet()
    tapered = [ZERO] * ROWS
    for row in sorted(range(rows), key=lambda row: (row % half, row)):
        sample = code.sample("pcm", row * stride)
        if is_complementary and row >= half:
            rest = code.multiply(sample, code.load("taper", row - half))
            tapered[row] = code.subtract(sample, rest)
        else:
            tapered[row] = code.multiply(sample, code.load("taper", row))
    spectrum = code.transform([Complex(value) for value in tapered])
    results, bins = _slots(spectrum[1:half], range(1, half), ROWS)
    burst = 2 if fixed else _SAMPLE_BURST
    listing = _listing(code, [spectrum[0].re, spectrum[half].re, *results], burst)
    loaded = taper[:, : half if is_complementary else rows]
    return FirstPass(listing, starts, loaded, max(rows * stride, settings.frame_samples)), bins


def _merge_pass(
    radix: int, size: int, bins: list[int], energy: _Energy | None, fixed: bool
) -> tuple[MergePass, list[int]]:
    """Also returns the bins that the merged spectrum's slots hold, after the first."""
    merged_size, centre = radix * size, radix // 2
    real_code, code = Codelet(), Codelet()
    real_bins = _merge_real_bins(real_code, radix, size)
    other_bins = _merge_other_bins(code, radix, size)
    merged_bins: list[int] = []
    if energy:
        real_results = [part for z in real_bins for part in _energy(real_code, z, energy)]
        results = [part for z in other_bins for part in _energy(code, z, energy)]
    else:
        inner = range(size // 2, merged_size // 2, size // 2)
        real_results, merged_bins = _slots(real_bins[1:-1], inner, merged_size)
        real_results = [real_bins[0].re, real_bins[-1].re, *real_results]
        for k in bins:
            results, held = _slots(other_bins, range(k, merged_size, size), merged_size)
            merged_bins += held
    turns = np.outer(bins, np.arange(1, centre + 1)) / merged_size
    twiddles = np.exp(-2j * np.pi * turns).astype(np.complex64).view(np.float32)
    burst = 4 if fixed else _ALL_LOADS  # there are far fewer integer registers
    listings = _listing(real_code, real_results, burst), _listing(code, results, burst)
    return MergePass(radix, size, *listings, twiddles, bins), merged_bins


def _merge_real_bins(code: Codelet, radix: int, size: int) -> list[Complex]:
    """The merged bins at multiples of size / 2, from 0 to the highest frequency."""
    lowest = [Complex(code.load("in", n * size)) for n in range(radix)]
    highest = [Complex(code.load("in", n * size + 1)) for n in range(radix)]
    at_even = code.transform(lowest)
    at_odd = code.transform(highest + [Complex(ZERO)] * radix)
    return [at_odd[j] if j % 2 else at_even[j // 2] for j in range(radix + 1)]


def _merge_other_bins(code: Codelet, radix: int, size: int) -> list[Complex]:
    """From a slot that holds bin k, the merged bins k, k + size, k + 2 size and so on."""
    turned = []
    for n in range(radix):
        z = Complex(code.load("in", n * size), code.load("in", n * size + 1))
        if offset := n - radix // 2:
            index = 2 * (abs(offset) - 1)
            w = Complex(code.load("twiddle", index), code.load("twiddle", index + 1))
            z = code.times(z, w if offset > 0 else w.conjugated())
        turned.append(z)
    return code.transform(turned)


def _slots(
    values: Sequence[Complex], bins: Sequence[int], size: int
) -> tuple[list[Real], list[int]]:
    """The floats to store, and the bins that they are once their signs are dropped."""
    floats = [part for z in values for part in z]
    pairs = zip(values, bins, strict=True)
    return floats, [size - k if z.re.sign * z.im.sign < 0 else k for z, k in pairs]


def _energy(code: Codelet, z: Complex, kind: _Energy) -> list[Real]:
    if kind == "parts":
        return [code.absolute(part) for part in z]
    return [code.power(z) if kind == "power" else code.root(code.power(z))]


def _listing(code: Codelet, results: Sequence[Real], burst: int) -> StepListing:
    return code.listing([value if value.sign else code.constant(0) for value in results], burst)
