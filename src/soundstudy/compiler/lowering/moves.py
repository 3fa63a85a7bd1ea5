"""Lowers the operators that rearrange elements without changing them."""

import math
from collections.abc import Mapping, Sequence

from soundstudy.compiler.lowering.operands import Operands
from soundstudy.compiler.nodes import Copy, Margins, Move, merge_loops


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _paste(shape: Sequence[int], target: Sequence[int], position: Sequence[int]) -> Copy:
    """Returns the copy that puts an array of this shape into a larger one, at `position`."""
    loops = merge_loops(zip(shape, _strides(shape), _strides(target), strict=True))
    offset = sum(index * stride for index, stride in zip(position, _strides(target), strict=True))
    return Copy(0, offset, loops)


def _axis(layer: Operands, axis: int, shape: Sequence[int]) -> int:
    layer.require(-len(shape) <= axis < len(shape), "its axis is unknown")
    return axis % len(shape)


def _amounts(layer: Operands, position: int, count: int) -> tuple[list[int], list[int]]:
    """The amounts before and after each of `count` axes."""
    amounts = layer.integers(position)
    layer.require(len(amounts) == 2 * count and min(amounts) >= 0, "its margins are not valid")
    return amounts[::2], amounts[1::2]


def pad(layer: Operands) -> Move:
    source, value = layer.input()
    before, after = _amounts(layer, 1, len(source.shape))
    layer.require_shape(tuple(map(sum, zip(before, source.shape, after, strict=True))))
    fill = 0 if layer.is_float else layer.output.zero_point
    if layer.has(2):
        fill = layer.constant(2, source.dtype).item(0)
    copy = _paste(source.shape, layer.output.shape, before)
    node = Move(layer.operator, [value], layer.result, [(0, copy)], fill)
    if len(before) in (3, 4) and before[0] == after[0] == before[-1] == after[-1] == 0:
        node.margins = Margins(source.shape, layer.output.shape, tuple(before[1:-1]))
    return node


def concatenation(layer: Operands) -> Move:
    target = layer.output.shape
    axis = _axis(layer, layer.options["axis"], target)
    layer.require(not layer.options["fusedActivationFunction"], "it has a fused activation")
    node = Move(layer.operator, [], layer.result, [])
    position = [0] * len(target)
    for index in range(len(layer.operator.inputs)):
        source, value = layer.input(index)
        layer.require_same_scale(source)
        shape = source.shape
        layer.require(
            len(shape) == len(target)
            and (*shape[:axis], target[axis], *shape[axis + 1 :]) == target,
            f"an input of shape {shape} does not fit its output",
        )
        node.sources.append(value)
        node.copies.append((index, _paste(shape, target, position)))
        position[axis] += shape[axis]
    layer.require(position[axis] == target[axis], "its inputs do not add up to its output")
    return node


def pack(layer: Operands) -> Move:
    target, count = layer.output.shape, len(layer.operator.inputs)
    axis = _axis(layer, layer.options["axis"], target)
    layer.require(target[axis] == count, "its inputs do not add up to its output")
    shape = (*target[:axis], 1, *target[axis + 1 :])
    node = Move(layer.operator, [], layer.result, [])
    for index in range(count):
        source, value = layer.input(index)
        layer.require(
            source.shape == target[:axis] + target[axis + 1 :],
            f"an input of shape {source.shape} does not fit its output",
        )
        position = [index if each == axis else 0 for each in range(len(target))]
        node.sources.append(value)
        node.copies.append((index, _paste(shape, target, position)))
    return node


def _cut(layer: Operands, position: int, taken: Mapping[int, range]) -> Move:
    """Takes these indices of some of an input's axes, and all of the others."""
    source, value = layer.input(position)
    ranges = [taken.get(axis, range(size)) for axis, size in enumerate(source.shape)]
    shape, strides = [len(each) for each in ranges], _strides(source.shape)
    for indices, size in zip(ranges, source.shape, strict=True):
        is_inside = indices and 0 <= indices[0] < size and 0 <= indices[-1] < size
        layer.require(is_inside, "it reaches outside its input")
    layer.require(
        [size for size in shape if size > 1] == [size for size in layer.output.shape if size > 1],
        f"its output has the shape {layer.output.shape}, but its inputs give {tuple(shape)}",
    )
    steps = [each.step * stride for each, stride in zip(ranges, strides, strict=True)]
    offset = sum(each.start * stride for each, stride in zip(ranges, strides, strict=True))
    copy = Copy(offset, 0, merge_loops(zip(shape, steps, _strides(shape), strict=True)))
    return Move(layer.operator, [value], layer.result, [(0, copy)])


