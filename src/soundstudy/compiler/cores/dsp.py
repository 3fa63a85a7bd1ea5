"""Writes int8 kernels for cores with Arm's DSP extension."""

import itertools

from soundstudy.compiler.cores.assembler import (
    INPUT_POINTER,
    OUTPUT_POINTER,
    RECORD_POINTER,
    STACK_SLOTS,
)
from soundstudy.compiler.cores.kernel import Ready, Writer
from soundstudy.compiler.cores.records import Rescaling, rescales_quickly
from soundstudy.compiler.cores.tiles import InTurn, Product, Storage, Tile
from soundstudy.compiler.nodes import Convolution

_PADDING_WORTH_SKIPPING = 0.05


class DspWriter(Writer):
    """Writes int8 kernels around SMLAD, which adds two products of halfwords at once."""

    registers = (*(f"r{number}" for number in range(2, 13)), "lr")
    move = "mov"
    reserved, in_turn = 0, InTurn.NONE

    @staticmethod
    def accepts(node: Convolution) -> bool:
        return not node.result.is_float

    @staticmethod
    def most_sums(storage: Storage) -> int:
        return 8

    @staticmethod
    def input_excess(node: Convolution) -> int:
        """Padding that is stored as zero can be skipped, which pays in a narrow image."""
        is_worth_it = node.weights.shape[3] > 1 and node.padded_share >= _PADDING_WORTH_SKIPPING
        return 128 if is_worth_it and node.input_zero_point == -128 else 0

    def needed(self, products: tuple[Product, ...], start: int) -> tuple[Product, ...]:
        source, loops = self.source, self.taps.loops
        has_zeros = source.column == 2 and self.node.input_zero_point + source.excess == 0
        moves_sideways = any(loop.turns > 1 and loop.input_stride % source.pair for loop in loops)
        if moves_sideways or not (has_zeros and self.knows_columns):
            return products
        is_padding, columns = self.node.is_padding, source.pair // 2
        return tuple(p for p in products if not is_padding((start // 4 + p.input_word) % columns))

    @property
    def stacked(self) -> bool:
        return self.values.stacked(self.channels)

    def accumulate(self, tile: Tile, start: int) -> None:
        # Widening a word in place spares a register, but all the inputs that meet it must be held.
        in_place = self.stacked and len(tile.pixels) < len(self.free)
        self.reserved = int(self.storage.packed and not in_place)
        self.in_turn = InTurn.WEIGHT if in_place else InTurn.NONE
        super().accumulate(tile, start)

    def multiply(self, ready: Ready) -> None:
        ready.sort(key=lambda item: (item[0].weight_word, -item[0].unpacking, item[0].accumulator))
        for product, source, word in ready:
            weight, part = word, product.unpacking
            if self.storage.packed and not (self.stacked and part):
                weight = self.widen(word, part)
            total = self.sums[product.accumulator]
            operands = f"{total}, {source}, {weight}, {self.addend(total)}"
            self.code.emit(f"smla{product.halves or 'd'} {operands}")

    def widen(self, word: str, part: int) -> str:
        """Returns the register that holds two of a word's four weights as halfwords."""
        weight = self.spare(0) if self.reserved else word
        if self.widened.get(weight) != (word, part):
            rotation = ", ror #8" if part else ""
            self.code.emit(f"sxtb16 {weight}, {word}{rotation}")
            self.widened[weight] = word, part
        return weight

    def compute(self, tile: Tile, start: int, outputs: list[int], item_bytes: int) -> None:
        with self.code.spilled(OUTPUT_POINTER):
            self.accumulate(tile, start)
            self.rescale_all()
        self.store_all(outputs, item_bytes)

    @property
    def free(self) -> tuple[str, ...]:
        """The registers that hold no sum."""
        return self.registers[: -len(self.sums)]

    def rescale_all(self) -> None:
        if len(self.free) >= 4 or self.values.common_shift:
            self.rescale_with(self.free)
            return
        with self.code.spilled(INPUT_POINTER):
            self.rescale_with((*self.free, INPUT_POINTER))

    def rescale_with(self, free: tuple[str, ...]) -> None:
        values = self.values
        if self.stacked:
            for below, above in zip(self.sums[::2], self.sums[1::2], strict=True):
                self.code.emit(f"sub {above}, {above}, {below}")
        if values.rescaling is Rescaling.QUICK:
            self.double()
        # With a common shift, a third word is an immediate operand.
        in_registers = values.shared_words[: 2 if values.common_shift else 3]
        for register, word in zip(self.registers, in_registers, strict=False):
            self.code.constant(register, word)
        # Channels take turns at the free registers, so that loads can run ahead.
        needed = values.header_words - 1 if values.common_shift else 4
        for channel in range(self.channels):
            first = 0 if values.shared_words else channel % (len(free) // needed) * needed
            self.rescale_channel(channel, free[first:])

    def rescale_channel(self, channel: int, held: tuple[str, ...]) -> None:
        words, totals = self.values.header_words - 1, self.sums[channel :: self.channels]
        for number in range(words):
            offset = 4 * (self.channels + words * channel + number)
            self.code.load(held[number], RECORD_POINTER, offset)
        for total in totals:
            if self.values.rescaling is Rescaling.RAISED:
                self.bring_to_common_shift(total, held, is_high=self.stacked and channel % 2 == 1)
            self.rescale(total, held[:4])
        for total in totals:
            self.clamp(total)

    def bring_to_common_shift(self, total: str, held: tuple[str, ...], is_high: bool) -> None:
        """The higher of two stacked sums is 8 bits too large, and so is shifted down."""
        if shared := self.values.shared_words:
            bits = f"#{8 - shared[2] if is_high else shared[2]}"
        else:
            bits = held[2]
        self.code.emit(f"{'asr' if is_high else 'lsl'} {total}, {total}, {bits}")

    def double(self) -> None:
        """Doubles each sum. The higher of two stacked sums is also divided by 256."""
        if self.stacked:
            for above in self.sums[1::2]:
                self.code.emit(f"asr {above}, {above}, #7")
        for total in self.sums[::2] if self.stacked else self.sums:
            self.code.emit(f"add {total}, {total}", 2)

    def rescale(self, total: str, held: tuple[str, ...]) -> None:
        if self.values.rescaling is Rescaling.GENERAL:
            self.rescale_generally(total, held)
            return
        if self.values.common_shift:
            self.code.emit(f"smmla {total}, {total}, {', '.join(held[:2])}")
            return
        multiplier, right, rounding, temporary = held
        # Negative halves round down, which cannot matter if negative results are clamped.
        if self.node.clamp[0] < self.node.output_zero_point:
            self.code.emit(f"add {temporary}, {rounding}, {total}, asr #31")
            rounding = temporary
        self.code.emit(f"smmlar {total}, {total}, {multiplier}, {rounding}")
        self.code.emit(f"asr {total}, {total}, {right}")

    def rescale_generally(self, total: str, held: tuple[str, ...]) -> None:
        multiplier, right, left, low = held
        for instruction in (
            f"lsl {total}, {total}, {left}",
            f"smull {low}, {total}, {total}, {multiplier}",
            f"adds {low}, {low}, #0x40000000",
            f"adc {total}, {total}, #0",
            f"adds {low}, {low}, {low}",
            f"adc {total}, {total}, {total}",
            # This clears the carry, which a shift by zero then leaves alone.
            f"cmn {right}, #0",
            "it ne",
            f"addne {total}, {total}, {total}, asr #31",
            f"asrs {total}, {total}, {right}",
            f"adc {total}, {total}, #0",
            f"add {total}, {total}, #{self.node.output_zero_point + self.target.excess}",
        ):
            self.code.emit(instruction, 2 if instruction == "it ne" else 4, pinned=True)

    def clamp(self, total: str) -> None:
        (low, high), excess = self.node.clamp, self.target.excess
        saturate = f"{'usat' if excess else 'ssat'} {total}, #8, {total}"
        if self.values.common_shift:
            self.code.emit(f"{saturate}, asr #{self.values.common_shift}")
        elif low == -128 or high == 127:
            self.code.emit(saturate)
        if low > -128:
            self.limit(total, "lt", f"#{low + excess}")
        if high < 127:
            self.limit(total, "gt", f"#{high + excess}")


class WinogradWriter(DspWriter):
    """Makes two rows of outputs from four rows of products instead of six, with the same result.

    This is Winograd's F(2, 3) down the rows. From input rows d0 to d3, `winograd.c.j2` has made
    d1 + d2, d2 - d1, d0 - d2 and d3 - d1, whose sums with the four rows of weights are m0 to m3.
    The upper outputs are m0 + m1 + m2, and the lower ones m0 - m1 + m3.
    """

    registers = ("r2", "r3", "r4", "lr", *(f"r{number}" for number in range(5, 13)))
    rows_per_sum = 2
    output_instructions = 13

    @staticmethod
    def accepts(node: Convolution) -> bool:
        footprint = node.footprint
        down_the_rows = footprint.size[0], footprint.stride[0], footprint.dilation[0]
        if down_the_rows != (3, 1, 1) or node.extent[0] <= 1:
            return False
        return not node.result.is_float and node.weights.shape[3] > 1 and rescales_quickly(node)

    def compute(self, tile: Tile, start: int, outputs: list[int], item_bytes: int) -> None:
        code, weights = self.code, 4 * self.channels * self.values.header_words
        steps = {INPUT_POINTER: 2 * self.source.row, RECORD_POINTER: self.taps.nbytes}
        slots = {total: f"[sp, #{4 * (STACK_SLOTS + at)}]" for at, total in enumerate(self.sums)}
        with code.spilled(OUTPUT_POINTER):
            self.load_bias(is_shared_at_once=True)
            with code.routine(4, steps) as add_next_row:
                self.sum_taps(tile, start, weights)
            add_next_row()
            for total, slot in slots.items():
                code.emit(f"str {total}, {slot}")
            add_next_row()
            for (total, slot), spare in zip(slots.items(), itertools.cycle(self.free[:4])):
                code.emit(f"ldr {spare}, {slot}")
                code.emit(f"rsb {spare}, {total}, {spare}, lsl #1")
                code.emit(f"str {spare}, {slot}")
            add_next_row()
            code.point(RECORD_POINTER, 0)
            self.rescale_all()
        self.store_all(outputs, item_bytes)
        with code.spilled(OUTPUT_POINTER):
            for total, slot in slots.items():
                code.emit(f"ldr {total}, {slot}")
            code.point(RECORD_POINTER, 3 * self.taps.nbytes)
            add_next_row()
            code.point(RECORD_POINTER, 0)
            self.rescale_all()
        self.store_all([offset + self.target.row * item_bytes for offset in outputs], item_bytes)
