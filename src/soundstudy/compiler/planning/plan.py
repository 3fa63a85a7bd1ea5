"""Divides a graph into segments, trading cycles against RAM, and lists their buffers.

The search is dynamic programming over the nodes. At each it keeps the Pareto front of the ways to
get there, in peak RAM and cycles.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from soundstudy.compiler.cores.tiling import Tiling
from soundstudy.compiler.lowering.graph import LoweredGraph
from soundstudy.compiler.nodes import Convolution, Elementwise, Node, Spatial, Value, operand_layout
from soundstudy.compiler.planning.arena import Buffer, aligned, place
from soundstudy.compiler.planning.cascade import Cascade, along, cascades
from soundstudy.compiler.planning.segments import (
    Segment,
    keeps_channels,
    mixes_channels,
    segment_choices,
)

_MAX_FUSED_NODES = 4
# A plan may be this many per cent slower for each per cent of RAM that it saves.
_RAM_EXPONENT = 0.1
# Of two ways whose RAM differs by less than this factor, a search with cascades keeps the faster.
_RAM_GRAIN = 1.01
_CYCLES_PER_EXCESS_BYTE = 10_000

State = tuple[int, bool]
"""The next node to run, and whether its input is already in its operand layout."""


class Steps(NamedTuple):
    """Segments that run one after another."""

    peak_bytes: int = 0
    cycles: float = 0.0
    segments: tuple[Segment, ...] = ()
    segment_bytes: tuple[int, ...] = ()
    """The RAM in use during each segment."""

    def then(self, later: "Steps") -> "Steps":
        return Steps(
            max(self.peak_bytes, later.peak_bytes),
            self.cycles + later.cycles,
            self.segments + later.segments,
            self.segment_bytes + later.segment_bytes,
        )

    def beside(self, nbytes: int) -> "Steps":
        """Returns the same steps, with more RAM in use throughout."""
        in_use = tuple(own + nbytes for own in self.segment_bytes)
        return Steps(self.peak_bytes + nbytes, self.cycles, self.segments, in_use)


class _Search(NamedTuple):
    """Says which plans are looked for."""

    cascaded: bool
    first_room_bytes: float = math.inf
    """A step takes more only where no way of running its layers needs less."""

    def charged(self, steps: Steps) -> Steps:
        excess_bytes = max(steps.peak_bytes - self.first_room_bytes, 0)
        return steps._replace(cycles=steps.cycles + _CYCLES_PER_EXCESS_BYTE * excess_bytes)


@dataclass
class Plan:
    """A whole graph's steps, with a place for every buffer."""

    steps: Steps
    piece_bytes: tuple[int, ...] = ()
    """The arena has one piece, or one in each region of RAM."""
    values: dict[Value, Buffer] = field(default_factory=dict)
    private: dict[Node, Buffer] = field(default_factory=dict)
    """A node's own copy of its input, in the layout that its kernel reads."""
    scratch: dict[Node, Buffer] = field(default_factory=dict)
    """Where a kernel copies its weights to."""
    carries: dict[Value, Buffer] = field(default_factory=dict)
    """The lines or sums that one strip of a cascade leaves for the next."""

    @property
    def arena_bytes(self) -> int:
        return sum(self.piece_bytes)

    @property
    def flash_bytes(self) -> int:
        return sum(segment.flash_bytes for segment in self.steps.segments)

    @property
    def runs(self) -> list[tuple[Segment, ...]]:
        """The segments of each cascade together, and every other segment alone."""
        groups = itertools.groupby(self.steps.segments, lambda each: each.cascade or id(each))
        return [tuple(run) for _, run in groups]