def unpack(layer: Operands) -> Move:
    axis = _axis(layer, layer.options["axis"], layer.tensor(0).shape)
    return _cut(layer, 0, {axis: range(layer.part, layer.part + 1)})


def split(layer: Operands) -> Move:
    """Lowers SPLIT or SPLIT_V. The outputs' shapes say where each begins."""
    position, axis_position = (1, 0) if layer.operator.kind == "SPLIT" else (0, 2)
    shape = layer.tensor(position).shape
    axis = _axis(layer, layer.integers(axis_position)[0], shape)
    parts = layer.parts[: layer.part + 1]
    layer.require(all(len(part.shape) == len(shape) for part in parts), "an output lacks an axis")
    stop = sum(part.shape[axis] for part in parts)
    return _cut(layer, position, {axis: range(stop - layer.output.shape[axis], stop)})


def slice_(layer: Operands) -> Move:
    shape, starts, sizes = layer.tensor(0).shape, layer.integers(1), layer.integers(2)
    layer.require(len(starts) == len(sizes) == len(shape), "it must give each axis a range")
    taken = {}
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        taken[axis] = range(start, shape[axis] if size == -1 else start + size)
    return _cut(layer, 0, taken)


def strided_slice(layer: Operands) -> Move:
    shape, options = layer.tensor(0).shape, layer.options
    starts, stops, steps = (layer.integers(position) for position in (1, 2, 3))
    layer.require(
        len(starts) == len(stops) == len(steps) <= len(shape) and all(steps),
        "its ranges are not valid",
    )
    layer.require(
        not (options["ellipsisMask"] or options["newAxisMask"]),
        "it has an ellipsis or adds an axis, which TFLite Micro ignores",
    )
    taken = {}
    for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        from_edge, to_edge, shrinks = (
            options[f"{name}Mask"] >> axis & 1 for name in ("begin", "end", "shrinkAxis")
        )
        if options["offset"]:
            stop += start
        cut = slice(None if from_edge else start, None if to_edge or shrinks else stop, step)
        taken[axis] = range(shape[axis])[cut][: 1 if shrinks else None]
    return _cut(layer, 0, taken)


def reverse(layer: Operands) -> Move:
    shape = layer.tensor(0).shape
    axes = (_axis(layer, axis, shape) for axis in layer.integers(1))
    return _cut(layer, 0, {axis: range(shape[axis])[::-1] for axis in axes})


def tile(layer: Operands) -> Move:
    """Keras converts its nearest-neighbour upsampling to this."""
    source, value = layer.input()
    repeats = layer.integers(1)
    layer.require(len(repeats) == len(source.shape), "it must give each axis a count")
    layer.require_shape(tuple(n * size for n, size in zip(repeats, source.shape, strict=True)))
    strides = _strides(source.shape), _strides(layer.output.shape)
    loops = []
    for count, size, read, written in zip(repeats, source.shape, *strides, strict=True):
        loops += [(count, 0, size * written), (size, read, written)]
    return Move(layer.operator, [value], layer.result, [(0, Copy(0, 0, merge_loops(loops)))])


def fill(layer: Operands) -> Move:
    """With an open batch size, this makes the first state of a recurrent layer."""
    return Move(layer.operator, [], layer.result, [], layer.constant(1, layer.output.dtype).item(0))


def transpose(layer: Operands) -> Move:
    source, value = layer.input()
    order = layer.integers(1)
    layer.require(sorted(order) == list(range(len(source.shape))), "its order is not valid")
    shape = tuple(source.shape[axis] for axis in order)
    layer.require_shape(shape)
    strides = [_strides(source.shape)[axis] for axis in order]
    copy = Copy(0, 0, merge_loops(zip(shape, strides, _strides(shape), strict=True)))
    return Move(layer.operator, [value], layer.result, [(0, copy)])


def interleave(layer: Operands) -> Move:
    """Lowers SPACE_TO_BATCH_ND or its inverse, which later fold into a convolution."""
    source, value = layer.input()
    block = tuple(layer.integers(1))
    before, after = _amounts(layer, 2, len(block))
    space, dealt = source.shape, layer.output.shape
    if layer.operator.kind == "BATCH_TO_SPACE_ND":
        space, dealt = dealt, space
    # The batch is not checked, as files with an open batch size give it as 1 throughout.
    layer.require(
        len(space) == len(dealt) == len(block) + 2 <= 4
        and space[-1] == dealt[-1]
        and all(
            dealt[1 + axis] * step == before[axis] + space[1 + axis] + after[axis]
            for axis, step in enumerate(block)
        ),
        "its block does not match its input and output",
    )
    margins = Margins(source.shape, layer.output.shape, tuple(before), block)
    return Move(layer.operator, [value], layer.result, [], margins=margins)
