"""Compiles a graph to C that is specialised to its shapes and weights."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from soundstudy.compiler.cores.core import Processor
from soundstudy.compiler.cores.tiling import Spending, Tiling, tilings
from soundstudy.compiler.lowering.graph import LoweredGraph, lower
from soundstudy.compiler.lowering.operands import refusal
from soundstudy.compiler.nodes import Convolution, Node, Spatial
from soundstudy.compiler.planning.calls import CallWriter
from soundstudy.compiler.planning.plan import Plan, Planner
from soundstudy.compiler.templates import render_prefixed
from soundstudy.errors import AMOUNT, Cause, UnsupportedError
from soundstudy.tflite.graph import Graph, Tensor

MAX_LAYERS = 5000
MAX_SPATIAL_LAYERS = 500
MAX_BATCH = 1024


@dataclass(frozen=True)
class Layer:
    """What one of the graph's operators became."""

    name: str
    operator: str
    macs: int
    ram_bytes: int
    """The part of the arena in use while it runs."""
    flash_bytes: int
    """Its constants and assembly."""
    symbol: str
    """Its C function. Fused layers take turns, so it may be entered many times."""


@dataclass(frozen=True)
class NetworkCode:
    """A compiled graph, with the places of its input and output in the arena."""

    files: dict[str, str]
    """PREFIX.c defines `void PREFIX_run(void *arena)`, for an arena that is aligned to 8 bytes.
    PREFIX_weights.c holds all its constants."""
    weights: dict[str, NDArray[Any]]
    """Each array of PREFIX_weights.c, by its symbol."""
    arena_bytes: int
    further_pieces: dict[str, int]
    """The name and size of each array in which the code keeps what the arena has no room for."""
    input_offset: int
    output_offset: int
    input: Tensor
    output: Tensor
    flash_bytes: int
    """An estimate. The size that is reported comes from the linker."""
    layers: tuple[Layer, ...]
    strip_count: int
    """The most strips in which layers run together; 1 if none do."""


def compile_network(
    graph: Graph,
    prefix: str,
    processor: Processor,
    ram_limit_bytes: int,
    flash_limit_bytes: int,
    *,
    ram_budget_bytes: int | None = None,
    flash_budget_bytes: int | None = None,
    further_ram_bytes: Sequence[int] = (),
    input_symbol: str | None = None,
    free_ram_bytes: int = 0,
) -> NetworkCode:
    """Returns the fastest code within the budgets or, failing that, within the limits.

    `ram_limit_bytes` is the room for the arena, and `further_ram_bytes` that in other regions of
    RAM. With `input_symbol`, the input is not in the arena. It is read from the array of that name,
    which must be aligned to 4 bytes and is never written, so a stream can keep its sound there.
    `free_ram_bytes` is how large the arena will be anyway, for what uses it between runs.
    """
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", prefix):
        raise ValueError(f"{prefix!r} cannot start a C name")
    rooms = (ram_limit_bytes, *further_ram_bytes)
    lowered = lower(graph)
    lowered.input.symbol = input_symbol
    constant_bytes = _constant_bytes(lowered.nodes)
    _refuse_hopeless(lowered, constant_bytes, ram_limit_bytes, flash_limit_bytes)
    for node in lowered.nodes:
        if isinstance(node, Convolution) and (writer := processor.writer(node)):
            node.form, node.input_excess = writer.form, writer.input_excess(node)
    flash_budget_bytes = min(flash_budget_bytes or flash_limit_bytes, flash_limit_bytes)
    fixed_bytes = sum(constant_bytes.values())
    planner = functools.cache(functools.partial(_planner, lowered, processor, free_ram_bytes))
    plan = _choose(
        planner, rooms, ram_budget_bytes, flash_budget_bytes, flash_limit_bytes, fixed_bytes
    )
    pieces = ["arena", *(f"{prefix}_arena{number}" for number in range(2, len(rooms) + 1))]
    further_pieces = {
        name: nbytes
        for name, nbytes in zip(pieces[1:], plan.piece_bytes[1:], strict=False)
        if nbytes
    }
    listing = CallWriter(plan, processor, prefix, pieces).write()
    symbols = _symbols(lowered.nodes, prefix)
    passes, order = listing.passes()
    values: dict[str, Any] = {
        "prefix": prefix,
        "input": lowered.input,
        "further_pieces": further_pieces,
        "weights": listing.constants,
        "kernels": listing.kernels.values(),
        "layers": passes,
        "order": order,
        "symbols": symbols,
        "instruction_set": processor.core.instruction_set.name,
    }
    cascades = [segment.cascade for segment in plan.steps.segments if segment.cascade]
    return NetworkCode(
        files={
            f"{prefix}.c": render_prefixed("kernels/network.c.j2", prefix, **values),
            f"{prefix}_weights.c": render_prefixed("kernels/weights.c.j2", prefix, **values),
        },
        weights=listing.constants,
        arena_bytes=plan.piece_bytes[0],
        further_pieces=further_pieces,
        input_offset=0 if input_symbol else plan.values[lowered.input].offset,
        output_offset=plan.values[lowered.output].offset,
        input=graph.inputs[0],
        output=graph.outputs[0],
        flash_bytes=fixed_bytes + plan.flash_bytes,
        layers=_layers(plan, constant_bytes, symbols),
        strip_count=max((cascade.strip_count for cascade in cascades), default=1),
    )


