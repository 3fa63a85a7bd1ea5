"""Orders a tile's loads and multiplications so that few registers serve and few loads repeat.

A load costs two cycles, but one if it follows another, so loads are issued in batches.
"""

import enum
import functools
from collections import defaultdict, deque
from typing import NamedTuple

INPUT, WEIGHT = 0, 1
Operand = tuple[int, int]
"""INPUT or WEIGHT, and a word's offset."""


class Product(NamedTuple):
    tap: int
    input_word: int
    weight_word: int
    accumulator: int
    halves: str
    """Empty for whole words; else the input's and the weight's halfword, each `b` or `t`."""
    unpacking: int
    """Which of the two operands that a word of int8 weights holds."""


class Batch(NamedTuple):
    loads: list[tuple[Operand, int]]
    products: list[tuple[Product, int, int]]
    """Each with the numbers of its input's and its weight's register."""


class InTurn(enum.Enum):
    """Which products must keep their order."""

    NONE = "integer sums do not depend on it"
    ACCUMULATOR = "float rounding does"
    WEIGHT = "a word is used whole before it is widened in place"


@functools.lru_cache(maxsize=4096)
def schedule(products: tuple[Product, ...], registers: int, in_turn: InTurn) -> list[Batch]:
    orders = [sorted(products, key=lambda p: (p.tap, p.weight_word, -p.unpacking))]
    if in_turn is not InTurn.WEIGHT:
        orders += [sorted(products), sorted(products, key=lambda p: (p.input_word, p.tap))]
    return min(
        (_batches(order, registers, in_turn) for order in orders),
        key=lambda batches: sum(len(batch.loads) + bool(batch.loads) for batch in batches),
    )


def _batches(order: list[Product], registers: int, in_turn: InTurn) -> list[Batch]:
    operands = [((INPUT, p.input_word), (WEIGHT, p.weight_word)) for p in order]
    uses: dict[Operand, list[int]] = defaultdict(list)
    turns: dict[int, deque[int]] = defaultdict(deque)
    queues = [p.weight_word if in_turn is InTurn.WEIGHT else p.accumulator for p in order]
    for index, pair in enumerate(operands):
        turns[queues[index]].append(index)
        for operand in pair:
            uses[operand].append(index)
    waiting = dict.fromkeys(range(len(order)))
    free = list(range(registers))
    held: dict[Operand, int] = {}
    batches = []
    while waiting:
        batch = Batch([], [])
        urgent = operands[next(iter(waiting))]
        while len(free) < sum(operand not in held for operand in urgent):
            latest = max((o for o in held if o not in urgent), key=lambda o: uses[o][0])
            free.append(held.pop(latest))
        for operand in (operand for index in waiting for operand in operands[index]):
            if not free:
                break
            if operand not in held:
                held[operand] = free.pop(0)
                batch.loads.append((operand, held[operand]))
        for index in sorted(i for operand in held if operand[0] == INPUT for i in uses[operand]):
            (source, weight), turn = operands[index], turns[queues[index]]
            if weight in held and (in_turn is InTurn.NONE or turn[0] == index):
                batch.products.append((order[index], held[source], held[weight]))
                turn.popleft()
                uses[source].remove(index)
                uses[weight].remove(index)
                del waiting[index]
        free = sorted(free + [held.pop(operand) for operand in list(held) if not uses[operand]])
        batches.append(batch)
    return batches
