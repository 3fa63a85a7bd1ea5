"""Orders the loads and multiplications of a tile: the outputs that are summed in registers.

A *tap* is one weight of a convolution's filter, with the input that it meets.
"""

import enum
import functools
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from soundstudy.compiler.nodes import Convolution, Layout, Pair, merge_loops

INPUT, WEIGHT = 0, 1
Operand = tuple[int, int]
"""INPUT or WEIGHT, and a word's offset."""


class Product(NamedTuple):
    """One multiplication of a word of inputs by a word of weights, into one accumulator."""

    tap: int
    input_word: int
    weight_word: int
    accumulator: int
    halves: str
    """Empty for whole words; else the input's and the weight's halfword, each `b` or `t`."""
    unpacking: int
    """Which of the two operands that a word of int8 weights holds."""


class LoadBatch(NamedTuple):
    loads: list[tuple[Operand, int]]
    products: list[tuple[Product, int, int]]
    """Each with the numbers of its input's and its weight's register."""


class InTurn(enum.Enum):
    """Which products must keep their order."""

    NONE = "integer sums do not depend on it"
    ACCUMULATOR = "float rounding does"
    WEIGHT = "a word is used whole before it is widened in place"


@functools.lru_cache(maxsize=4096)
def schedule(products: tuple[Product, ...], registers: int, in_turn: InTurn) -> list[LoadBatch]:
    """Orders a tile's loads and multiplications so that few registers serve and few loads repeat.

    Loads come in batches, which is how a Cortex-M4 wants them. `timing.reordered` then spreads
    them out for cores that do not.
    """
    orders = [sorted(products, key=lambda p: (p.tap, p.weight_word, -p.unpacking))]
    if in_turn is not InTurn.WEIGHT:
        orders += [sorted(products), sorted(products, key=lambda p: (p.input_word, p.tap))]
    return min(
        (_Batcher(order, registers, in_turn).batches() for order in orders),
        key=lambda batches: sum(len(batch.loads) + bool(batch.loads) for batch in batches),
    )


class _Batcher:
    """Takes products in a given order, and loads as far ahead as the registers allow."""

    def __init__(self, order: list[Product], registers: int, in_turn: InTurn) -> None:
        self.order, self.in_turn = order, in_turn
        self.operands = [((INPUT, p.input_word), (WEIGHT, p.weight_word)) for p in order]
        self.waiting = dict.fromkeys(range(len(order)))
        self.uses: dict[Operand, list[int]] = defaultdict(list)
        """The waiting products that read each operand."""
        self.queues: dict[int, deque[int]] = defaultdict(deque)
        for index, product in enumerate(order):
            self.queue_of(product).append(index)
            for operand in self.operands[index]:
                self.uses[operand].append(index)
        self.free = list(range(registers))
        self.held: dict[Operand, int] = {}

    def queue_of(self, product: Product) -> deque[int]:
        """Returns the waiting products that may have to keep their order with this one."""
        by_weight = self.in_turn is InTurn.WEIGHT
        return self.queues[product.weight_word if by_weight else product.accumulator]

    def batches(self) -> list[LoadBatch]:
        batches = []
        while self.waiting:
            self.make_room()
            loads = self.load_ahead()
            batches.append(LoadBatch(loads, self.take_ready()))
            spent = [operand for operand in self.held if not self.uses[operand]]
            self.free = sorted([*self.free, *map(self.held.pop, spent)])
        return batches

    def make_room(self) -> None:
        """Drops the operands that are needed last, until those of the next product fit."""
        urgent = self.operands[next(iter(self.waiting))]
        while len(self.free) < sum(operand not in self.held for operand in urgent):
            others = (operand for operand in self.held if operand not in urgent)
            latest = max(others, key=lambda operand: self.uses[operand][0])
            self.free.append(self.held.pop(latest))

    def load_ahead(self) -> list[tuple[Operand, int]]:
        loads = []
        for operand in (operand for index in self.waiting for operand in self.operands[index]):
            if not self.free:
                break
            if operand not in self.held:
                self.held[operand] = self.free.pop(0)
                loads.append((operand, self.held[operand]))
        return loads

    def take_ready(self) -> list[tuple[Product, int, int]]:
        ready, held = [], self.held
        inputs = (operand for operand in held if operand[0] == INPUT)
        for index in sorted(index for operand in inputs for index in self.uses[operand]):
            product, (source, weight) = self.order[index], self.operands[index]
            queue = self.queue_of(product)
            if weight in held and (self.in_turn is InTurn.NONE or queue[0] == index):
                ready.append((product, held[source], held[weight]))
                queue.popleft()
                self.uses[source].remove(index)
                self.uses[weight].remove(index)
                del self.waiting[index]
        return ready


