"""Searches for a convolution's fastest tile, unrolling and storage of weights."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler import layout
from soundstudy.compiler.layout import Layout
from soundstudy.compiler.m4 import records
from soundstudy.compiler.m4.kernel import write_kernel
from soundstudy.compiler.m4.tiles import Reduction, Storage, Tile, boxes, reduction, tap_loops
from soundstudy.compiler.nodes import Convolution, Pair

# The STM32L4's flash accelerator. On other chips the code is as right, but may not be the fastest.
_CODE_CACHE_BYTES = 1000
_DATA_CACHE_BYTES = 232
_STALL_CYCLES_PER_BYTE = 0.5
_REFILL_CYCLES_PER_BYTE = 0.35

_CALL_CYCLES = 14
_TILES_TRIED = 5
_SMALL_CODE_BYTES = 400


@dataclass(frozen=True)
class Tiling:
    tile: Tile
    storage: Storage
    max_taps: int
    """The most taps that are written out without a loop."""
    cycles: float
    setup_cycles: float
    """Paid again for each strip."""
    scratch_bytes: int
    flash_bytes: int


@dataclass(frozen=True)
class TileCode:
    """The kernel and the records for consecutive tiles of `channels` output channels each."""

    channels: int
    assembly: list[str]
    records: NDArray[np.uint32]
    header_words: int
    copied: bool


def tilings(node: Convolution, small: bool) -> list[Tiling]:
    """The fastest without scratch RAM, then a faster one with it, if there is one.

    If `small`, flash holds each weight once in its own type, and little code.
    """
    search = _Search(node, small)
    storages = [Storage.WORDS] if node.result.is_float else [Storage.WORDS, Storage.BYTES]
    if small and not node.result.is_float:
        storages = [Storage.BYTES]
    direct = search.fastest(storages, math.inf)
    assert direct
    copied = search.fastest([Storage.COPIED], _total_cycles(direct))
    return [direct, copied] if copied else [direct]


def tile_code(
    node: Convolution, tiling: Tiling, extent: Pair, source: Layout, target: Layout
) -> list[TileCode]:
    values = records.constants(node, source)
    return [
        TileCode(
            taps.body.tile.channels,
            write_kernel(node, values, taps, extent, source, target).lines,
            records.pack(values, taps, channels),
            values.header_words * taps.body.tile.channels,
            tiling.storage is Storage.COPIED,
        )
        for channels, taps in _parts(node, source, tiling.tile, tiling.storage, tiling.max_taps)
    ]


def _parts(
    node: Convolution, source: Layout, tile: Tile, storage: Storage, max_taps: int
) -> Iterator[tuple[range, Reduction]]:
    """The channels that fill whole tiles, then any that are left."""
    left = node.channels % tile.channels
    whole = node.channels - left
    yield range(whole), reduction(node, source, tile, storage, max_taps)
    if left:
        narrow = tile._replace(channels=left)
        yield range(whole, node.channels), reduction(node, source, narrow, storage, max_taps)


def _total_cycles(tiling: Tiling) -> float:
    return tiling.cycles + tiling.setup_cycles


class _Search:
    """Ranks all tiles by a rough formula, then writes the code for the best few and counts."""

    def __init__(self, node: Convolution, small: bool) -> None:
        self.node, self.small, self.is_float = node, small, node.result.is_float
        self.source = layout.operand(node)
        self.target = layout.plain(node.result.dtype, *node.output_shape)
        self.values = records.constants(node, self.source)
        outermost = tap_loops(node, self.source)[0]
        self.tap_count = outermost.turns * outermost.taps

    def fastest(self, storages: list[Storage], cycles_to_beat: float) -> Tiling | None:
        ranked = [(self.guess(t, s), t, s) for s in storages for t in self.tiles(s)]
        best = None
        for guess, tile, storage in sorted(ranked, key=lambda item: item[0])[:_TILES_TRIED]:
            if guess > cycles_to_beat:
                break
            for tiling in self.unrollings(tile, storage):
                if _total_cycles(tiling) < cycles_to_beat:
                    best, cycles_to_beat = tiling, _total_cycles(tiling)
        return best

    def tiles(self, storage: Storage) -> Iterator[Tile]:
        node, (rows, columns) = self.node, self.node.extent
        accumulators = 24 if self.is_float else 8
        # After an odd number of int8 channels, the next tile would start inside a pair.
        widths = range(1, 9) if self.is_float else (1, 2, 4, 6, 8)
        for tile in itertools.starmap(Tile, itertools.product(widths, range(1, 9), range(1, 9))):
            step = tile.columns * node.window.stride[1] * self.source.column
            if (
                math.prod(tile) <= accumulators
                and tile.channels <= (1 if node.depthwise else node.channels)
                and tile.rows <= rows
                and tile.columns <= columns
                and (self.is_float or step % 2 == 0 or tile.columns == columns)
            ):
                yield tile

    def per_tap(self, tile: Tile, storage: Storage) -> tuple[float, float]:
        """About how many arithmetic instructions and loads a tile spends on each tap."""
        window, sums = self.node.window, math.prod(tile)
        width, planar = window.size[1], not self.is_float and self.source.column == 1
        inputs = min(tile.columns * width, window.span((1, tile.columns))[1])
        rows: float = tile.rows
        if self.tap_count * sums <= 250 and self.node.weights.shape[3] == 1:
            rows = min(rows, window.span((tile.rows, 1))[0] / window.size[0])
        weights = products = float(width) if self.is_float else width / 2
        if planar:
            products, inputs = math.ceil(products), inputs + inputs % 2
            weights = max(width - 1, 1) if window.stride[1] % 2 and tile.columns > 1 else products
        weights *= tile.channels
        arithmetic = products * sums * (2 if self.is_float else 1)
        if storage is Storage.BYTES:
            arithmetic += weights / (2 if self.values.stacked(storage, tile.channels) else 1)
            weights /= 2
        return arithmetic / width, (weights + rows * inputs / (2 - self.is_float)) / width

    def guess(self, tile: Tile, storage: Storage) -> float:
        tiles = self.node.channels / tile.channels
        weight_bytes = 4 if self.is_float else 1 if storage is Storage.BYTES else 2
        record_bytes = tile.channels * (
            self.tap_count * weight_bytes + 4 * self.values.header_words
        )
        per_tile, setup = self.weight_cycles(record_bytes, storage)
        cycles = setup
        for box in boxes(self.node.extent, tile):
            arithmetic, loads = self.per_tap(box.tile, storage)
            free = (30 if self.is_float else 12 - (storage is Storage.BYTES)) - math.prod(box.tile)
            cycles += math.prod(box.counts) * (
                self.tap_count * (arithmetic + loads * (1 + 1 / (free - 1)))
                + (4 * math.prod(box.tile) + 5 * tile.channels + 8 + per_tile)
            )
            # A vldr reaches 1,020 bytes; beyond that, each load needs the pointer moved.
            far = (box.tile.rows - 1) * self.node.window.stride[0] * self.source.row
            if far * self.source.item_bytes > (1020 if self.is_float else 4095):
                cycles += math.prod(box.counts) * self.tap_count * min(loads, box.tile.rows)
        return cycles * tiles

    def weight_cycles(self, record_bytes: float, storage: Storage) -> tuple[float, float]:
        """What fetching a record costs for each tile, and once for all tiles of its channels."""
        if storage is Storage.COPIED:
            return 0, 30 + record_bytes * 1.1
        stalls = _STALL_CYCLES_PER_BYTE * record_bytes
        return (stalls, 0) if record_bytes > _DATA_CACHE_BYTES else (0, stalls)

    def unrollings(self, tile: Tile, storage: Storage) -> Iterator[Tiling]:
        """Shortens the unrolled code until all of it fits the instruction cache."""
        room = _SMALL_CODE_BYTES if self.small else _CODE_CACHE_BYTES
        max_taps = min(self.tap_count, int(room / 3.6 / sum(self.per_tap(tile, storage))))
        for _ in range(4):
            tiling, code_bytes, written_taps = self.measure(tile, storage, max_taps)
            yield tiling
            if code_bytes <= room or written_taps <= 3:
                return
            max_taps = min(written_taps - 1, int(written_taps * (0.9 * room / code_bytes)))

    def measure(self, tile: Tile, storage: Storage, max_taps: int) -> tuple[Tiling, int, int]:
        node, cycles, setup, flash_bytes, sizes = self.node, 0.0, 0.0, 0, []
        parts = list(_parts(node, self.source, tile, storage, max_taps))
        for channels, taps in parts:
            code = write_kernel(node, self.values, taps, node.extent, self.source, self.target)
            calls = len(channels) // taps.body.tile.channels
            counts = [math.prod(box.counts) for box in boxes(node.extent, tile)]
            per_tile, once = self.weight_cycles(records.record_bytes(self.values, taps), storage)
            refills = 1
            if code.nbytes > _CODE_CACHE_BYTES:
                whole_tiles = tile.rows * counts[0], tile.columns
                alone = write_kernel(
                    node,
                    self.values,
                    taps,
                    (whole_tiles[0], whole_tiles[1]),
                    self.source,
                    self.target,
                )
                refills = calls * (counts[0] if alone.nbytes > _CODE_CACHE_BYTES else 1)
                refills *= taps.loops[-1].turns if alone.nbytes > 2 * _CODE_CACHE_BYTES else 1
            cycles += calls * (code.cycles + per_tile * sum(counts))
            setup += calls * (once + _CALL_CYCLES) + refills * code.nbytes * _REFILL_CYCLES_PER_BYTE
            flash_bytes += code.nbytes + calls * records.stored_bytes(self.values, taps)
            sizes.append(code.nbytes)
        taps = parts[0][1]
        scratch_bytes = records.record_bytes(self.values, taps) * (storage is Storage.COPIED)
        tiling = Tiling(tile, storage, max_taps, cycles, setup, scratch_bytes, flash_bytes)
        return tiling, sizes[0], len(taps.body.offsets) + len(taps.tail.offsets)
