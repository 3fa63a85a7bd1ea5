"""Designs the filter that lowers a microphone's rate to a model's, and writes its DSP assembly.

It is a polyphase filter with one row of taps for each output of a cycle, in the order of their use.
Every row starts on an even sample, so that samples and taps can both be read two at a time.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler.cores.assembler import (
    INPUT_POINTER,
    OUTPUT_POINTER,
    RECORD_POINTER,
    Assembler,
)
from soundstudy.compiler.cores.tiles import INPUT, InTurn, Product, schedule
from soundstudy.compiler.cores.timing import CortexM4

CHUNK_OUTPUTS = 200
# Firmware may reserve r9. Operands take the low registers, whose loads are shorter.
_OPERANDS = ("r2", "r3", "r4", "r5", "r6", "r7")
_SUMS = ("r8", "r10", "r11", "r12", "lr")
TILE_OUTPUTS = len(_SUMS)

# The edges of the bands, as shares of the model's Nyquist frequency.
_PASSED_UP_TO = 0.78  # with an error below -50 dB
_STOPPED_FROM = 1.1  # by about 60 dB
_EQUIRIPPLE_SPAN_OUTPUTS, _STOP_BAND_WEIGHT = 20, 3
_KAISER_SPAN_OUTPUTS, _KAISER_BETA, _KAISER_CUT_OFF = 24, 5.65, 0.95
_MOST_ROWS = 1024
# Beyond this, a filter that is written out would be several times an instruction cache.
_MOST_WHOLE_RATIO = 6


@dataclass(frozen=True)
class Decimator:
    """The filter from one rate of a microphone to the model's."""

    ratio: Fraction
    taps: NDArray[np.int16]  # (outputs in a cycle, taps)
    fraction_bits: int
    steps: NDArray[np.uint8]  # from each row's first sample to the next row's
    reach: int  # the stream starts after so many samples, which makes up for the delay

    @property
    def whole_ratio(self) -> int | None:
        """The ratio, if it is a small whole number. Neighbouring outputs then share their loads."""
        return self.ratio.numerator if _is_small_and_whole(self.ratio) else None

    @property
    def ram_bytes(self) -> int:
        """An estimate that serves all cores."""
        near_taps = self.taps.size if self.whole_ratio else 0
        chunk_bytes = math.ceil(CHUNK_OUTPUTS * (2 * self.ratio + 4))
        return chunk_bytes + 4 * (self.taps.shape[1] + near_taps)

    @property
    def assembly(self) -> list[str]:
        """The body of `filter_row` in filter.c.j2, for a whole ratio."""
        rows, step_words = len(self.taps), int(self.steps.sum()) // 2
        code, kept = Assembler(CortexM4, record_in_flash=False), "r4-r8, r10, r11"
        code.emit(f"push {{r2, r3, {kept}, lr}}", pinned=True)
        with code.until(INPUT_POINTER, end="[sp, #4]"):
            _sum_tile(code, self.taps.shape[1] // 2, step_words)
            code.emit(f"ldr {OUTPUT_POINTER}, [sp, #0]", 2, pinned=True)
            for output, total in enumerate(_SUMS):
                code.store(total, 4 * rows * output, item_bytes=4)
            code.add(OUTPUT_POINTER, OUTPUT_POINTER, 4 * rows * TILE_OUTPUTS)
            code.emit(f"str {OUTPUT_POINTER}, [sp, #0]", 2, pinned=True)
            code.add(INPUT_POINTER, INPUT_POINTER, 4 * step_words * TILE_OUTPUTS)
        code.emit(f"pop {{r2, r3, {kept}, pc}}", pinned=True)
        return code.finish()[0]


def _sum_tile(code: Assembler, words: int, step_words: int) -> None:
    # Words of taps that lie a step apart meet the same samples, in neighbouring outputs.
    order = sorted(range(words), key=lambda word: word % step_words)
    products = tuple(
        Product(turn, word + output * step_words, word, output, halves="", unpacking=0)
        for turn, word in enumerate(order)
        for output in range(TILE_OUTPUTS)
    )
    begun = set()
    for batch in schedule(products, len(_OPERANDS), InTurn.NONE):
        for (kind, word), number in batch.loads:
            pointer = INPUT_POINTER if kind == INPUT else RECORD_POINTER
            code.load(_OPERANDS[number], pointer, 4 * word)
        for product, samples, taps in batch.products:
            total = _SUMS[product.accumulator]
            operands = f"{total}, {_OPERANDS[samples]}, {_OPERANDS[taps]}"
            code.emit(f"smlad {operands}, {total}" if total in begun else f"smuad {operands}")
            begun.add(total)


def _is_small_and_whole(ratio: Fraction) -> bool:
    return ratio.denominator == 1 and ratio <= _MOST_WHOLE_RATIO


def design_decimator(from_hz: int, to_hz: int) -> Decimator | None:
    """Returns None for rates whose ratio repeats too seldom for a table."""
    ratio = Fraction(from_hz, to_hz)
    # A cycle must take an even number of samples.
    rows = ratio.denominator * (2 if ratio.numerator % 2 else 1)
    if rows > _MOST_ROWS:
        return None
    starts = np.array([math.floor(row * ratio) & ~1 for row in range(rows + 1)])
    delays = np.arange(rows) * float(ratio) - starts[:-1]
    design = _equiripple_rows if _is_small_and_whole(ratio) else _kaiser_rows
    taps = design(float(ratio), delays)
    # The sum of a row's products must fit 32 bits, whatever the sound.
    fraction_bits = 15 if np.abs(taps).sum(axis=1).max() < 1.99 else 14
    whole = np.rint(taps * 2**fraction_bits).astype(np.int16)
    # All rows must have the same DC gain, or a microphone's offset would become a tone.
    whole[np.arange(rows), whole.argmax(axis=1)] += whole[0].sum() - whole.sum(axis=1)
    steps, reach = np.diff(starts).astype(np.uint8), taps.shape[1] // 2 - 1
    return Decimator(ratio, whole, fraction_bits, steps, reach)


def _equiripple_rows(ratio: float, delays: NDArray[np.float64]) -> NDArray[np.float64]:
    """The shortest filter for the two bands. It can be delayed by whole samples only."""
    from scipy.signal import remez

    count = round(_EQUIRIPPLE_SPAN_OUTPUTS * ratio) - 1
    bands = 0, _PASSED_UP_TO, _STOPPED_FROM, ratio
    taps = remez(count, bands, (1, 0), weight=(1, _STOP_BAND_WEIGHT), fs=2 * ratio)
    return np.array([np.pad(taps, (delay, 1 - delay)) for delay in delays.astype(int)])


def _kaiser_rows(ratio: float, delays: NDArray[np.float64]) -> NDArray[np.float64]:
    count = 4 * math.ceil(_KAISER_SPAN_OUTPUTS * ratio / 4)
    reach = count // 2 - 1
    distances = np.arange(count) - reach - delays[:, None]
    inside = np.maximum(1 - (distances / reach) ** 2, 0)
    window = np.i0(_KAISER_BETA * np.sqrt(inside)) * (inside > 0)
    taps = np.sinc(_KAISER_CUT_OFF * distances / ratio) * window
    return taps / taps.sum(axis=1, keepdims=True)