class Tile(NamedTuple):
    channels: int
    rows: int
    columns: int

    @property
    def pixels(self) -> list[Pair]:
        return [(row, column) for row in range(self.rows) for column in range(self.columns)]


class Storage(NamedTuple):
    """How weights reach the registers. Each word of flash stalls unless it is cached."""

    packed: bool
    """The kernel reads int8 weights and widens them itself; else it reads int16 or float."""
    copied: bool
    """Each tile of channels' weights is first copied to RAM."""
    widened: bool = False
    """Flash holds int8 weights, which that copy widens."""
    winograd: bool = False
    """Three rows of weights are stored as the four that `WinogradWriter` sums in turn."""

    @property
    def phases(self) -> int:
        return 4 if self.winograd else 1

    @property
    def narrow(self) -> bool:
        """Whether a weight takes one byte of flash."""
        return self.packed or self.widened


class Box(NamedTuple):
    """A rectangle of equal tiles."""

    corner: Pair
    counts: Pair
    tile: Tile


def boxes(extent: Pair, tile: Tile) -> list[Box]:
    """Covers an image with whole tiles first, and then with narrower ones at its edges."""
    return [
        Box((top, left), (down, across), Tile(tile.channels, height, width))
        for top, down, height in _cover(extent[0], tile.rows)
        for left, across, width in _cover(extent[1], tile.columns)
    ]


def _cover(total: int, size: int) -> Iterator[tuple[int, int, int]]:
    """Yields the start, count and size of the tiles along one axis."""
    count, left_over = divmod(total, size)
    if count:
        yield 0, count, size
    if left_over:
        yield total - left_over, 1, left_over


class Loop(NamedTuple):
    turns: int
    input_stride: int
    taps: int
    """How many taps one turn covers."""


