"""Searches for a convolution's fastest tile, unrolling and storage of weights, on any core."""

import enum
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler.cores.core import Processor
from soundstudy.compiler.cores.kernel import Writer
from soundstudy.compiler.cores.records import (
    Constants,
    Rescaling,
    constants,
    pack,
    record_bytes,
    widened_words,
)
from soundstudy.compiler.cores.tiles import Reduction, Storage, Tile, boxes, reduction
from soundstudy.compiler.cores.timing import InstructionCounts
from soundstudy.compiler.nodes import Convolution, Layout, Pair, operand_layout, plain_layout

# What a byte of flash is worth, so that weights are not stored twice as wide for a trifle.
CYCLES_PER_FLASH_BYTE = 0.2
_CALL_CYCLES = 36
_LOOP_CYCLES = 8
# The search tries more tiles for a slower layer: one more for each _CYCLES_PER_TRY that it takes.
_CYCLES_PER_TRY = 15_000
_FEWEST_TRIED, _MOST_TRIED = 2, 12
_TRIED_PER_TIMED = 3
_GUESS_MARGIN = 1.08
# How much code a kernel may have.
_SMALL_CODE_BYTES = 450  # when flash is short
_USUAL_CODE_BYTES = 1000  # without a useful instruction cache
_MOST_CODE_BYTES = 2000
# The C that calls a kernel, and that copies its record, shares the instruction cache with it.
_CALLER_BYTES, _COPIER_BYTES = 40, 200
_PORTABLE_SUMS = 8


class Spending(enum.Enum):
    """How much flash may be spent on speed. The compiler tries these in turn."""

    MOST = "weights may be stored in Winograd's form, nearly three times as large"
    SOME = "int8 weights may be stored as 16 bits"
    LEAST = "each weight is stored once in its own type, and there is little code"


class KernelShape(NamedTuple):
    tile: Tile
    storage: Storage
    max_taps: int
    """The most taps that are unrolled."""


@dataclass(frozen=True)
class Tiling:
    """A kernel's shape, with its estimated costs."""

    shape: KernelShape
    cycles: float
    setup_cycles: float
    """The cycles that are spent again for each strip."""
    scratch_bytes: int
    flash_bytes: int

    @property
    def cost(self) -> float:
        return self.cycles + self.setup_cycles + CYCLES_PER_FLASH_BYTE * self.flash_bytes


@dataclass(frozen=True)
class TileCode:
    """The kernel and the records for consecutive tiles of `channels` output channels each."""

    channels: int
    assembly: list[str]
    assembly_without_r9: list[str] | None
    """For a build that reserves r9, unless `assembly` leaves it alone too."""
    records: NDArray[np.uint32]
    copied: bool
    widened_words: int


_SEARCHED: dict[object, list[Tiling]] = {}


def tilings(node: Convolution, processor: Processor, spending: Spending) -> list[Tiling]:
    """Returns the fastest tiling that needs no extra RAM, then each that more RAM makes faster."""
    if processor.writer(node) is None:
        return [_portable_tiling(node)]
    source = operand_layout(node)
    groups = [
        {storage: constants(node, source, storage) for storage in storages}
        for storages in _storages(node, processor, spending)
    ]
    is_small = spending is Spending.LEAST
    key = processor, is_small, *_search_key(node, groups)
    if key not in _SEARCHED:
        found: list[Tiling] = []
        for group in groups:
            writer = _writer(node, processor, next(iter(group)))
            search = _TileSearch(node, processor, writer, is_small)
            if faster := search.fastest(group, found[-1].cost if found else math.inf):
                found.append(faster)
        _SEARCHED[key] = found
    return _SEARCHED[key]


def _search_key(node: Convolution, groups: list[dict[Storage, Constants]]) -> tuple[object, ...]:
    """Returns all that the search reads. A study's folds differ in weights, but seldom in this."""
    shapes = node.weights.shape, node.input_shape, node.output_shape, node.extent, node.footprint
    ranges = node.clamp, node.input_zero_point, node.output_zero_point
    forms = [
        (storage, values.rescaling, values.stackable, values.header_words)
        for group in groups
        for storage, values in group.items()
    ]
    return *shapes, *ranges, *forms


def _storages(node: Convolution, processor: Processor, spending: Spending) -> list[list[Storage]]:
    """Returns the ways to store weights, in groups from the least RAM to the most."""
    in_flash, in_ram = [], []
    if not node.result.is_float:
        in_flash += [Storage(packed=True, copied=False)]
        in_ram += [Storage(packed=True, copied=True)]
        in_ram += [Storage(packed=False, copied=True, widened=True)]
    if node.result.is_float or spending is not Spending.LEAST:
        in_flash += [Storage(packed=False, copied=False)]
        in_ram += [Storage(packed=False, copied=True)]
    winograd = processor.core.instruction_set.winograd_writer
    if spending is Spending.MOST and winograd and winograd.accepts(node):
        transformed = Storage(packed=False, copied=False, winograd=True)
        return [in_flash, in_ram, [transformed], [transformed._replace(copied=True)]]
    return [in_flash, in_ram]


