"""Writes int8 kernels for cores that have only 16-bit instructions and a 32-bit product.

One multiplication still makes two products. With X = x0 + 65536 x1 and W = w1 + 65536 w0, the
upper half of X W is x0 w0 + x1 w1. The lower half, x0 w1, is too small to outlast rounding.
Inputs, and weights of one byte, are stored with 128 added, so that one subtraction from a whole
word puts it in that form.
"""

import itertools
import math
from functools import partial
from operator import attrgetter

from soundstudy.compiler.cores.assembler import (
    FRAME_BYTES,
    INPUT_POINTER,
    OUTPUT_POINTER,
    RECORD_POINTER,
    TEMPORARY,
    Assembler,
    Line,
)
from soundstudy.compiler.cores.kernel import Writer
from soundstudy.compiler.cores.records import rescales_quickly
from soundstudy.compiler.cores.tiles import Product, Storage, Tile, Unrolled
from soundstudy.compiler.cores.timing import Instruction, InstructionCounts
from soundstudy.compiler.nodes import Convolution

_HELD, _PACKED_WORD, _BYTE_MASK, _LESS_EXCESS = "r2", "r4", "r5", "ip"
_CONDITIONAL_REACH_BYTES, _BRANCH_REACH_BYTES = 250, 2040


class Thumb1Assembler(Assembler):
    """Nothing is reordered, since all instructions set the flags and none waits for another."""

    def emit(self, text: str, nbytes: int = 2, pinned: bool = True) -> None:
        super().emit(text, 2, True)

    def constant(self, register: str, value: int) -> None:
        """Builds a number from its bytes, which is quicker than reading it from flash."""
        rest = abs(value)
        shift = max(rest.bit_length() - 8, 0)
        self.emit(f"movs {register}, #{rest >> shift}")
        while shift:
            rest %= 1 << shift
            lower = max(rest.bit_length() - 8, 0)
            self.emit(f"lsls {register}, {register}, #{shift - lower}")
            if rest:
                self.emit(f"adds {register}, #{rest >> lower}")
            shift = lower
        if value < 0:
            self.emit(f"rsbs {register}, {register}, #0")

    def add(self, result: str, source: str, amount: int) -> None:
        """A large amount passes through the temporary register."""
        name = "adds" if amount > 0 else "subs"
        if result != source or abs(amount) > 3 * 255:
            self.constant(TEMPORARY, abs(amount))
            self.emit(f"{name} {result}, {source}, {TEMPORARY}")
            return
        for rest in range(abs(amount), 0, -255):
            self.emit(f"{name} {result}, #{min(rest, 255)}")

    def reach(self, name: str) -> tuple[int, int, int]:
        *_, highest = super().reach(name)
        return 0, highest, highest

    def branch(self, label: int, distance: int) -> list[Line]:
        if distance <= _CONDITIONAL_REACH_BYTES:
            return [Line(f"bne {label}b", 2, True)]
        name, nbytes = ("b", 2) if distance <= _BRANCH_REACH_BYTES else ("bl", 4)
        return [
            Line(f"beq {label}f", 2, True),
            Line(f"{name} {label}b", nbytes, True),
            Line(f"{label}:", 0, True),
        ]

    def aligned(self, run: list[Instruction], offset: int) -> list[Instruction]:
        return run


