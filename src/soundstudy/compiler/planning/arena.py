"""Gives each buffer a place in RAM that no other buffer needs at the same time."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

_ATTEMPTS = 30


def aligned(nbytes: int) -> int:
    return -(-nbytes // 8) * 8


@dataclass(eq=False)
class Buffer:
    """Bytes that are needed from one tick of the plan to another."""

    nbytes: int
    first_tick: int
    last_tick: int
    in_first_piece: bool = False
    """True for the input and output, since the network's caller knows only the first piece."""
    piece: int = 0
    offset: int = 0


def place(buffers: list[Buffer], hoped_bytes: int, rooms: Sequence[float]) -> tuple[int, ...]:
    """Sets each buffer's piece and offset, and returns the sizes of the arena's pieces.

    `rooms` holds the most bytes that each piece may have. What fits nowhere overfills the first.
    The search stops at an arena of `hoped_bytes`.
    """
    neighbours = _neighbours(buffers)
    shuffler = random.Random(0)
    best, best_order = (math.inf, 0), buffers
    for attempt in range(_ATTEMPTS):
        # Largest first is usually best; each further attempt strays more from it.
        order = sorted(buffers, key=lambda b: -b.nbytes * (1 + attempt * shuffler.random() ** 4))
        pieces = _first_fit(order, neighbours, rooms)
        excess_bytes = max(pieces[0] - rooms[0], 0)
        if (excess_bytes, sum(pieces)) < best:
            best, best_order = (excess_bytes, sum(pieces)), order
        if best <= (0, hoped_bytes):
            break
    return _first_fit(best_order, neighbours, rooms)


def _neighbours(buffers: list[Buffer]) -> dict[Buffer, list[Buffer]]:
    """Returns, for each buffer, the others whose lifetimes overlap with its own."""
    neighbours: dict[Buffer, list[Buffer]] = {buffer: [] for buffer in buffers}
    alive: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.first_tick):
        alive = [other for other in alive if other.last_tick >= buffer.first_tick]
        for other in alive:
            neighbours[other].append(buffer)
        neighbours[buffer] += alive
        alive.append(buffer)
    return neighbours


def _first_fit(
    order: list[Buffer], neighbours: dict[Buffer, list[Buffer]], rooms: Sequence[float]
) -> tuple[int, ...]:
    pieces = [0] * len(rooms)
    placed: set[Buffer] = set()
    for buffer in order:
        others = sorted(placed.intersection(neighbours[buffer]), key=lambda other: other.offset)
        tried = () if buffer.in_first_piece else range(len(rooms))
        for piece in (*tried, 0):
            buffer.piece = piece
            buffer.offset = _first_gap(buffer.nbytes, [b for b in others if b.piece == piece])
            end = aligned(buffer.offset + buffer.nbytes)
            if end <= rooms[piece]:
                break
        pieces[buffer.piece] = max(pieces[buffer.piece], end)
        placed.add(buffer)
    return tuple(pieces)


def _first_gap(nbytes: int, by_offset: list[Buffer]) -> int:
    offset = 0
    for other in by_offset:
        if offset + nbytes <= other.offset:
            break
        offset = max(offset, aligned(other.offset + other.nbytes))
    return offset
