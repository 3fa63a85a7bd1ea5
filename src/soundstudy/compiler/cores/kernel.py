"""Writes the assembly function that computes one tile of channels over a whole image.

Its arguments are the input, the channels' record and the output.
"""

import itertools
import math
from contextlib import ExitStack

from soundstudy.compiler.cores.assembler import (
    FRAME_BYTES,
    INPUT_POINTER,
    OUTPUT_POINTER,
    RECORD_POINTER,
    Assembler,
)
from soundstudy.compiler.cores.records import Constants
from soundstudy.compiler.cores.tiles import (
    INPUT,
    Box,
    InTurn,
    Product,
    Reduction,
    Storage,
    Tile,
    Unrolled,
    boxes,
    schedule,
)
from soundstudy.compiler.cores.timing import CorePipeline, InstructionCounts
from soundstudy.compiler.nodes import Convolution, Layout, OperandForm, Pair

Ready = list[tuple[Product, str, str]]
"""Products whose operands are loaded, each with its input's and its weight's register."""
# With r9 left alone. The first three never hold a sum.
_WITHOUT_R9 = ("r2", "r3", "lr", *(f"r{number}" for number in range(4, 13) if number != 9))


class Writer:
    """The loops over an image and its taps. A subclass adds one instruction set's arithmetic."""

    form: OperandForm = "pairs"
    assembler = Assembler
    registers: tuple[str, ...]
    """Operands take them from the front and accumulators from the back."""
    move: str
    in_turn: InTurn
    reserved: int
    """Registers just before the accumulators that `multiply` uses."""
    rows_per_sum = 1
    """How many rows of outputs each row of a tile stands for."""
    # For the search's first guess at a tile's cost:
    product_instructions = 1
    unpacking_instructions = 1
    output_instructions = 4
    instruction_bytes = 3.3

    def __init__(
        self,
        node: Convolution,
        values: Constants,
        taps: Reduction,
        layouts: tuple[Layout, Layout],
        core: type[CorePipeline],
        without_r9: bool = False,
    ) -> None:
        if without_r9 and "r9" in self.registers:
            self.registers = _WITHOUT_R9
        self.kept = ", ".join(f"r{n}" for n in range(4, 12) if n != 9 or "r9" in self.registers)
        self.node, self.values, self.taps = node, values, taps
        self.source, self.target = layouts
        self.storage, self.channels = taps.body.storage, taps.body.tile.channels
        self.code = self.assembler(core, record_in_flash=not self.storage.copied)
        self.sums: list[str] = []
        self.has_whole_rows = False
        self.knows_columns = False
        """Whether the code at hand always runs on the same columns of the image."""
        self.widened: dict[str, tuple[str, int]] = {}
        """Registers that hold widened weights, each with their word's register and its part."""
        self.unset: dict[str, str] = {}
        """Accumulators that have yet to take their bias from another one."""

    @staticmethod
    def accepts(node: Convolution) -> bool:
        raise NotImplementedError

    @staticmethod
    def most_sums(storage: Storage) -> int:
        """Returns how many outputs a tile can have."""
        raise NotImplementedError

    @staticmethod
    def input_excess(node: Convolution) -> int:
        """Returns what the kernel wants added to each int8 input."""
        return 0

    @staticmethod
    def step_counts(tile: Tile, storage: Storage) -> InstructionCounts | None:
        """Returns the instructions for one product of each sum, unless `schedule` shares loads."""
        return None

    def write(self, extent: Pair) -> Assembler:
        self.begin()
        self.has_whole_rows = extent[1] == self.node.extent[1]
        for box in boxes((-(-extent[0] // self.rows_per_sum), extent[1]), self.taps.body.tile):
            before = self.code.nbytes
            self.box(box)
            self.code.box_bytes.append(self.code.nbytes - before)
        self.end()
        return self.code

    def begin(self) -> None:
        self.code.emit(f"push {{{self.kept}, lr}}", pinned=True)
        self.code.emit(f"subw sp, sp, #{FRAME_BYTES}", pinned=True)

    def end(self) -> None:
        self.code.emit(f"addw sp, sp, #{FRAME_BYTES}", pinned=True)
        self.code.emit(f"pop {{{self.kept}, pc}}", pinned=True)

    def multiply(self, ready: Ready) -> None:
        raise NotImplementedError

    def finish_unrolled(self) -> None:
        """Completes whatever `multiply` has left for later."""

    def compute(self, tile: Tile, start: int, outputs: list[int], item_bytes: int) -> None:
        """Writes one tile. `start` and `outputs` are the offsets of its input and outputs."""
        raise NotImplementedError

    def box(self, box: Box) -> None:
        """Writes the loops over a rectangle of equal tiles."""
        top, left = box.corner
        tile, code, target = box.tile, self.code, self.target
        down, across = (stride * self.source.item_bytes for stride in self.taps.body.pixel_strides)
        start = top * down + left * across
        item_bytes = target.item_bytes
        outputs = [
            target.offset(self.rows_per_sum * (top + row), left + column, channel) * item_bytes
            for row, column in tile.pixels
            for channel in range(tile.channels)
        ]
        code.point(INPUT_POINTER, start)
        code.point(OUTPUT_POINTER, outputs[0])
        steps_down = {
            INPUT_POINTER: tile.rows * down,
            OUTPUT_POINTER: tile.rows * self.rows_per_sum * target.row * item_bytes,
        }
        steps_across = {
            INPUT_POINTER: tile.columns * across,
            OUTPUT_POINTER: tile.columns * target.column * item_bytes,
        }
        self.sums = list(self.registers[-math.prod(tile) :])
        self.knows_columns = self.has_whole_rows and box.counts[1] == 1
        with code.loop(box.counts[0], steps_down), code.loop(box.counts[1], steps_across):
            self.compute(tile, start, outputs, item_bytes)

    def accumulate(self, tile: Tile, start: int) -> None:
        self.load_bias(is_shared_at_once=any(loop.turns > 1 for loop in self.taps.loops))
        self.sum_taps(tile, start, 4 * self.channels * self.values.header_words)
        self.code.point(RECORD_POINTER, 0)

    def load_bias(self, is_shared_at_once: bool) -> None:
        # The last pixel is the last to need the bias, so the others can read it from there.
        leaders = self.sums[-self.channels :]
        others = self.sums[: -self.channels]
        self.unset = dict(zip(others, itertools.cycle(leaders)))
        for channel, register in enumerate(leaders):
            self.code.load(register, RECORD_POINTER, 4 * channel)
        if is_shared_at_once:
            self.share_all_biases()

    def sum_taps(self, tile: Tile, start: int, weights: int) -> None:
        """`start` and `weights` are the offsets of the tile's first input and first weight."""
        taps = self.taps
        with ExitStack() as outer_loops:
            for level, loop in enumerate(taps.loops[:-1]):
                outer_loops.enter_context(self.code.loop(loop.turns, self.loop_steps(level)))
            turns = taps.loops[-1].turns
            steps = self.loop_steps(len(taps.loops) - 1)
            with self.code.loop(turns, steps):
                self.unrolled(taps.body, tile, start, weights)
            start += turns * steps[INPUT_POINTER]
            weights += turns * steps[RECORD_POINTER]
            self.unrolled(taps.tail, tile, start, weights)
        # A pixel that reads only padding has had no product to take its bias with.
        self.share_all_biases()

    def loop_steps(self, level: int) -> dict[str, int]:
        """Returns how many bytes the pointers move in one turn of a loop over taps."""
        return {
            RECORD_POINTER: self.taps.step_bytes(level),
            INPUT_POINTER: self.taps.loops[level].input_stride * self.source.item_bytes,
        }

    def needed(self, products: tuple[Product, ...], start: int) -> tuple[Product, ...]:
        """Leaves out the products that are known to be zero."""
        return products

    def unrolled(self, taps: Unrolled, tile: Tile, start: int, weights: int) -> None:
        """Writes the loads and multiplications of some taps, without a loop."""
        names = self.registers[: len(self.registers) - len(self.sums) - self.reserved]
        for batch in schedule(self.needed(taps.products(tile), start), len(names), self.in_turn):
            # Inputs go first, since a load from RAM does not pipeline behind one from flash.
            for (kind, word), number in sorted(batch.loads, key=lambda load: load[0][0]):
                self.forget_widened(names[number])
                if kind == INPUT:
                    self.code.load(names[number], INPUT_POINTER, start + 4 * word)
                else:
                    self.code.load(names[number], RECORD_POINTER, weights + 4 * word)
            self.multiply([(product, names[a], names[b]) for product, a, b in batch.products])
        self.finish_unrolled()

    def forget_widened(self, word: str) -> None:
        self.widened = {name: made for name, made in self.widened.items() if made[0] != word}

    def spare(self, number: int) -> str:
        return self.registers[-len(self.sums) - 1 - number]

    def share_bias(self, leader: str) -> None:
        for register in [r for r, source in self.unset.items() if source == leader]:
            self.code.emit(f"{self.move} {register}, {self.unset.pop(register)}")

    def share_all_biases(self) -> None:
        for leader in self.sums[-self.channels :]:
            self.share_bias(leader)

    def store_all(self, outputs: list[int], item_bytes: int) -> None:
        for offset, total in sorted(zip(outputs, self.sums, strict=True)):
            self.code.store(total, offset, item_bytes)

    def addend(self, register: str) -> str:
        """Returns the register that holds an accumulator's sum so far, or else its bias."""
        self.share_bias(register)
        return self.unset.pop(register, register)

    def limit(self, register: str, condition: str, bound: str) -> None:
        self.code.emit(f"cmp {register}, {bound}", pinned=True)
        self.code.emit(f"it {condition}", 2, pinned=True)
        self.code.emit(f"mov{condition} {register}, {bound}", pinned=True)
