"""Turns a plan into kernels and the calls to them."""

import copy
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from soundstudy.compiler.cores.core import Processor
from soundstudy.compiler.cores.tiles import Tile, portable_taps
from soundstudy.compiler.cores.tiling import Tiling, tile_code
from soundstudy.compiler.nodes import (
    Convolution,
    Elementwise,
    Layout,
    Move,
    Node,
    Pair,
    Pool,
    Spatial,
    Value,
    plain_layout,
)
from soundstudy.compiler.planning.arena import Buffer
from soundstudy.compiler.planning.cascade import (
    SUM_BYTES,
    Lines,
    along,
    axis_of,
    block,
    line_by_line,
)
from soundstudy.compiler.planning.listing import Image, Listing, Pointer
from soundstudy.compiler.planning.plan import Plan
from soundstudy.compiler.planning.segments import Segment

Block = tuple[Pair, Pair]
"""The corner and the extent of some of a node's outputs."""


@dataclass(frozen=True)
class _Part:
    """What one pass computes: a strip of one image, for `count` output channels."""

    image: int
    corner: Pair
    """The first pixel of the strip, for a convolution that runs in strips outside a cascade."""
    first: int
    count: int


@dataclass(frozen=True)
class _Sums:
    """A strip's part in pooling over a whole image of `count` pixels."""

    continues: bool  # from the sums of an earlier strip
    goes_on: bool  # in a later strip
    count: int