def _writer(node: Convolution, processor: Processor, storage: Storage) -> type[Writer]:
    special = processor.core.instruction_set.winograd_writer
    writer = special if storage.winograd else processor.writer(node)
    assert writer
    return writer


def tile_code(
    node: Convolution,
    processor: Processor,
    shape: KernelShape,
    extent: Pair,
    source: Layout,
    target: Layout,
) -> list[TileCode]:
    """Returns the code for whole tiles of channels, and then for any channels that are left."""
    writer, core = _writer(node, processor, shape.storage), processor.core.pipeline
    values = constants(node, source, shape.storage, target.excess)

    def assembly(taps: Reduction, without_r9: bool) -> list[str]:
        written = writer(node, values, taps, (source, target), core, without_r9).write(extent)
        return written.finish()[0]

    return [
        TileCode(
            taps.body.tile.channels,
            assembly(taps, without_r9=False),
            assembly(taps, without_r9=True) if "r9" in writer.registers else None,
            pack(values, taps, channels),
            shape.storage.copied,
            widened_words(taps),
        )
        for channels, taps in _parts(node, source, shape)
    ]


def _parts(
    node: Convolution, source: Layout, shape: KernelShape
) -> Iterator[tuple[range, Reduction]]:
    """The channels that fill whole tiles, then any that are left."""
    left = node.channels % shape.tile.channels
    whole = node.channels - left
    yield range(whole), reduction(node, source, *shape)
    if left:
        narrow = shape._replace(tile=shape.tile._replace(channels=left))
        yield range(whole, node.channels), reduction(node, source, *narrow)


def _tiles(node: Convolution, extent: Pair, most_sums: int) -> Iterator[Tile]:
    """Yields every tile that fits the registers, the image and one group of channels."""
    # After an odd number of int8 channels, the next tile would start inside a pair.
    widths = range(1, 9) if node.result.is_float else (1, 2, 4, 6, 8)
    most_channels = 1 if node.depthwise else node.channels
    heights, lengths = (range(1, min(size, 8) + 1) for size in extent)
    for channels, rows, columns in itertools.product(widths, heights, lengths):
        in_one_group = node.group_channels == node.channels or node.group_channels % channels == 0
        if in_one_group and channels <= most_channels and channels * rows * columns <= most_sums:
            yield Tile(channels, rows, columns)


