"""Works out which lines each layer computes when several run together, a strip at a time.

Such layers are a *cascade*. A *line* is a row of an image or, in an image of one row, a column.
Nothing is computed twice: the lines that two strips both read are carried from one to the next.
A cascade may end in pooling over the whole image, which then carries its sums instead.
"""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from soundstudy.compiler.nodes import Elementwise, Node, Pair, Pool, Spatial, Value

_MAX_NODES = 16
# Earlier layers must run ahead of later ones. Strips in which they alone work keep theirs short.
_LEAD_STRIP_COUNTS = (0, 2)
SUM_BYTES = 4
_STRIP_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48)


@dataclass(frozen=True)
class Lines:
    """Which lines of one node's result each strip computes and holds."""

    line_size: int
    new: tuple[range, ...]
    """The lines that are computed."""
    held: tuple[range, ...] | None
    """The lines that are in its buffer; None if it is kept whole, for layers after the cascade."""
    partial_sums: int = 0
    """For pooling over the whole image, whose `new` lines are those that it takes in."""

    @cached_property
    def most_new(self) -> int:
        return max(map(len, self.new))

    @cached_property
    def most_held(self) -> int:
        return max(map(len, self.held or ()), default=0)

    @cached_property
    def strip_count(self) -> int:
        return sum(map(bool, self.new))

    @cached_property
    def carried(self) -> tuple[range, ...]:
        """The lines that each strip takes over from those before it."""
        held = self.held or self.new
        return tuple(range(a.start, b.start) for a, b in zip(held, self.new, strict=True))

    def handed_on(self, strip: int) -> range:
        """Returns the lines that must be saved after a strip."""
        later = zip((self.held or ())[strip + 1 :], self.carried[strip + 1 :], strict=False)
        return next((carried for held, carried in later if held), range(0))

    @cached_property
    def carry_size(self) -> int:
        return self.line_size * max(map(len, self.carried))

    def carry_bytes(self, item_bytes: int) -> int:
        return self.carry_size * item_bytes + self.partial_sums * SUM_BYTES


@dataclass(frozen=True, eq=False)
class Cascade:
    """The strips of the nodes from `first` to before `end`. It may begin at any of those nodes."""

    first: int
    end: int
    lines: dict[Value, Lines]

    @property
    def strip_count(self) -> int:
        return len(next(iter(self.lines.values())).new)


def axis_of(node: Spatial) -> int:
    """Returns 0 if the node's lines are rows, and 1 if they are columns."""
    return int(node.input_shape[0] == node.output_shape[0] == 1)


def along(node: Spatial, count: int, whole: Pair) -> Pair:
    """Returns `whole` with `count` in the place of its lines."""
    return (whole[0], count) if axis_of(node) else (count, whole[1])


def block(node: Spatial, lines: range) -> tuple[Pair, Pair]:
    """Returns the corner and the extent of these lines of a node's output."""
    return along(node, lines.start, (0, 0)), along(node, len(lines), node.extent)


def line_by_line(node: Spatial) -> Spatial:
    """Returns pooling over a whole image as if each line of its input gave a line of output."""
    each, axis = copy.copy(node), axis_of(node)
    each.footprint = replace(
        node.footprint, size=along(node, 1, node.footprint.size), stride=(1, 1)
    )
    each.extent = along(node, node.footprint.size[axis], node.extent)
    return each


def _pools_whole_image(node: Pool) -> bool:
    is_single = node.extent == (1, 1) and node.footprint.padding == (0, 0)
    return is_single and node.footprint.size == node.input_extent