class Planner:
    """Finds every plan that no other beats in both RAM and cycles."""

    def __init__(
        self, lowered: LoweredGraph, tilings: Mapping[Node, list[Tiling]], free_bytes: int
    ) -> None:
        """A plan gains nothing by an arena of less than `free_bytes`."""
        self.lowered, self.tilings, self.free_bytes = lowered, tilings, free_bytes
        nodes = lowered.nodes
        self.written = {node.result: at for at, node in enumerate(nodes)}
        """The position of the node that writes each value."""
        if lowered.input.in_arena:
            self.written[lowered.input] = -1
        reads = {value: at for at, node in enumerate(nodes) for value in node.sources}
        self.last_read = self.written | reads | {lowered.output: len(nodes)}
        self.alive: list[list[Value]] = [[] for _ in range(len(nodes) + 1)]
        """Before each node, the values that it or a later one reads."""
        for value, written in self.written.items():
            for position in range(written + 1, self.last_read[value] + 1):
                self.alive[position].append(value)
        self._searched, self._placed = cache(self._search), cache(self._place)

    def best_within(self, ram_bytes: int, rooms: Sequence[int], cascaded: bool) -> Plan | None:
        """Returns the best plan within `ram_bytes` in all, and within `rooms` for each piece."""
        best = self._best(_Search(cascaded), ram_bytes, rooms)
        if best is None and rooms[0] < min(ram_bytes, sum(rooms)):
            # A peak that fits all pieces together may be made of buffers that fit none.
            return self._best(_Search(cascaded, rooms[0]), ram_bytes, rooms)
        return best

    def _best(self, search: _Search, ram_bytes: int, rooms: Sequence[int]) -> Plan | None:
        candidates = self._searched(search)
        best, lowest = None, math.inf
        most_bytes = min(ram_bytes, sum(rooms))
        least_costs = [self._cost(steps, steps.peak_bytes) for steps in candidates]
        for at in sorted(range(len(candidates)), key=least_costs.__getitem__):
            steps = candidates[at]
            if steps.peak_bytes > most_bytes or least_costs[at] >= lowest:
                continue
            # Gaps between buffers can make the arena larger than the peak.
            plan = self._placed(search, at, (math.inf,))
            if plan.arena_bytes > rooms[0] and len(rooms) > 1:
                plan = self._placed(search, at, tuple(rooms))
            fits = plan.arena_bytes <= ram_bytes and plan.piece_bytes[0] <= rooms[0]
            if fits and (cost := self._cost(steps, plan.arena_bytes)) < lowest:
                best, lowest = plan, cost
        return best

    def _cost(self, steps: Steps, ram_bytes: int) -> float:
        return steps.cycles * math.pow(max(ram_bytes, self.free_bytes), _RAM_EXPONENT)

    def smallest(self) -> Plan:
        """Returns the plan with the smallest arena of one piece."""
        best = self._placed(_Search(False), 0, (math.inf,))
        for search in _Search(True), _Search(False):
            for at, steps in enumerate(self._searched(search)):
                if steps.peak_bytes < best.arena_bytes:
                    plan = self._placed(search, at, (math.inf,))
                    best = min(best, plan, key=lambda each: each.arena_bytes)
        return best

    def _search(self, search: _Search) -> list[Steps]:
        """Returns the candidates from small to fast."""
        count = len(self.lowered.nodes)
        grain = _RAM_GRAIN if search.cascaded else 1
        partial: dict[State, list[Steps]] = defaultdict(list, {(0, False): [Steps()]})
        for state in itertools.product(range(count), (False, True)):
            starts = _pareto_front(partial.pop(state, []), grain)
            if not starts:
                continue
            first, prepared = state
            options = list(self._segments(first, prepared))
            if search.cascaded and not prepared:
                options += self._cascades[first].items()
            for following, ways in options:
                partial[following] += _joined(starts, _pareto_front([*map(search.charged, ways)]))
        return _pareto_front(partial[count, False], grain)

    def _segments(
        self, first: int, prepared: bool, cascade: Cascade | None = None, opens: bool = False
    ) -> Iterator[tuple[State, list[Steps]]]:
        """Yields the ways to run a segment from this node, with the state that they lead to.

        In a cascade, only the buffers that hold a strip are counted. `opens` says that the cascade
        begins here.
        """
        nodes, chained = self.lowered.nodes, self.lowered.chained

        def earlier_bytes(value: Value) -> int:
            return 0 if opens else self._bytes(value, cascade)

        consumed = 0 if prepared else sum(map(earlier_bytes, self._consumed(nodes[first])))
        for end in range(first + 1, first + 1 + _MAX_FUSED_NODES):
            follower = nodes[end] if end < len(nodes) and nodes[end] in chained else None
            segments = list(segment_choices(nodes[first:end], prepared, self.tilings, cascade))
            held = sum(earlier_bytes(v) for v in self.alive[first] if self.last_read[v] >= end)
            for prepares, output_bytes in self._outputs(nodes[first:end], follower, cascade):
                ways = []
                for segment in segments:
                    nbytes = held + _own_bytes(segment, consumed, output_bytes)
                    ways.append(Steps(nbytes, segment.cycles, (segment,), (nbytes,)))
                yield (end, prepares), _pareto_front(ways)
            if follower is None or not keeps_channels(follower) or (cascade and end == cascade.end):
                return

    def _outputs(
        self, nodes: Sequence[Node], follower: Node | None, cascade: Cascade | None
    ) -> Iterator[tuple[bool, int]]:
        """Yields whether a segment writes its follower's operand, and the RAM that it writes."""
        is_in_place = not cascade and self._overwritten(nodes[0])
        yield False, 0 if is_in_place else self._bytes(nodes[-1].result, cascade)
        if isinstance(follower, Convolution) and mixes_channels(follower):
            yield True, self._operand_bytes(follower, cascade)

    def _bytes(self, value: Value, cascade: Cascade | None) -> int:
        """In a cascade, returns the size of a value's strip, or 0 if it is held whole."""
        if cascade is None:
            return aligned(value.nbytes)
        lines = cascade.lines.get(value)
        return aligned(lines.most_held * lines.line_size * value.item_bytes) if lines else 0

    def _operand_bytes(self, node: Convolution, cascade: Cascade | None) -> int:
        if cascade is None:
            return aligned(operand_layout(node).nbytes)
        lines = cascade.lines.get(node.result)
        strip = along(node, lines.most_new, node.extent) if lines else None
        return aligned(operand_layout(node, strip=strip).nbytes) if strip else 0

    @cached_property
    def _cascades(self) -> dict[int, dict[State, list[Steps]]]:
        """The ways to run a cascade, by its first node and the state that it leads to."""
        found: dict[int, dict[State, list[Steps]]] = defaultdict(lambda: defaultdict(list))
        nodes = self.lowered.nodes
        for end in range(2, len(nodes) + 1):
            for cascade in cascades(nodes, end, self.last_read):
                for first, last, ways in self._ways_through(cascade):
                    found[first][last] = _pareto_front(found[first][last] + ways, _RAM_GRAIN)
        return found

    def _ways_through(self, cascade: Cascade) -> Iterator[tuple[int, State, list[Steps]]]:
        """Searches backwards, which serves every node at which the cascade could begin."""
        nodes, end = self.lowered.nodes, cascade.end
        # By the state before, and then by the state after the cascade.
        rest: dict[State, dict[State, list[Steps]]] = defaultdict(dict)
        rest |= {(end, prepares): {(end, prepares): [Steps()]} for prepares in (False, True)}

        def ways_from(first: int, prepared: bool, opens: bool) -> dict[State, list[Steps]]:
            found: dict[State, list[Steps]] = defaultdict(list)
            for following, ways in self._segments(first, prepared, cascade, opens):
                for last, endings in rest[following].items():
                    found[last] += _joined(ways, endings)
            return {last: _pareto_front(ways, _RAM_GRAIN) for last, ways in found.items()}

        lasting_bytes = 0
        for first in reversed(range(cascade.first, end)):
            node, lines = nodes[first], cascade.lines[nodes[first].result]
            lasting_bytes += aligned(lines.carry_bytes(node.result.item_bytes))
            if lines.held is None and first < end - 1:
                lasting_bytes += aligned(node.result.nbytes)
            if first < end - 1:
                for last, ways in ways_from(first, prepared=False, opens=True).items():
                    nbytes = lasting_bytes + self._whole_bytes(first, last)
                    yield first, last, [each.beside(nbytes) for each in ways]
            if first > cascade.first:
                rest[first, False] = ways_from(first, prepared=False, opens=False)
                if node in self.lowered.chained and mixes_channels(node):
                    rest[first, True] = ways_from(first, prepared=True, opens=False)

    def _whole_bytes(self, first: int, last: State) -> int:
        """Returns the RAM of what is alive before a cascade, and of its result."""
        end, prepares = last
        nodes = self.lowered.nodes
        before_bytes = sum(aligned(value.nbytes) for value in self.alive[first])
        if prepares and isinstance(follower := nodes[end], Convolution):
            return before_bytes + self._operand_bytes(follower, None)
        return before_bytes + aligned(nodes[end - 1].result.nbytes)

    def _consumed(self, node: Node) -> list[Value]:
        """Returns the activations that nothing reads after this node."""
        position = self.written[node.result]
        sources = dict.fromkeys(node.sources)
        return [s for s in sources if s.in_arena and self.last_read[s] == position]

    def _overwritten(self, node: Node) -> Value | None:
        """Returns the source that a node can write its result over, if there is one."""
        shape = node.result.size, node.result.item_bytes
        alike = (value for value in self._consumed(node) if (value.size, value.item_bytes) == shape)
        return next(alike, None) if isinstance(node, Elementwise) and node.in_place else None

    def _place(self, search: _Search, at: int, rooms: tuple[float, ...]) -> Plan:
        plan, source = Plan(self._searched(search)[at]), self.lowered.input
        if source.in_arena:
            plan.values[source] = Buffer(source.nbytes, 0, 0, in_first_piece=True)
        # Each segment has two ticks: one to copy its input, one to compute.
        ticks = itertools.count(1, 2)
        for run in plan.runs:
            own_ticks = [next(ticks) for _ in run]
            for segment, tick in zip(run, own_ticks, strict=True):
                self._add_buffers(plan, segment, tick)
            if cascade := run[0].cascade:
                _span_cascade(plan, run, cascade, own_ticks[0] - 1, own_ticks[-1])
        output = plan.values[self.lowered.output]
        output.in_first_piece, output.last_tick = True, next(ticks)
        kinds = plan.values, plan.private, plan.scratch, plan.carries
        buffers = dict.fromkeys(buffer for kind in kinds for buffer in kind.values())
        plan.piece_bytes = place(list(buffers), plan.steps.peak_bytes, rooms)
        return plan

    def _add_buffers(self, plan: Plan, segment: Segment, tick: int) -> None:
        head, tail = segment.nodes[0], segment.nodes[-1]
        input_tick = tick - 1 if segment.copies_input_first else tick
        for source in head.sources:
            if source.in_arena:
                plan.values[source].last_tick = input_tick
        for node, private in zip(segment.nodes, segment.inputs, strict=True):
            if private and node is head and segment.prepared:
                plan.private[node] = plan.values[head.sources[0]]
                plan.private[node].nbytes = private.nbytes
            elif private:
                first_tick = input_tick if node is head else tick
                plan.private[node] = Buffer(private.nbytes, first_tick, tick)
        if isinstance(head, Spatial):
            plan.scratch |= dict.fromkeys(segment.nodes, Buffer(segment.scratch_bytes, tick, tick))
        if segment.cascade:
            nbytes = self._bytes(tail.result, segment.cascade) or tail.result.nbytes
            plan.values[tail.result] = Buffer(nbytes, tick, tick)
        elif reused := self._overwritten(head):
            plan.values[tail.result] = plan.values[reused]
        else:
            plan.values[tail.result] = Buffer(tail.result.nbytes, tick, tick)