def _portable_tiling(node: Convolution) -> Tiling:
    """Counts the instructions of a plain processor. The last tile overlaps the one before it."""

    def instructions(tile: Tile) -> int:
        sizes = zip((node.channels, *node.extent), tile, strict=True)
        per_tap = tile.channels + tile.rows * tile.columns + 2 * math.prod(tile) + 1
        return math.prod(-(-total // size) for total, size in sizes) * per_tap

    tile = min(_tiles(node, node.extent, _PORTABLE_SUMS), key=instructions)
    taps = node.weights[0].size
    cycles = instructions(tile) * taps + 20 * node.channels * math.prod(node.extent)
    flash_bytes = node.weights.nbytes + 12 * node.channels + _USUAL_CODE_BYTES
    shape = KernelShape(tile, Storage(packed=False, copied=False), taps)
    return Tiling(shape, cycles, setup_cycles=0, scratch_bytes=0, flash_bytes=flash_bytes)


class _TileSearch:
    """Guesses at every tile, writes the most promising, and times the best of those exactly."""

    def __init__(
        self, node: Convolution, processor: Processor, writer: type[Writer], small: bool
    ) -> None:
        self.node, self.writer, self.core = node, writer, processor.core.pipeline
        self.flash = processor.flash
        self.cache_bytes = self.flash.code_cache_bytes - 24
        if small:
            self.room_bytes = _SMALL_CODE_BYTES
        elif self.cache_bytes < _SMALL_CODE_BYTES:
            self.room_bytes = _USUAL_CODE_BYTES
        else:
            self.room_bytes = min(self.cache_bytes, _MOST_CODE_BYTES)
        self.source = operand_layout(node)
        self.extent = -(-node.extent[0] // writer.rows_per_sum), node.extent[1]
        self.padded_share = node.padded_share if node.form == "pairs" and node.input_excess else 0
        self.target = plain_layout(node.result.dtype, *node.output_shape)

    def fastest(self, values: dict[Storage, Constants], cost_to_beat: float) -> Tiling | None:
        guesses = [
            (self.guess(tile, storage, values[storage]), tile, storage)
            for storage in values
            for tile in _tiles(self.node, self.extent, self.writer.most_sums(storage))
            if self.keeps_pairs(tile)
        ]
        written: list[Tiling] = []
        guesses.sort()
        tries = min(_FEWEST_TRIED + int(guesses[0][0] / _CYCLES_PER_TRY), _MOST_TRIED)
        for guess, tile, storage in guesses[:tries]:
            if guess > _GUESS_MARGIN * min([cost_to_beat, *(each.cost for each in written)]):
                break
            written += self.unrollings(tile, storage, values[storage])
        written.sort(key=lambda tiling: tiling.cost)
        if tries >= 2 * _TRIED_PER_TIMED:
            written = [
                self.measure(tiling.shape, values[tiling.shape.storage], exactly=True)[0]
                for tiling in written[: tries // _TRIED_PER_TIMED]
                if tiling.cost < _GUESS_MARGIN * written[0].cost
            ]
        best = min(written, key=lambda tiling: tiling.cost, default=None)
        return best if best and best.cost < cost_to_beat else None

    def keeps_pairs(self, tile: Tile) -> bool:
        """Whether the next tile along a row starts on a word."""
        step = tile.columns * self.node.footprint.stride[1] * self.source.column
        return self.node.result.is_float or step % 2 == 0 or tile.columns == self.node.extent[1]

    def fetch_cycles(self, storage: Storage, nbytes: float) -> tuple[float, float]:
        """What a record of this size in RAM costs for each tile, and for each call of a kernel."""
        in_flash = nbytes / (1 + storage.widened)
        stalls = self.flash.data_cycles_per_byte * in_flash
        if storage.copied:
            words, unpacking = in_flash / 4, self.writer.unpacking_instructions * storage.widened
            moves = InstructionCounts(
                0, words, words / 4, words * (1 + unpacking) * (1 + storage.widened)
            )
            looping = words * storage.widened
            return 0, _CALL_CYCLES + 60 + stalls + self.core.least_cycles(moves) + looping
        is_cached = nbytes <= self.flash.data_cache_bytes
        return (0, _CALL_CYCLES + stalls) if is_cached else (stalls, _CALL_CYCLES)

    def per_tap(
        self, tile: Tile, storage: Storage, values: Constants, unrolled_taps: int
    ) -> InstructionCounts:
        """Estimates the instructions that a tile spends on each tap."""
        footprint, writer = self.node.footprint, self.writer
        planar = not self.node.result.is_float and self.source.column == 1
        stacked = values.stacked(tile.channels)
        # Neighbouring outputs share inputs, but only among taps that are written out together.
        width = min(footprint.size[1], max(unrolled_taps // self.source.column, 1))
        step, per_word = footprint.stride[1], 2 if planar else 1
        products = math.ceil(width / per_word)
        if each := writer.step_counts(tile, storage):
            return InstructionCounts(
                *(count * products / (width * self.source.column) for count in each)
            )
        span = (tile.columns - 1) * step + (width - 1) * footprint.dilation[1] + 1
        inputs = tile.rows * min(tile.columns * products, math.ceil(span / per_word))
        both_parities = planar and step % 2 and tile.columns > 1
        weights: float = tile.channels * (max(width - 1, 1) if both_parities else products)
        multiplies = products * math.prod(tile) * writer.product_instructions
        unpacking = 0.0
        if storage.packed:
            unpacking = writer.unpacking_instructions * weights / (1 + stacked)
            weights /= 2
        free = len(writer.registers) - math.prod(tile) - (storage.packed and not stacked)
        # Sharing also takes registers: for a row's weights, or for the inputs that slide by them.
        held = min(weights, tile.rows * math.ceil(tile.columns * step / per_word))
        if held >= free:
            inputs = tile.rows * tile.columns * products
        loads = weights + inputs
        counts = multiplies, loads, loads / min(free, max(free + 1 - held, 2)), unpacking
        return InstructionCounts(*(count / (width * self.source.column) for count in counts))

    def unrolled_taps(
        self, tile: Tile, storage: Storage, values: Constants, room_bytes: int
    ) -> int:
        """Returns how many taps can be unrolled in this much code."""
        taps, writer = values.weights.shape[1] // storage.phases, self.writer
        per_output = writer.instruction_bytes * writer.output_instructions + 3
        left = room_bytes - 40 - per_output * math.prod(tile) - 10 * tile.channels
        per_tap = writer.instruction_bytes * sum(self.per_tap(tile, storage, values, taps))
        return min(max(int(left / per_tap), 1), taps)

    def guess(self, tile: Tile, storage: Storage, values: Constants) -> float:
        """Estimates a tile's cost without writing its code."""
        node, taps, is_float = self.node, values.weights.shape[1], self.node.result.is_float
        weight_bytes = 4 if is_float else 1 if storage.packed else 2
        nbytes = tile.channels * (taps * weight_bytes + 4 * values.header_words)
        per_tile, cycles = self.fetch_cycles(storage, nbytes)
        written = self.unrolled_taps(tile, storage, values, self.room_bytes)
        if written < taps:
            per_tile += _LOOP_CYCLES * taps / written + math.prod(tile)
        per_output = self.writer.output_instructions
        if values.rescaling is Rescaling.QUICK:
            per_output += 1
        elif values.rescaling is Rescaling.COMMON_SHIFT:
            per_output -= 1
        skipped = self.padded_share if self.extent[1] < 2 * tile.columns else 0
        for box in boxes(self.extent, tile):
            counts = self.per_tap(box.tile, storage, values, written)
            # Beyond a load's reach, the pointer has to be moved to and fro.
            far = (box.tile.rows - 1) * node.footprint.stride[0] * self.source.row
            if far * self.source.item_bytes > (1020 if is_float else 4095):
                counts = counts._replace(others=counts.others + min(counts.loads, box.tile.rows))
            others = per_output * math.prod(box.tile) + 4 * tile.channels + _LOOP_CYCLES
            in_all = taps * (1 - skipped) * self.core.least_cycles(counts) + per_tile
            in_all += self.core.least_cycles(InstructionCounts(others=others))
            cycles += math.prod(box.counts) * in_all
        stored = nbytes / (1 + storage.widened)
        return (cycles + CYCLES_PER_FLASH_BYTE * stored) * node.channels / tile.channels

    def unrollings(self, tile: Tile, storage: Storage, values: Constants) -> Iterator[Tiling]:
        """Shortens the code until the main tile fits the instruction cache, then until all does."""
        max_taps = self.unrolled_taps(tile, storage, values, int(1.1 * self.room_bytes))
        for _ in range(4):
            tiling, sizes, unrolled_taps = self.measure(
                KernelShape(tile, storage, max_taps), values
            )
            yield tiling
            too_large = [size for size in sizes if size > self.room_bytes]
            if not too_large or unrolled_taps <= 2:
                return
            max_taps = min(unrolled_taps - 1, unrolled_taps * self.room_bytes // too_large[0])

    def measure(
        self, shape: KernelShape, values: Constants, exactly: bool = False
    ) -> tuple[Tiling, Pair, int]:
        """Writes a kernel, and returns its costs.

        It also returns the code's bytes, for the main tile and in all, and the taps unrolled.
        """
        node = self.node
        cycles = setup = 0.0
        flash_bytes = scratch_bytes = 0
        tiles = [math.prod(box.counts) for box in boxes(self.extent, shape.tile)]
        for channels, taps in reversed(list(_parts(node, self.source, shape))):
            writer = self.writer(node, values, taps, (self.source, self.target), self.core)
            code = writer.write(node.extent)
            calls = len(channels) // taps.body.tile.channels
            nbytes, widened = record_bytes(values, taps), widened_words(taps)
            per_tile, per_call = self.fetch_cycles(shape.storage, nbytes)
            in_all = code.nbytes + _CALLER_BYTES
            if shape.storage.copied:
                in_all += _COPIER_BYTES
                scratch_bytes = max(scratch_bytes, nbytes)
            refilled: float = in_all * (calls if in_all > self.cache_bytes else 1)
            if code.box_bytes[0] > self.cache_bytes:
                # Each tile refills the cache, and an inner loop may not stay in it either.
                turns = math.prod(loop.turns for loop in taps.loops)
                refilled += calls * tiles[0] * code.box_bytes[0] * (1 + (turns - 1) / 8)
            own_cycles = code.finish()[1] if exactly else code.least_cycles()
            cycles += calls * (own_cycles + per_tile * sum(tiles))
            setup += calls * per_call + self.flash.code_cycles_per_byte * refilled
            flash_bytes += code.nbytes + calls * (nbytes - 4 * widened)
        # Where pairs of rows overlap, it is the plan that counts the row that is computed twice.
        cycles *= node.extent[0] / (self.extent[0] * self.writer.rows_per_sum)
        tiling = Tiling(shape, cycles, setup, scratch_bytes, flash_bytes)
        return tiling, (code.box_bytes[0], in_all), len(taps.body.offsets) + len(taps.tail.offsets)