def cascades(nodes: Sequence[Node], end: int, last_read: Mapping[Value, int]) -> Iterator[Cascade]:
    """Yields ways to run the nodes before `end` in strips, each with as many as it can take."""
    *earlier, tail = nodes[max(end - _MAX_NODES, 0) : end]
    sums = 0
    if isinstance(tail, Pool) and _pools_whole_image(tail):
        tail, sums = line_by_line(tail), tail.channels
    if not (shape := _result_lines(tail)):
        return
    total = shape[0]
    heights = sorted({-(-total // count) for count in _STRIP_COUNTS} - {total})
    for height, lead in itertools.product(heights, _LEAD_STRIP_COUNTS):
        shares = [0.0] * lead + [stop / total for stop in (*range(height, total, height), total)]
        lines = _scheduled([*earlier, tail], lambda value: last_read[value] >= end, shares)
        if len(lines) > 1:
            lines[tail.result] = replace(lines[tail.result], partial_sums=sums)
            yield Cascade(end - len(lines), end, lines)


def _scheduled(
    nodes: Sequence[Node], is_read_later: Callable[[Value], bool], shares: list[float]
) -> dict[Value, Lines]:
    """Goes backwards, as each node computes just what its readers are about to read.

    `shares` says how much of the last node's work is done after each strip.
    """
    lines: dict[Value, Lines] = {}
    wanted: dict[Value, list[tuple[int, list[range]]]] = defaultdict(list)
    axes: set[int] = set()
    for node in reversed(nodes):
        shape, readers = _result_lines(node), wanted[node.result]
        if isinstance(node, Spatial):
            axes.add(axis_of(node))
        if not shape or len(axes) > 1 or any(size != shape[1] for size, _ in readers):
            break
        made = _lines(*shape, [reads for _, reads in readers], shares, is_read_later(node.result))
        reads = list(_reads(node, made))
        # No strip may read nothing but padding.
        reading_strips = sum(1 for read in reads[0][1] if read)
        if made.strip_count == 0 or made.strip_count != reading_strips:
            break
        lines[node.result] = made
        for source, read in zip(node.sources, reads, strict=True):
            wanted[source].append(read)
    return lines


def _result_lines(node: Node) -> Pair | None:
    """Returns how many lines a node computes and their size, or None if it must run whole."""
    if isinstance(node, Spatial):
        axis, footprint = axis_of(node), node.footprint
        rows, columns = footprint.span(node.extent)
        reaches_input = rows > footprint.padding[0] and columns > footprint.padding[1]
        size = node.result.size // node.output_shape[axis]
        return (node.extent[axis], size) if node.batch == 1 and reaches_input else None
    if isinstance(node, Elementwise) and node.loops:
        count = next((size for size in node.operator.outputs[0].shape if size > 1), 1)
        return count, node.result.size // count
    return None


def _reads(node: Node, made: Lines) -> Iterator[tuple[int, list[range]]]:
    """Yields each source's size of line, which is 0 if it is needed whole, and the lines read."""
    if isinstance(node, Spatial):
        axis = axis_of(node)
        size = node.sources[0].size // node.input_shape[axis]
        stride, padding = node.footprint.stride[axis], node.footprint.padding[axis]
        beyond = node.footprint.span((1, 1))[axis] - stride - padding
        total = node.input_extent[axis]
        reads = [
            range(max(new.start * stride - padding, 0), min(new.stop * stride + beyond, total))
            for new in made.new
        ]
        yield size, [read if new else new for read, new in zip(reads, made.new, strict=True)]
    else:
        for source in node.sources:
            is_broadcast = source.size != node.result.size
            yield 0 if is_broadcast else made.line_size, list(made.new)


def _lines(
    total: int, size: int, readers: list[list[range]], shares: list[float], is_whole: bool
) -> Lines:
    """Schedules `total` lines, given those that each reader needs in each strip.

    A result that nothing in the cascade reads follows `shares`. One that `is_whole` is kept.
    """
    reads = [[read for read in strip if read] for strip in zip(*readers, strict=True)]
    if reads:
        stops = [max((read.stop for read in strip), default=0) for strip in reads]
    else:
        stops = [round(share * total) for share in shares]
    stops = list(itertools.accumulate(stops, max))
    # The first lines that are read are spread over the strips before, to keep each strip short.
    begun = next((strip for strip, stop in enumerate(stops) if stop), 0)
    height = max(round(total * next(filter(None, shares))), 1)
    for strip in reversed(range(begun)):
        stops[strip] = max(stops[strip + 1] - height, 0)
    if is_whole:
        edges = [0, *stops[:-1], total]
        return Lines(size, tuple(range(*pair) for pair in itertools.pairwise(edges)), held=None)
    # A line is held until no later strip reads it.
    firsts = [min((read.start for read in strip), default=total) for strip in reads]
    firsts = list(itertools.accumulate(reversed(firsts), min))[::-1]
    held = tuple(
        range(firsts[strip], stops[strip]) if reads[strip] or strip < begun else range(0)
        for strip in range(len(reads))
    )
    new = (
        range(max(lines.start, done), lines.stop) if lines else lines
        for lines, done in zip(held, [0, *stops], strict=False)
    )
    return Lines(size, tuple(new), held)
