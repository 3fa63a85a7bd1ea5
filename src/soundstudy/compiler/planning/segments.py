"""The ways in which a few neighbouring nodes can run together, and what each way costs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from soundstudy.compiler.cores.tiling import Tiling
from soundstudy.compiler.nodes import (
    Convolution,
    Layout,
    Node,
    Pair,
    Pool,
    Spatial,
    operand_layout,
    plain_layout,
)
from soundstudy.compiler.planning.cascade import Cascade, Lines, along, axis_of

_PASS_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# Rough costs in cycles, which only have to rank the choices.
_COPY_CYCLES = 4.5
_FILL_CYCLES_PER_BYTE = 0.4
_CACHE_REFILL_CYCLES = 400
_CARRY_CYCLES = 7
# An edge's smaller tile costs as if it had this share of the lines that it lacks.
_EDGE_SHARE = 0.3
# Generous estimates of the compiled C, beside the assembly.
_LAYER_CODE_BYTES = 600  # for a spatial layer
_SMALL_LAYER_CODE_BYTES = 200  # for any other
_CALL_BYTES = 32
_KERNEL_CODE_BYTES = 1000


def mixes_channels(node: Node) -> bool:
    return isinstance(node, Convolution) and not node.depthwise


def keeps_channels(node: Node) -> bool:
    return isinstance(node, Pool) or (
        isinstance(node, Convolution) and node.depthwise and node.depth_multiplier == 1
    )


@dataclass(frozen=True)
class Segment:
    """A few neighbouring nodes that run together, with their cost in cycles and RAM.

    They run in one of three ways: whole; a group of channels at a time through all the nodes, so
    that the images between them never exist in full; or, for one convolution, a strip at a time.
    In a cascade they run in one of the first two ways, once for each of the cascade's strips.
    """

    nodes: tuple[Node, ...]
    tilings: tuple[Tiling | None, ...] = (None,)
    prepared: bool = False
    """Whether the segment before has already written the input as this convolution's operand."""
    group: int = 0
    """Output channels per pass."""
    strip: Pair | None = None
    cascade: Cascade | None = None

    def lines(self, node: Node) -> Lines | None:
        return self.cascade.lines[node.result] if self.cascade else None

    def largest_strip(self, node: Spatial) -> Pair | None:
        """Returns the most outputs of one pass, or None if that is all of them."""
        lines = self.lines(node)
        return along(node, lines.most_new, node.extent) if lines else self.strip

    @property
    def winograd(self) -> bool:
        return bool(self.tilings[0] and self.tilings[0].shape.storage.winograd)

    @property
    def lead_rows(self) -> int:
        """The spare rows before the first node's input, which Winograd's transform grows into."""
        head = self.nodes[0]
        if self.winograd and isinstance(head, Spatial):
            return (self.largest_strip(head) or head.extent)[0] - 2
        return 0

    @cached_property
    def inputs(self) -> list[Layout | None]:
        """For each node, the layout of the private buffer that it reads, if it has one."""
        layouts: list[Layout | None] = []
        for position, node in enumerate(self.nodes):
            if isinstance(node, Convolution):
                planes = self.group // node.depth_multiplier if node.depthwise else None
                layout = operand_layout(node, planes, self.largest_strip(node))
                lead = 0 if position else self.lead_rows * layout.row
                layouts.append(replace(layout, size=lead + layout.size))
            elif position and isinstance(node, Pool):
                extent = node.input_extent
                if lines := self.lines(self.nodes[position - 1]):
                    extent = along(node, lines.most_held, extent)
                layouts.append(plain_layout(node.result.dtype, *extent, self.group))
            else:
                layouts.append(None)
        return layouts

    @property
    def copies_input_first(self) -> bool:
        """Whether the whole input is copied at the start, which frees its buffer."""
        head = self.nodes[0]
        if not isinstance(head, Convolution) or self.prepared:
            return False
        whole = self.group == head.channels or not head.depthwise
        return whole and head.batch == 1 and self.strip is None

    @property
    def scratch_bytes(self) -> int:
        return max(tiling.scratch_bytes if tiling else 0 for tiling in self.tilings)

    @property
    def flash_bytes(self) -> int:
        """An estimate of its code and weights."""
        nbytes = sum(tiling.flash_bytes for tiling in self.tilings if tiling)
        for node in self.nodes:
            nbytes += _LAYER_CODE_BYTES if isinstance(node, Spatial) else _SMALL_LAYER_CODE_BYTES
            nbytes += _CALL_BYTES * self.passes
            if lines := self.lines(node):
                # Each height of strip has a kernel, and the middle strips share their calls.
                nbytes += _KERNEL_CODE_BYTES * (len(set(map(len, lines.new))) - 1)
                nbytes += _CALL_BYTES * self.passes * (6 + lines.strip_count // 2)
        return nbytes

    @property
    def passes(self) -> int:
        """How many times its kernels are called; in a cascade, for each strip."""
        head = self.nodes[0]
        if not isinstance(head, Spatial):
            return 1
        return head.batch * len(self.strip_corners()) * -(-head.channels // self.group)

    def strip_corners(self) -> list[Pair]:
        """The last strip overlaps the one before, so that one kernel serves them all."""
        head = self.nodes[0]
        assert isinstance(head, Spatial)
        starts = [
            [min(start, total - size) for start in range(0, total, size)]
            for total, size in zip(head.extent, self.strip or head.extent, strict=True)
        ]
        return [(row, column) for row in starts[0] for column in starts[1]]

    @cached_property
    def cycles(self) -> float:
        head = self.nodes[0]
        if not isinstance(head, Spatial):
            return 20.0 * head.result.size
        parts = zip(self.nodes, self.tilings, self.inputs, strict=True)
        return head.batch * sum(self._node_cycles(*part) for part in parts)

    def _node_cycles(self, node: Node, tiling: Tiling | None, source: Layout | None) -> float:
        assert isinstance(node, Spatial)
        groups, lines = -(-node.channels // self.group), self.lines(node)
        strips, repeated = self._strips(node, tiling)
        cycles: float = _CACHE_REFILL_CYCLES * strips * groups
        if tiling and source:
            cycles += tiling.cycles * repeated + tiling.setup_cycles * strips
            if source.origin > 0:
                cycles += _FILL_CYCLES_PER_BYTE * source.nbytes * (strips if self.cascade else 1)
        elif isinstance(node, Pool):
            reads = math.prod(node.extent + node.footprint.size) * node.channels
            cycles += reads * (2 + 6 / math.gcd(self.group, node.channels, 4))
        if source and node is self.nodes[0] and not self.prepared:
            cycles += _COPY_CYCLES * source.size * self._input_copies(strips, groups)
        if lines:
            cycles += _CARRY_CYCLES * lines.carry_size * (strips - 1)
        return cycles

    def _input_copies(self, strips: int, groups: int) -> float:
        """Returns how many times the first node's private buffer is filled."""
        head = self.nodes[0]
        if lines := self.lines(head):
            in_strips = sum(map(len, lines.new)) / lines.most_new
            return in_strips if mixes_channels(head) else in_strips * groups
        return strips if mixes_channels(head) else groups

    def _strips(self, node: Spatial, tiling: Tiling | None) -> tuple[int, float]:
        """Returns how many strips a node runs in, and by what factor they add to its work."""
        lines = self.lines(node)
        if lines is None:
            strips = len(self.strip_corners())
            return strips, strips * math.prod(self.strip or node.extent) / math.prod(node.extent)
        axis = axis_of(node)
        size = tiling.shape.tile[1 + axis] if tiling else 1
        lacking = sum(-len(new) % size for new in lines.new) - -node.extent[axis] % size
        return lines.strip_count, 1 + _EDGE_SHARE * lacking / node.extent[axis]


def segment_choices(
    nodes: Sequence[Node],
    prepared: bool,
    tilings: Mapping[Node, list[Tiling]],
    cascade: Cascade | None,
) -> Iterator[Segment]:
    head = nodes[0]
    if not isinstance(head, Spatial):
        yield Segment((head,), cascade=cascade)
        return
    choices: Sequence[Tiling | None] = tilings.get(head, (None,))
    tails = [tilings[node][0] if node in tilings else None for node in nodes[1:]]
    heights = [*map(len, cascade.lines[head.result].new)] if cascade else [head.extent[0]]
    is_grouped = len(nodes) > 1 or (isinstance(head, Convolution) and head.depthwise)
    for tiling in choices:
        # Winograd's form needs a buffer of its own, and takes rows in pairs.
        rows_per_sum = 2 if tiling and tiling.shape.storage.winograd else 1
        if prepared and rows_per_sum > 1:
            continue
        fixed = tuple(nodes), (tiling, *tails), prepared
        if all(height % rows_per_sum == 0 for height in heights):
            for group in _groups(head, tiling) if is_grouped else [head.channels]:
                yield Segment(*fixed, group, cascade=cascade)
        if tiling and not (is_grouped or prepared or cascade):
            for strip in _lone_strips(head, tiling, rows_per_sum):
                yield Segment(*fixed, head.channels, strip)


def _groups(head: Spatial, tiling: Tiling | None) -> list[int]:
    """Returns the numbers of channels that a pass may take."""
    # An int8 group starts at an even channel, as a pair of channels must stay together.
    together = 1 if head.result.is_float else 2
    unit = math.lcm(tiling.shape.tile.channels if tiling else 1, together)
    if isinstance(head, Convolution):
        unit *= head.depth_multiplier
    return _pass_sizes(head.channels, unit)


def _lone_strips(head: Spatial, tiling: Tiling, rows_per_sum: int) -> list[Pair]:
    """Returns the extents, short of the whole, in which one convolution may run."""
    (rows, columns), tile = head.extent, tiling.shape.tile
    if rows == 1:
        return [(1, width) for width in _pass_sizes(columns, tile.columns)[:-1]]
    return [(height, columns) for height in _pass_sizes(rows, tile.rows * rows_per_sum)[:-1]]


def _pass_sizes(total: int, unit: int) -> list[int]:
    return sorted({min(-(-total // (count * unit)) * unit, total) for count in _PASS_COUNTS})