def _span_cascade(
    plan: Plan, run: Sequence[Segment], cascade: Cascade, first_tick: int, last_tick: int
) -> None:
    """Every strip goes through all the ticks, so what outlives a strip must last through them."""
    nodes = [node for segment in run for node in segment.nodes]
    in_strips = {node.result for node in nodes if cascade.lines[node.result].held}
    for node in nodes:
        if nbytes := cascade.lines[node.result].carry_bytes(node.result.item_bytes):
            plan.carries[node.result] = Buffer(nbytes, first_tick, last_tick)
        for value in {*node.sources, node.result} - in_strips:
            if value.in_arena:
                buffer = plan.values[value]
                buffer.first_tick, buffer.last_tick = min(buffer.first_tick, first_tick), last_tick


def _own_bytes(segment: Segment, consumed_bytes: int, output_bytes: int) -> int:
    first, *links = (aligned(source.nbytes) if source else 0 for source in segment.inputs)
    later = sum(links) + aligned(segment.scratch_bytes) + output_bytes
    if segment.copies_input_first:
        return first + max(consumed_bytes, later)
    return first + consumed_bytes + later


def _joined(earlier: list[Steps], later: list[Steps]) -> Iterator[Steps]:
    """Chains two Pareto fronts: for each peak of RAM, the fastest of each that keeps within it."""
    if not earlier or not later:
        return
    first = second = 0
    for peak in sorted({steps.peak_bytes for steps in earlier + later}):
        if first + 1 < len(earlier) and earlier[first + 1].peak_bytes <= peak:
            first += 1
        if second + 1 < len(later) and later[second + 1].peak_bytes <= peak:
            second += 1
        if max(earlier[first].peak_bytes, later[second].peak_bytes) <= peak:
            yield earlier[first].then(later[second])


def _pareto_front(ways: list[Steps], grain: float = 1) -> list[Steps]:
    """Returns the ways that no other beats in both RAM and cycles, from small to fast.

    Of two whose RAM differs by less than the factor `grain`, only the faster is kept.
    """
    kept: list[Steps] = []
    least_bytes = 0
    for steps in sorted(ways, key=lambda steps: (steps.peak_bytes, steps.cycles)):
        if kept and steps.cycles >= kept[-1].cycles:
            continue
        if len(kept) > 1 and steps.peak_bytes < least_bytes * grain:
            kept[-1] = steps
        else:
            kept.append(steps)
            least_bytes = steps.peak_bytes
    return kept