def _layers(
    plan: Plan, constant_bytes: Mapping[Node, int], symbols: Mapping[Node, str]
) -> tuple[Layer, ...]:
    layers = []
    for segment, ram_bytes in zip(plan.steps.segments, plan.steps.segment_bytes, strict=True):
        for node, tiling in zip(segment.nodes, segment.tilings, strict=True):
            operator = node.operator
            flash_bytes = constant_bytes[node] + (tiling.flash_bytes if tiling else 0)
            name, symbol = operator.outputs[0].name, symbols[node]
            layers.append(Layer(name, operator.kind, operator.macs, ram_bytes, flash_bytes, symbol))
    return tuple(layers)


def _symbols(nodes: Sequence[Node], prefix: str) -> dict[Node, str]:
    """An operator with several outputs has a node, and so a function, for each."""
    symbols, counts = {}, Counter[int]()
    for node in nodes:
        index = node.operator.index
        symbols[node] = f"{prefix}_layer{index}" + (f"_{counts[index]}" if counts[index] else "")
        counts[index] += 1
    return symbols


def _constant_bytes(nodes: Sequence[Node]) -> dict[Node, int]:
    """A constant that several nodes read is stored once, and counted for the first of them."""
    nbytes, stored = {}, set[bytes]()
    for node in nodes:
        new = {constant.tobytes() for constant in node.constants} - stored
        nbytes[node] = sum(map(len, new))
        stored |= new
    return nbytes


def _too_large(memory: str, needed_bytes: int, node: Node | None, *rooms: int) -> Exception:
    available = " + ".join([AMOUNT] * len(rooms))
    cause = Cause(
        f"the model needs at least {AMOUNT} bytes of {memory}, but {available} bytes are available",
        remedy="Choose a smaller model or a larger chip.",
        amounts=(needed_bytes, *rooms),
        detail=f"The most is taken by {node.operator.label}." if node else "",
    )
    return UnsupportedError(cause)


def _too_many(things: str, count: int, limit: int) -> Exception:
    what = f"the model has {AMOUNT} {things}; the limit is {limit:,}."
    return UnsupportedError(Cause(what, amounts=(count,)))


def _refuse_hopeless(
    lowered: LoweredGraph,
    constant_bytes: Mapping[Node, int],
    ram_limit_bytes: int,
    flash_limit_bytes: int,
) -> None:
    """Raises, before any search, if no choice of code could fit the limits."""
    nodes = lowered.nodes
    weights = {
        node: constant_bytes[node] + (node.weights.nbytes if isinstance(node, Convolution) else 0)
        for node in nodes
    }
    if sum(weights.values()) > flash_limit_bytes:
        largest = max(nodes, key=weights.__getitem__, default=None)
        raise _too_large("flash", sum(weights.values()), largest, flash_limit_bytes)
    if lowered.input.in_arena and lowered.input.nbytes > ram_limit_bytes:
        raise _too_large("RAM", lowered.input.nbytes, nodes[0] if nodes else None, ram_limit_bytes)
    if len(nodes) > MAX_LAYERS:
        raise _too_many("layers", len(nodes), MAX_LAYERS)
    spatial = [node for node in nodes if isinstance(node, Spatial)]
    if len(spatial) > MAX_SPATIAL_LAYERS:
        raise _too_many("convolutions, dense layers and poolings", len(spatial), MAX_SPATIAL_LAYERS)
    for node in spatial:
        if node.batch > MAX_BATCH:
            raise refusal(node.operator, f"it has a batch above {MAX_BATCH:,}")


def _planner(
    lowered: LoweredGraph, processor: Processor, free_ram_bytes: int, spending: Spending
) -> Planner:
    choices: dict[Node, list[Tiling]] = {
        node: tilings(node, processor, spending)
        for node in lowered.nodes
        if isinstance(node, Convolution)
    }
    return Planner(lowered, choices, free_ram_bytes)


def _choose(
    planner: Callable[[Spending], Planner],
    rooms: tuple[int, ...],
    ram_budget_bytes: int | None,
    flash_budget_bytes: int,
    flash_limit_bytes: int,
    constant_bytes: int,
) -> Plan:
    """Returns the first plan that fits, trying each budget before its limit."""
    # One piece of RAM is simpler to link, and whole layers are quicker to plan.
    ways = dict.fromkeys(((rooms[:1], False), (rooms, False), (rooms[:1], True), (rooms, True)))
    ram = dict.fromkeys((ram_budget_bytes or sum(rooms), sum(rooms)))
    flash = flash_budget_bytes, flash_limit_bytes
    over_flash: list[Plan] = []
    for ram_bytes, (pieces, cascaded) in itertools.product(ram, ways):
        for flash_bytes, spending in itertools.product(flash, Spending):
            plan = planner(spending).best_within(ram_bytes, pieces, cascaded)
            if plan and constant_bytes + plan.flash_bytes <= flash_bytes:
                return plan
            if plan:
                over_flash.append(plan)
            elif cascaded:
                break  # The search is long, and less flash hardly ever saves RAM.
    if over_flash:
        raise _short_of_flash(over_flash, constant_bytes, flash_limit_bytes)
    raise _short_of_ram(planner(Spending.MOST).smallest(), rooms)


def _short_of_flash(plans: Sequence[Plan], constant_bytes: int, limit_bytes: int) -> Exception:
    plan = min(plans, key=lambda plan: plan.flash_bytes)
    largest = max(plan.steps.segments, key=lambda segment: segment.flash_bytes)
    return _too_large("flash", constant_bytes + plan.flash_bytes, largest.nodes[0], limit_bytes)


def _short_of_ram(smallest: Plan, rooms: tuple[int, ...]) -> Exception:
    steps = smallest.steps
    largest = steps.segments[steps.segment_bytes.index(steps.peak_bytes)]
    memory = "RAM in one piece" if len(rooms) > 1 else "RAM"
    return _too_large(memory, smallest.arena_bytes, largest.nodes[0], *rooms)