class Thumb1Writer(Writer):
    """One operand is held in a register while the others pass through the temporary one."""

    form = "crossed pairs"
    assembler = Thumb1Assembler
    registers = tuple(f"r{number}" for number in range(2, 8))
    move = "movs"
    unpacking_instructions = 3
    output_instructions = 30
    instruction_bytes = 2.0

    @staticmethod
    def accepts(node: Convolution) -> bool:
        """Two weights of -128 would overflow the upper half. Converters never write one."""
        return not node.result.is_float and node.weights.min() > -128 and rescales_quickly(node)

    @staticmethod
    def input_excess(node: Convolution) -> int:
        return 128

    @staticmethod
    def most_sums(storage: Storage) -> int:
        return 2 if storage.packed else 4

    @staticmethod
    def step_counts(tile: Tile, storage: Storage) -> InstructionCounts | None:
        sums, pixels = math.prod(tile), len(tile.pixels)
        weights = sums if tile.channels > 1 or storage.packed else 1
        loads = pixels + (weights / 2 if storage.packed else weights)
        unpacking = 3 * weights if storage.packed else 0
        return InstructionCounts(multiplies=sums, loads=loads, others=2 * sums + pixels + unpacking)

    def begin(self) -> None:
        self.code.emit("push {r4, r5, r6, r7, lr}")
        self.code.emit(f"sub sp, #{FRAME_BYTES}")
        self.code.constant(TEMPORARY, -0x0080_0080)
        self.code.emit(f"mov {_LESS_EXCESS}, {TEMPORARY}")
        if self.storage.packed:
            self.code.constant(_BYTE_MASK, 0x00FF_00FF)

    def end(self) -> None:
        self.code.emit(f"add sp, #{FRAME_BYTES}")
        self.code.emit("pop {r4, r5, r6, r7, pc}")

    def unrolled(self, taps: Unrolled, tile: Tile, start: int, weights: int) -> None:
        self.share_all_biases()
        if self.channels == 4 and not self.storage.packed:
            self.sum_four_channels(taps.products(tile), start, weights)
            return
        self.widened.clear()
        # One operand stays in a register for all the products that share it.
        if self.channels > 1 or self.storage.packed:
            key = attrgetter("tap", "input_word", "halves")
            hold = partial(self.load_input, _HELD, start=start)
            load = partial(self.load_weight, TEMPORARY, weights=weights)
        else:
            key = attrgetter("tap")
            hold = partial(self.load_weight, _HELD, weights=weights)
            load = partial(self.load_input, TEMPORARY, start=start)
        for _, group in itertools.groupby(sorted(taps.products(tile), key=key), key):
            sharing = list(group)
            hold(sharing[0])
            for product in sharing:
                load(product)
                self.add_product(TEMPORARY, product)

    def sum_four_channels(self, products: tuple[Product, ...], start: int, weights: int) -> None:
        """Loads weights two at a time. One takes the input pointer's register, saved in `lr`."""
        code, lent_at = self.code, None
        ordered = sorted(products, key=lambda product: product.weight_word)
        for first, second in zip(ordered[::2], ordered[1::2], strict=True):
            if first.accumulator == 0:
                if lent_at is not None:
                    code.emit(f"mov {INPUT_POINTER}, lr")
                self.load_input(_HELD, first, start)
                if lent_at != code.positions[INPUT_POINTER]:
                    lent_at = code.positions[INPUT_POINTER]
                    code.emit(f"mov lr, {INPUT_POINTER}")
            code.point(RECORD_POINTER, weights + 4 * first.weight_word)
            code.emit(f"ldm {RECORD_POINTER}!, {{{INPUT_POINTER}, {TEMPORARY}}}")
            code.positions[RECORD_POINTER] += 8
            self.add_product(INPUT_POINTER, first)
            self.add_product(TEMPORARY, second)
        if products:
            code.emit(f"mov {INPUT_POINTER}, lr")

    def add_product(self, register: str, product: Product) -> None:
        self.code.emit(f"muls {register}, {_HELD}, {register}")
        # The shift leaves its last bit in the carry, which rounds the sum.
        self.code.emit(f"asrs {register}, {register}, #16")
        self.code.emit(f"adcs {self.sums[product.accumulator]}, {register}")

    def load_input(self, register: str, product: Product, start: int) -> None:
        offset = start + 4 * product.input_word
        if not product.halves:
            self.code.load(register, INPUT_POINTER, offset)
            self.code.emit(f"add {register}, {_LESS_EXCESS}")
            return
        # A lone input goes into the half that meets its weight, and the other half is zero.
        self.code.access("ldrh", register, INPUT_POINTER, offset + 2 * (product.halves[0] == "t"))
        self.code.emit(f"subs {register}, #128")
        if product.halves[1] == "t":
            self.code.emit(f"lsls {register}, {register}, #16")

    def load_weight(self, register: str, product: Product, weights: int) -> None:
        offset = weights + 4 * product.weight_word
        if not self.storage.packed:
            self.code.load(register, RECORD_POINTER, offset)
            return
        if self.widened.get(_PACKED_WORD) != (RECORD_POINTER, offset):
            self.code.load(_PACKED_WORD, RECORD_POINTER, offset)
            self.widened[_PACKED_WORD] = RECORD_POINTER, offset
        shifted = f"lsrs {register}, {_PACKED_WORD}, #8"
        self.code.emit(shifted if product.unpacking else f"movs {register}, {_PACKED_WORD}")
        self.code.emit(f"ands {register}, {_BYTE_MASK}")
        self.code.emit(f"add {register}, {_LESS_EXCESS}")

    def compute(self, tile: Tile, start: int, outputs: list[int], item_bytes: int) -> None:
        with self.code.spilled(OUTPUT_POINTER):
            self.accumulate(tile, start)
            with self.code.spilled(INPUT_POINTER):
                for at, total in enumerate(self.sums):
                    self.rescale(total, 4 * (self.channels + 3 * (at % self.channels)))
                    self.clamp(total)
        self.store_all(outputs, item_bytes)

    def rescale(self, total: str, words: int) -> None:
        """Leaves the result in r2, less its rounding, which is in the carry."""
        rounds_negatives = self.node.clamp[0] < self.node.output_zero_point
        for instruction in (
            # The sum's signed halves, and their four products with the multiplier's halves.
            f"sxth r0, {total}",
            f"subs {total}, {total}, r0",
            f"asrs {total}, {total}, #16",
            f"ldr r3, [{RECORD_POINTER}, #{words}]",
            "movs r2, r0",
            "muls r2, r3, r2",
            "asrs r2, r2, #16",
            f"muls r3, {total}, r3",
            "adds r2, r2, r3",
            f"ldr r3, [{RECORD_POINTER}, #{words + 4}]",
            "muls r0, r3, r0",
            "adds r2, r2, r0",
            f"muls {total}, r3, {total}",
            "asrs r2, r2, #15",
            f"adcs r2, {total}",
            f"adds r2, r2, {total}",
            *(("asrs r0, r2, #31", "adds r2, r2, r0") if rounds_negatives else ()),
            f"ldr r3, [{RECORD_POINTER}, #{words + 8}]",
            "asrs r2, r3",
        ):
            self.code.emit(instruction)

    def clamp(self, total: str) -> None:
        """Counts from the lowest output and then from the highest, so that no branch is needed."""
        low, high = map(int, self.node.clamp)
        for instruction in (
            f"movs {total}, #{self.node.output_zero_point - low}",
            f"adcs {total}, r2",
            f"asrs r2, {total}, #31",
            f"bics {total}, r2",
            f"subs {total}, #{high - low}",
            f"asrs r2, {total}, #31",
            f"ands {total}, r2",
        ):
            self.code.emit(instruction)
        self.code.add(total, total, high + self.target.excess)