def tap_loops(node: Convolution, source: Layout, one_row: bool = False) -> list[Loop]:
    """The walk over one output's taps, outermost first: rows, input channels, columns."""
    (rows, columns), (down, across) = node.footprint.size, node.footprint.dilation
    depth = node.weights.shape[3]
    walk = [
        (1 if one_row else rows, down * source.row),
        (depth, source.odd),
        (columns, across * source.column),
    ]
    if source.column == 2:
        walk[1:] = [(-(-depth // 2), source.pair), walk[2], (2, 1)]
    taps = [math.prod(turns for turns, _ in walk[at + 1 :]) for at in range(len(walk))]
    merged = merge_loops((*step, count) for step, count in zip(walk, taps, strict=True))
    return [Loop(turns, stride, max(count, 1)) for turns, stride, count in merged]


def portable_taps(node: Convolution, source: Layout) -> tuple[list[Loop], NDArray[Any]]:
    """Returns the loops of portable C over one output's taps, and the weights in their order."""
    if node.result.is_float:
        # The same order as in assembly, so that sums are rounded alike.
        return tap_loops(node, source), node.weights.transpose(0, 1, 3, 2)
    _, rows, columns, depth = node.weights.shape
    down, across = node.footprint.dilation
    walk = [
        Loop(rows, down * source.row, columns * depth),
        Loop(columns, across * source.column, depth),
        Loop(depth, 1, 1),
    ]
    return [Loop(*step) for step in merge_loops(walk)], node.weights


@dataclass(frozen=True)
class Unrolled:
    """Consecutive taps whose code has no loop."""

    offsets: tuple[int, ...]
    """The offset of each tap's input, in elements."""
    pixel_strides: Pair
    tile: Tile
    is_float: bool
    storage: Storage

    def _words_read(self, pixel: Pair) -> dict[int, list[int]]:
        """For each input word that this pixel reads, the taps that meet its two halves, or -1."""
        corner = pixel[0] * self.pixel_strides[0] + pixel[1] * self.pixel_strides[1]
        if self.is_float:
            return {corner + offset: [tap, tap] for tap, offset in enumerate(self.offsets)}
        words: dict[int, list[int]] = {}
        for tap, offset in enumerate(self.offsets):
            word, half = divmod(corner + offset, 2)
            words.setdefault(word, [-1, -1])[half] = tap
        return words

    @cached_property
    def tap_pairs(self) -> list[Pair]:
        """The taps whose weights share a word, in the order of storage."""
        # Only a pixel's parity matters, so two columns show every pair.
        columns = range(min(self.tile.columns, 2))
        read = [taps for column in columns for taps in self._words_read((0, column)).values()]
        pairs = {(low, high) for low, high in read if min(low, high) >= 0}
        lone = set(range(len(self.offsets))).difference(*pairs)
        return sorted(pairs | {(tap, tap) for tap in lone})

    @property
    def operand_count(self) -> int:
        """The weight operands of all channels, rounded up where a word of flash holds two."""
        count = len(self.tap_pairs) * self.tile.channels
        return count + count % 2 if self.storage.narrow else count

    @property
    def nbytes(self) -> int:
        """The size of the weights, as the kernel reads them."""
        return self.operand_count * (2 if self.storage.packed else 4)

    def products(self, tile: Tile) -> tuple[Product, ...]:
        """Returns the products for the whole tile, or for a smaller one at the image's edge."""
        places = {pair: (at, "") for at, pair in enumerate(self.tap_pairs)}
        for at, pair in enumerate(self.tap_pairs):
            for tap, half in zip(pair, "bt", strict=True):
                places[tap, -1], places[-1, tap] = (at, "b" + half), (at, "t" + half)
        per_word = 2 if self.storage.packed else 1
        products = []
        for number, pixel in enumerate(tile.pixels):
            for word, (low, high) in self._words_read(pixel).items():
                at, halves = places[low, high]
                for channel in range(tile.channels):
                    weight, part = divmod(at * tile.channels + channel, per_word)
                    accumulator = number * tile.channels + channel
                    products.append(Product(at, word, weight, accumulator, halves, part))
        return tuple(products)


@dataclass(frozen=True)
class Reduction:
    """All taps of a tile, or of one of Winograd's four phases.

    They are nested loops around `body`. The taps that the innermost leaves over are in `tail`.
    """

    loops: tuple[Loop, ...]
    body: Unrolled
    tail: Unrolled

    @property
    def runs(self) -> list[Unrolled]:
        """The unrolled taps, in the order in which they are executed."""
        innermost = [self.body] * self.loops[-1].turns + [self.tail]
        turns = math.prod(loop.turns for loop in self.loops[:-1])
        return innermost * turns * self.body.storage.phases

    def step_bytes(self, level: int) -> int:
        """The weights that one turn of a loop reads."""
        if level == len(self.loops) - 1:
            return self.body.nbytes
        inner = self.loops[level + 1].turns * self.step_bytes(level + 1)
        return inner + (self.tail.nbytes if level == len(self.loops) - 2 else 0)

    @property
    def nbytes(self) -> int:
        total = self.loops[0].turns * self.step_bytes(0)
        return total + (self.tail.nbytes if len(self.loops) == 1 else 0)


def reduction(
    node: Convolution, source: Layout, tile: Tile, storage: Storage, max_taps: int
) -> Reduction:
    """Unrolls as many taps as `max_taps` allows, and loops over the rest."""
    loops, is_float = tap_loops(node, source, storage.winograd), node.result.is_float
    # A pair of int8 taps must stay together, and an odd one may follow.
    max_taps = max(max_taps, 1 if is_float else 3)
    level = next(at for at, loop in enumerate(loops) if loop.taps <= max_taps)
    turns, stride, taps = loops[level]
    # The input pointer must stay on a word.
    unit = 1 if is_float or stride % 2 == 0 else 2
    fitting = [n for n in range(unit, turns // 2 + 1, unit) if (n + turns % n) * taps <= max_taps]
    unrolled = turns if turns * taps <= max_taps else min(fitting, key=lambda n: turns // n)
    inner = [0]
    for loop in loops[level + 1 :]:
        inner = [
            offset + turn * loop.input_stride for offset in inner for turn in range(loop.turns)
        ]
    down, across = node.footprint.stride
    strides = down * storage.phases * source.row, across * source.column

    def first_turns(count: int) -> Unrolled:
        offsets = tuple(turn * stride + at for turn in range(count) for at in inner)
        return Unrolled(offsets, strides, tile, is_float, storage)

    innermost = Loop(turns // unrolled, unrolled * stride, unrolled * taps)
    body, tail = first_turns(unrolled), first_turns(turns % unrolled)
    return Reduction((*loops[:level], innermost), body, tail)
