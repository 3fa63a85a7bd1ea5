"""Operators that only move elements, as strided copies."""

import itertools
import math
from collections.abc import Sequence

from soundstudy.compiler.layout import merge_loops
from soundstudy.compiler.lowering.operands import Operands
from soundstudy.compiler.nodes import Copy, Move

_MAX_BLOCK_SIZE = 1024


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _offset(position: Sequence[int], shape: Sequence[int]) -> int:
    return sum(index * stride for index, stride in zip(position, _strides(shape), strict=True))


def _paste(shape: Sequence[int], target: Sequence[int], position: Sequence[int]) -> Copy:
    loops = merge_loops(zip(shape, _strides(shape), _strides(target), strict=True))
    return Copy(0, _offset(position, target), loops)


def margins(layer: Operands, position: int, count: int) -> tuple[list[int], list[int]]:
    """The amounts before and after each of `count` axes."""
    amounts = layer.integers(position)
    layer.require(len(amounts) == 2 * count and min(amounts) >= 0, "its margins are not valid")
    return amounts[::2], amounts[1::2]


def pad(layer: Operands) -> Move:
    source, value = layer.input()
    before, after = margins(layer, 1, len(source.shape))
    layer.require_shape(tuple(map(sum, zip(before, source.shape, after, strict=True))))
    fill = 0 if layer.is_float else layer.output.zero_point
    if layer.has(2):
        fill = layer.constant(2, source.dtype).item(0)
    copy = _paste(source.shape, layer.output.shape, before)
    return Move(layer.operator, [value], layer.result, [(0, copy)], fill)


def concatenation(layer: Operands) -> Move:
    target, axis = layer.output.shape, layer.options["axis"]
    layer.require(-len(target) <= axis < len(target), "its axis is unknown")
    layer.require(not layer.options["fusedActivationFunction"], "it has a fused activation")
    axis %= len(target)
    node, position = Move(layer.operator, [], layer.result, []), [0] * len(target)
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


def transpose(layer: Operands) -> Move:
    (source, value), order = layer.input(), layer.integers(1)
    layer.require(sorted(order) == list(range(len(source.shape))), "its order is not valid")
    shape = tuple(source.shape[axis] for axis in order)
    layer.require_shape(shape)
    strides = [_strides(source.shape)[axis] for axis in order]
    copy = Copy(0, 0, merge_loops(zip(shape, strides, _strides(shape), strict=True)))
    return Move(layer.operator, [value], layer.result, [(0, copy)])


def interleave(layer: Operands) -> Move:
    """SPACE_TO_BATCH_ND and its inverse, which converters put around dilated convolutions."""
    source, value = layer.input()
    to_batch = layer.operator.kind == "SPACE_TO_BATCH_ND"
    space, batch = (source.shape, layer.output.shape)[:: 1 if to_batch else -1]
    block = layer.integers(1)
    before, after = margins(layer, 2, len(block))
    layer.require(
        len(space) == len(batch) == len(block) + 2
        and min(block) > 0
        and math.prod(block) <= _MAX_BLOCK_SIZE
        and (batch[0], batch[-1]) == (space[0] * math.prod(block), space[-1])
        and all(
            batch[1 + axis] * step == before[axis] + space[1 + axis] + after[axis]
            for axis, step in enumerate(block)
        ),
        "its block does not match its input and output",
    )
    steps, shifts = [1, *block, 1], [0, *before, 0]
    space_strides = [step * stride for step, stride in zip(steps, _strides(space), strict=True)]
    copies = []
    for index, phase in enumerate(itertools.product(*map(range, steps))):
        starts = [(at - shift) % step for at, shift, step in zip(phase, shifts, steps, strict=True)]
        counts = [len(range(*bounds)) for bounds in zip(starts, space, steps, strict=True)]
        position = [(at + shift) // n for at, shift, n in zip(starts, shifts, steps, strict=True)]
        position[0] = index * space[0]
        sides = [
            (_offset(starts, space), space_strides),
            (_offset(position, batch), _strides(batch)),
        ]
        (read, read_strides), (write, write_strides) = sides if to_batch else sides[::-1]
        if all(counts):
            loops = merge_loops(zip(counts, read_strides, write_strides, strict=True))
            copies.append((0, Copy(read, write, loops)))
    fill = 0 if layer.is_float else layer.output.zero_point
    return Move(layer.operator, [value], layer.result, copies, fill if to_batch else None)