class CallWriter:
    """Turns a plan into a listing. `pieces` names the arena's pieces in the C."""

    def __init__(self, plan: Plan, processor: Processor, prefix: str, pieces: list[str]) -> None:
        self.plan, self.processor, self.pieces = plan, processor, pieces
        self.listing = Listing(prefix)
        self.readers: dict[Value, tuple[Spatial, Layout]] = {}
        """The reader and layout of each value that is written straight into its reader's buffer."""
        for segment in plan.steps.segments:
            for node, layout in zip(segment.nodes, segment.inputs, strict=True):
                is_linked = segment.prepared or node is not segment.nodes[0]
                if layout and is_linked and isinstance(node, Spatial):
                    self.readers[node.sources[0]] = node, layout
        # Of the cascade at hand:
        self.lines: dict[Value, Lines] = {}
        self.summing: list[Node] = []
        """Its last node, if that pools over the whole image."""
        self.strip = 0

    def write(self) -> Listing:
        for run in self.plan.runs:
            strip_count = self.begin_run(run)
            for strip, segment in itertools.product(range(strip_count), run):
                self.strip = strip
                head = segment.nodes[0]
                if isinstance(head, Spatial):
                    self.spatial(segment, head)
                elif isinstance(head, Elementwise):
                    self.elementwise(head)
                elif isinstance(head, Move):
                    self.move(head)
        return self.listing

    def begin_run(self, run: tuple[Segment, ...]) -> int:
        """Takes up a cascade or a lone segment, and returns its count of strips."""
        cascade = run[0].cascade
        if cascade is None:
            self.lines, self.summing = {}, []
            return 1
        nodes = [node for segment in run for node in segment.nodes]
        self.lines = {node.result: cascade.lines[node.result] for node in nodes}
        self.summing = nodes[-1:] if self.lines[nodes[-1].result].partial_sums else []
        return cascade.strip_count

    def pointer(self, place: Value | Buffer) -> Pointer:
        """For a value of which only a strip is held, this is where its first line would be."""
        if isinstance(place, Buffer):
            return Pointer(self.pieces[place.piece], place.offset)
        if place.data is not None:
            return Pointer(self.listing.constant(place.data))
        if place.symbol:
            return Pointer(place.symbol)
        lines = self.lines.get(place)
        dropped = lines.held[self.strip].start * lines.line_size if lines and lines.held else 0
        return self.pointer(self.plan.values[place]).moved(-dropped, place.item_bytes)

    def move(self, node: Move) -> None:
        self.listing.enter(node)
        result, flat = self.pointer(node.result), _flat(node.result, node.result.size)
        if node.fill is not None:
            self.listing.fill(result, flat, node.fill)
        for index, each in node.copies:
            self.listing.copy(each, self.pointer(node.sources[index]), flat, result, flat)

    def elementwise(self, node: Elementwise) -> None:
        self.listing.enter(node)
        values = [*node.sources, node.result]
        pointers = [self.pointer(value) for value in values]
        lines = self.lines.get(node.result)
        if lines is None:
            self.call_elementwise(node, pointers, node.loops)
            return
        if new := lines.new[self.strip]:
            # The outermost loop is cut short, to this strip's new lines.
            count, a_stride, b_stride = node.loops[0]
            result_stride = node.result.size // count
            turns_per_line = lines.line_size // result_stride
            strides = [*(a_stride, b_stride)[: len(node.sources)], result_stride]
            starts = [
                pointer.moved(new.start * turns_per_line * stride, value.item_bytes)
                for pointer, value, stride in zip(pointers, values, strides, strict=True)
            ]
            outermost = len(new) * turns_per_line, a_stride, b_stride
            self.call_elementwise(node, starts, (outermost, *node.loops[1:]))
        held = Image(self.pointer(node.result), _flat(node.result, lines.line_size))
        self.carry(node, held, 0, lines.line_size)

    def call_elementwise(
        self, node: Elementwise, pointers: list[Pointer], loops: tuple[tuple[int, int, int], ...]
    ) -> None:
        types = tuple(value.dtype for value in (*node.sources, node.result))
        parameters = node.parameters | ({"loops": loops} if loops else {})
        kernel = self.listing.shared_kernel(node.template, types=types, **parameters)
        self.listing.call(kernel, *pointers)

    def spatial(self, segment: Segment, head: Spatial) -> None:
        for image in range(head.batch):
            for corner in segment.strip_corners():
                for first in range(0, head.channels, segment.group):
                    part = _Part(image, corner, first, min(segment.group, head.channels - first))
                    for position in range(len(segment.nodes)):
                        self.spatial_pass(segment, position, part)

    def block(self, node: Spatial) -> Block:
        lines = self.lines.get(node.result)
        return block(node, lines.new[self.strip]) if lines else ((0, 0), node.extent)

    def reads(self, node: Spatial, outputs: Block) -> tuple[range, range]:
        return (line_by_line(node) if node in self.summing else node).reads(*outputs)

    def spatial_pass(self, segment: Segment, position: int, part: _Part) -> None:
        node, tiling, listing = segment.nodes[position], segment.tilings[position], self.listing
        assert isinstance(node, Spatial)
        if segment.cascade or not listing.entries or listing.entries[-1][0] is not node:
            listing.enter(node)
        corner, extent = (part.corner, segment.strip) if segment.strip else self.block(node)
        source = self.source(segment, position, (corner, extent), part) if all(extent) else None
        target = self.target(node, part, is_fused=position + 1 < len(segment.nodes))
        if source and isinstance(node, Pool):
            lanes = math.gcd(segment.group, node.channels, 4)
            kernel = self.pool(node, (corner, extent), lanes, source[1], target.layout)
            if node in self.summing:
                sums = self.pointer(self.plan.carries[node.result]).moved(part.first, SUM_BYTES)
                listing.call(kernel, source[0], target.at((0, 0)), part.count, sums)
            else:
                listing.call(kernel, source[0], target.at(corner), part.count)
        elif source and isinstance(node, Convolution) and tiling:
            kernel = self.convolution(node, tiling, extent, source[1], target.layout)
            scratch = self.pointer(self.plan.scratch[node])
            listing.call(kernel, source[0], target.at(corner), scratch, part.first, part.count)
        if segment.cascade:
            self.carry(node, target, part.first, part.count)

    def pool(self, node: Pool, part: Block, lanes: int, source: Layout, target: Layout) -> str:
        """A strip is pooled as an image of its own, which begins at the first pixel it reads."""
        strip, axis = copy.copy(node), axis_of(node)
        sums = None
        if node.result in self.lines:
            lines = self.reads(node, part)[axis]
            top, left = node.footprint.corner(part[0])
            strip.input_shape = (*along(node, len(lines), node.input_shape[:2]), node.channels)
            if node in self.summing:
                size = node.footprint.size
                strip.footprint = replace(node.footprint, size=along(node, len(lines), size))
                sums = _Sums(lines.start > 0, lines.stop < size[axis], math.prod(size))
            else:
                strip.footprint = replace(node.footprint, padding=(max(-top, 0), max(-left, 0)))
                strip.extent = part[1]
        key = node, strip.input_shape, strip.footprint, strip.extent, sums
        return self.listing.kernel(
            key, "pool", node=strip, source=source, target=target, lanes=lanes, sums=sums
        )

    def convolution(
        self, node: Convolution, tiling: Tiling, extent: Pair, source: Layout, target: Layout
    ) -> str:
        """Strips of different sizes have a kernel each, and share the weights."""
        listing, key = self.listing, (node, extent)
        if key in listing.kernels:
            return listing.kernels[key].name
        common = {"node": node, "source": source, "target": target}
        if node.form != "plain":
            code = tile_code(node, self.processor, tiling.shape, extent, source, target)
            records = [listing.constant(part.records) for part in code]
            return listing.kernel(key, "convolution", code=code, records=records, **common)
        loops, weights = portable_taps(node, source)
        arrays = {"weights": weights, "bias": node.bias}
        if not node.result.is_float:
            arrays |= {
                "bias": node.bias.astype(np.uint32),
                "scales": np.array(node.scales, np.int32),
            }
        return listing.kernel(
            key,
            "portable_convolution",
            extent=extent,
            tile=Tile(*map(min, tiling.shape.tile, (node.channels, *extent))),
            loops=loops,
            **{name: listing.constant(array) for name, array in arrays.items()},
            **common,
        )

    def source(
        self, segment: Segment, position: int, outputs: Block, part: _Part
    ) -> tuple[Pointer, Layout]:
        """Returns where a node reads this part, after the calls that bring it there."""
        node, private = segment.nodes[position], segment.inputs[position]
        assert isinstance(node, Spatial)
        if private and node.sources[0] in self.readers:
            return self.pointer(self.plan.private[node]), private
        rows, columns = self.reads(node, outputs)
        corner, extent = (rows.start, columns.start), (len(rows), len(columns))
        if private is None or not isinstance(node, Convolution):
            image = self.image(node.sources[0], node.input_shape, part.image, part.first)
            return image.at(corner), image.layout
        operand = self.pointer(self.plan.private[node])
        if node.depthwise:
            first, channels = (n // node.depth_multiplier for n in (part.first, part.count))
        elif part.first == 0:
            first, channels = 0, node.input_shape[2]
        else:
            return operand, private
        lead, span = segment.lead_rows * private.row, node.footprint.span(outputs[1])
        end = operand.moved(lead, private.item_bytes)
        private = replace(private, size=private.size - lead)
        if part.first == 0 and extent != span:
            self.listing.fill(end, private, node.input_zero_point)
        if all(extent):
            image = self.image(node.sources[0], node.input_shape, part.image, first)
            padded = Image(end, private, node.footprint.corner(outputs[0]))
            self.listing.copy_block(image, padded, corner, extent, channels)
        if segment.winograd:
            kernel = self.listing.shared_kernel("winograd", words=private.row // 2)
            self.listing.call(kernel, operand, end, (span[0] - 2) // 2)
        return operand, private

    def image(self, value: Value, shape: tuple[int, int, int], number: int, first: int) -> Image:
        """Returns one of a plain value's images, from its channel `first` on."""
        layout = plain_layout(value.dtype, *shape)
        start = self.pointer(value).moved(number * layout.size + first, layout.item_bytes)
        return Image(start, layout)

    def target(self, node: Spatial, part: _Part, is_fused: bool) -> Image:
        """Returns where a node writes this part, after the call that pads it for its reader."""
        if node.result not in self.readers:
            return self.image(node.result, node.output_shape, part.image, part.first)
        reader, layout = self.readers[node.result]
        start, outputs = self.pointer(self.plan.private[reader]), self.block(reader)
        rows, columns = self.reads(reader, outputs)
        corner = rows.start, columns.start
        if isinstance(reader, Convolution):
            corner = reader.footprint.corner(outputs[0])
            is_fresh = all(outputs[1]) if reader.result in self.lines else not self.strip
            is_padded = reader.footprint.span(outputs[1]) != (len(rows), len(columns))
            if is_fresh and is_padded and (part.corner, part.first) == ((0, 0), 0):
                self.listing.fill(start, layout, reader.input_zero_point)
        first = 0 if is_fused else layout.offset(0, 0, part.first)
        return Image(start.moved(first, layout.item_bytes), layout, corner)

    def carry(self, node: Node, held: Image, first: int, count: int) -> None:
        """Brings back the lines that earlier strips computed, and saves those that later ones read.

        `held` begins at the channel `first`. An elementwise node's line is one pixel.
        """
        lines = self.lines[node.result]
        if not (lines.carry_size and lines.held and lines.held[self.strip]):
            return

        def kept(moved: range) -> tuple[Image, Pair]:
            """Returns these lines as they lie between strips, and their extent."""
            if isinstance(node, Spatial):
                corner, extent = block(node, moved)
                layout = plain_layout(node.result.dtype, *node.output_shape)
            else:
                corner, extent = (moved.start, 0), (len(moved), 1)
                layout = held.layout
            start = self.pointer(self.plan.carries[node.result]).moved(first, layout.item_bytes)
            return Image(start, layout, corner), extent

        if carried := lines.carried[self.strip]:
            image, extent = kept(carried)
            self.listing.copy_block(image, held, image.corner, extent, count)
        if handed_on := lines.handed_on(self.strip):
            image, extent = kept(handed_on)
            self.listing.copy_block(held, image, image.corner, extent, count)


def _flat(value: Value, line_size: int) -> Layout:
    return plain_layout(value.dtype, 1, 1, line_size)
