"""The C that a bundle or a bare graph becomes, for one processor."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from soundstudy.compiler.cores.core import Processor
from soundstudy.compiler.frontend.generator import FrontendCode, compile_frontend
from soundstudy.compiler.frontend.microphone import MicrophoneCode, compile_microphone
from soundstudy.compiler.network import Layer, NetworkCode, compile_network
from soundstudy.compiler.templates import render
from soundstudy.errors import Cause, UnsupportedError
from soundstudy.inference.decisions import QUIET, STEPS, UNKNOWN, rule_of
from soundstudy.inference.events import gap_windows
from soundstudy.inference.gate import rise_db
from soundstudy.inference.windows import SILENCE_DBFS
from soundstudy.platforms.mcu.chip import USUAL_BAUD, Chip
from soundstudy.platforms.mcu.update import (
    FORMAT_VERSION,
    MAGIC,
    Update,
    has_gate,
    make_update,
    mean_square,
)
from soundstudy.records.bundle import MOST_SMOOTHED_WINDOWS, Bundle
from soundstudy.records.measurement import Budget
from soundstudy.spec.platform import MicrophoneSettings
from soundstudy.tflite.graph import Graph, Tensor, read_graph, with_signed_ends

PREFIX = "model"
_WAVEFORM_PIECE_SAMPLES = 256  # since its frames are single samples
_MOST_SMOOTHING_MS = 2000  # that an update's triggers may bring
_UNLIMITED_BYTES = 1 << 31

# What the compiler is not told of, rounded up. The linker gives the figures that are reported.
USED_STACK_BYTES = 448
_FIRMWARE_RAM_BYTES = 96
_LIBRARY_RAM_BYTES = 128
_RUN_BYTES = 32
_MARK_BYTES = 16
_FIRMWARE_FLASH_BYTES = 1024
_LIBRARY_CODE_BYTES = 9216
_MICROPHONE_CODE_BYTES = 1024
_SOFT_FLOAT_BYTES = 4096


@dataclass(frozen=True, eq=False)
class Program:
    """The C files of one model, and what the firmware around them must know."""

    prefix: str  # of every name that the linker sees
    files: dict[str, str]
    networks: dict[str, NetworkCode]  # by stage; a head that updates can switch is not compiled
    arena_bytes: int  # shared by the stages and the gate
    bundle: Bundle | None = None  # None for a bare graph
    microphone: MicrophoneCode | None = None  # only where the platform names one
    update: Update | None = None  # the one that is built in
    sleeps: bool = False  # whether the front end stops in quiet sound

    @property
    def stages(self) -> list[str]:
        return [stage.name for stage in self.bundle.stages] if self.bundle else [*self.networks]

    @property
    def layers(self) -> list[Layer]:
        layers = [layer for code in self.networks.values() for layer in code.layers]
        if self.update and (head := self.update.head):
            dense, symbol = head.dense.operator, f"{self.prefix}_run_head"
            sizes = head.inputs, len(self.update.content)
            layers.append(Layer(dense.outputs[0].name, dense.kind, dense.macs, *sizes, symbol))
        return layers

    @property
    def further_pieces(self) -> dict[str, int]:
        """The arrays of tensors that the linker must put in other regions than the arena's."""
        return {
            n: size for code in self.networks.values() for n, size in code.further_pieces.items()
        }

    @property
    def piece_samples(self) -> int:
        """How much sound the firmware takes at a time."""
        assert self.bundle is not None
        return _piece_samples(self.bundle)

    @property
    def piece_frames(self) -> int:
        """How many of the microphone's frames make a piece."""
        assert self.microphone is not None
        return math.floor(self.piece_samples * self.microphone.speed_up)

    @property
    def buffer_bytes(self) -> int:
        """What the firmware keeps of incoming sound, where a product would have its DMA buffer."""
        assert self.bundle is not None
        return _buffer_bytes(self.bundle, self.microphone)


class _Taken(NamedTuple):
    """What the rest of the program has taken before a network is compiled."""

    ram_bytes: int = 0
    flash_bytes: int = 0

    def plus(self, ram_bytes: int, flash_bytes: int) -> "_Taken":
        return _Taken(self.ram_bytes + ram_bytes, self.flash_bytes + flash_bytes)


@dataclass(frozen=True)
class _Room:
    """The processor and memory that a program is compiled for. Only a budget limits no chip."""

    processor: Processor
    budget: Budget
    chip: Chip | None = None

    def compile(
        self,
        graph: Graph,
        prefix: str,
        taken: _Taken,
        input_symbol: str | None = None,
        free_ram_bytes: int = 0,
    ) -> NetworkCode:
        """`input_symbol` names the front end's array, if that holds the network's input."""
        regions = self._regions(taken)
        flash_limit_bytes = self.chip.flash.size_bytes if self.chip else _UNLIMITED_BYTES
        used_bytes = taken.flash_bytes + _FIRMWARE_FLASH_BYTES
        if used_bytes >= flash_limit_bytes:
            raise _no_room("flash", used_bytes, flash_limit_bytes)
        flash_budget_bytes = self.budget.flash_bytes
        return compile_network(
            graph,
            prefix,
            self.processor,
            regions[0],
            flash_limit_bytes - used_bytes,
            ram_budget_bytes=self._ram_budget_bytes(taken),
            flash_budget_bytes=flash_budget_bytes and max(flash_budget_bytes - used_bytes, 1),
            further_ram_bytes=regions[1:],
            input_symbol=input_symbol,
            free_ram_bytes=free_ram_bytes,
        )

    def arena_bytes(self, taken: _Taken) -> int:
        """Returns the largest arena that keeps the budget."""
        return min(self._regions(taken)[0], self._ram_budget_bytes(taken) or _UNLIMITED_BYTES)

    def _ram_budget_bytes(self, taken: _Taken) -> int | None:
        used_bytes = taken.ram_bytes + _FIRMWARE_RAM_BYTES + USED_STACK_BYTES
        return self.budget.ram_bytes and max(self.budget.ram_bytes - used_bytes, 1)

    def _regions(self, taken: _Taken) -> list[int]:
        """Returns what each region of RAM has left for tensors, from the most to the least."""
        if self.chip is None:
            return [_UNLIMITED_BYTES]
        used_bytes = taken.ram_bytes + _FIRMWARE_RAM_BYTES
        rooms = [region.size_bytes for region in self.chip.ram]
        rooms[0] -= self.chip.stack_bytes
        rooms.sort()
        # The rest of the program goes into the smallest region that has room for all of it.
        region = next((at for at, room in enumerate(rooms) if room > used_bytes), None)
        if region is None:
            raise _no_room("RAM", used_bytes, rooms[-1])
        rooms[region] -= used_bytes
        return sorted(rooms, reverse=True)


@dataclass(frozen=True)
class BuildTarget:
    """What an export or a bench is made for."""

    chip: Chip | None  # None where nothing is known of the processor or its memory
    budget: Budget
    microphone: MicrophoneSettings | None
    baud: int = USUAL_BAUD  # of a bench's serial port

    @property
    def processor(self) -> Processor:
        return self.chip.processor if self.chip else Processor()

    def program(self, bundle: Bundle, prefix: str, processor: Processor | None = None) -> Program:
        """Returns the C for the target's own processor, or its like for another."""
        room = _Room(self.processor, self.budget, self.chip)
        if processor and processor != self.processor:
            room = replace(room, processor=processor, chip=None)
        return _program(bundle, prefix, room, self.microphone)


def graph_program(graph: Graph, chip: Chip, budget: Budget) -> Program:
    network = _Room(chip.processor, budget, chip).compile(graph, PREFIX, _Taken())
    return Program(PREFIX, network.files, {"model": network}, network.arena_bytes)


def bundle_program(bundle: Bundle, chip: Chip, budget: Budget, prefix: str = PREFIX) -> Program:
    return BuildTarget(chip, budget, chip.microphone).program(bundle, prefix)


def host_program(bundle: Bundle, fixed: bool) -> Program:
    """Returns portable C that gives the scores of every chip with this kind of front end."""
    return _program(bundle, PREFIX, _Room(Processor(fpu=not fixed), Budget(1)), None)


def frontend_files(bundle: Bundle, prefix: str, fixed: bool) -> dict[str, str]:
    """Returns the front end and its gate, for a network that something else runs."""
    frontend = _frontend(bundle, prefix, fixed, read_graph(bundle.stages[0].tflite).inputs[0])
    return frontend.files | _gate_files(bundle, prefix, frontend, _gains_by_sleep(bundle))


def _piece_samples(bundle: Bundle) -> int:
    settings = bundle.frontend.settings
    return _WAVEFORM_PIECE_SAMPLES if settings.is_waveform else settings.frame_hop_samples


def _buffer_bytes(bundle: Bundle, microphone: MicrophoneCode | None) -> int:
    per_sample = microphone.speed_up * microphone.frame_bytes if microphone else 0
    return math.ceil(_piece_samples(bundle) * (2 + per_sample))


def _frontend(
    bundle: Bundle, prefix: str, fixed: bool, first: Tensor, **spare: Any
) -> FrontendCode:
    if first.dtype not in ("int8", "float32"):
        raise UnsupportedError(f"the model's input must be int8 or float32, not {first.dtype}.")
    return compile_frontend(
        bundle.frontend,
        prefix,
        bundle.hop_samples,
        quantisation=(first.scale, first.zero_point) if first.dtype == "int8" else None,
        fixed=fixed,
        **spare,
    )


def _gains_by_sleep(bundle: Bundle) -> bool:
    """A front end that only keeps the waveform does no more work than a sleeping one."""
    return has_gate(bundle) and not bundle.frontend.settings.is_waveform


def _gate_bytes(bundle: Bundle, frontend: FrontendCode, sleeps: bool) -> int:
    """Asleep, the gate keeps a whole window, so that waking changes no score."""
    kept_floats = math.ceil(bundle.frontend.settings.window_samples / 2) if sleeps else 0
    return frontend.scratch_bytes + 4 * kept_floats


def _gate_files(
    bundle: Bundle, prefix: str, frontend: FrontendCode, sleeps: bool
) -> dict[str, str]:
    values = {
        "p": prefix,
        "sleeps": sleeps,
        "memory_bytes": _gate_bytes(bundle, frontend, sleeps),
        "window_samples": bundle.frontend.settings.window_samples,
        "hop_samples": bundle.hop_samples,
        "silence": float(np.float32(mean_square(SILENCE_DBFS))),
        "rise": float(np.float32(10 ** (min(rise_db(bundle), -SILENCE_DBFS) / 10))),
    }
    return {f"{prefix}_gate.{end}": render(f"library/gate.{end}.j2", **values) for end in "hc"}


def _program(
    bundle: Bundle, prefix: str, room: _Room, microphone: MicrophoneSettings | None
) -> Program:
    graphs = {stage.name: with_signed_ends(read_graph(stage.tflite)) for stage in bundle.stages}
    _check_joints(bundle, graphs)
    update = make_update(bundle)
    if update.head:
        del graphs["head"]
    first, *later = graphs.values()
    fixed = not room.processor.fpu
    frontend = _frontend(bundle, prefix, fixed, first.inputs[0])
    rate_hz = bundle.frontend.settings.sample_rate_hz
    heard = compile_microphone(microphone, rate_hz, prefix) if microphone else None

    taken = _Taken(frontend.ram_bytes, frontend.table_bytes + _SOFT_FLOAT_BYTES * fixed)
    taken = taken.plus(_state_bytes(bundle, update), _LIBRARY_CODE_BYTES + len(update.content))
    embedding_bytes = sum(4 * graph.inputs[0].size for graph in later)
    taken = taken.plus(embedding_bytes + _buffer_bytes(bundle, heard), 0)
    if heard:
        taken = taken.plus(heard.ram_bytes, heard.table_bytes + _MICROPHONE_CODE_BYTES)
    free_bytes = room.arena_bytes(taken)
    # The network does not run while the front end sleeps, so the two share the arena.
    asleep_bytes = _gate_bytes(bundle, frontend, sleeps=True)
    shared_bytes = asleep_bytes if _gains_by_sleep(bundle) and asleep_bytes <= free_bytes else 0
    networks = {}
    for stage, graph in graphs.items():
        symbol = frontend.window_symbol if graph is first else None
        code = room.compile(graph, f"{prefix}_{stage}", taken, symbol, shared_bytes)
        networks[stage] = code
        further_bytes = sum(code.further_pieces.values())
        taken = taken.plus(further_bytes, code.flash_bytes)
        free_bytes -= further_bytes

    tensor_bytes = max(code.arena_bytes for code in networks.values())
    fits = asleep_bytes <= max(tensor_bytes, free_bytes)
    sleeps = _gains_by_sleep(bundle) and fits
    arena_bytes = max(tensor_bytes, _gate_bytes(bundle, frontend, sleeps))
    # What RAM is still left may hold the front end's tables, where flash is slow.
    spare = {"flash": room.processor.flash, "spare_ram_bytes": free_bytes - arena_bytes}
    frontend = _frontend(bundle, prefix, fixed, first.inputs[0], **spare)
    program = Program(prefix, {}, networks, arena_bytes, bundle, heard, update, sleeps)
    return replace(program, files=_library_files(program, bundle, update, frontend))


def _most_windows(bundle: Bundle) -> int:
    """Returns over how many windows a trigger may take its mean."""
    rule = rule_of(bundle)
    if not rule.overlapping:
        return 1
    usual = min(1 + math.ceil(_MOST_SMOOTHING_MS / bundle.hop_ms), MOST_SMOOTHED_WINDOWS)
    return max(usual, *(trigger.windows for trigger in rule.triggers))


def _state_bytes(bundle: Bundle, update: Update) -> int:
    runs = update.most_classes if rule_of(bundle).overlapping else 1
    run_bytes = _RUN_BYTES + 2 * _most_windows(bundle)
    marks = math.ceil(bundle.window_ms / bundle.hop_ms)
    names_and_scores = 8 * update.most_classes
    return _LIBRARY_RAM_BYTES + runs * run_bytes + marks * _MARK_BYTES + names_and_scores


def _library_files(
    program: Program, bundle: Bundle, update: Update, frontend: FrontendCode
) -> dict[str, str]:
    prefix = program.prefix
    values = {
        "p": prefix,
        "bundle": bundle,
        "rule": rule_of(bundle),
        "stages": program.stages,
        "networks": program.networks,
        "window_is_input": frontend.window_symbol is not None,
        "arena_bytes": program.arena_bytes,
        "sleeps": program.sleeps,
        "answers": {"UNKNOWN": UNKNOWN, "QUIET": QUIET},
        "steps": STEPS,
        "gap_windows": gap_windows(bundle),
        "most_windows": _most_windows(bundle),
        "update": update,
        "head": update.head,
        "built_in": np.frombuffer(update.content, np.uint8),
        "magic": int.from_bytes(MAGIC, "little"),
        "format_version": FORMAT_VERSION,
    }
    files = {f"{prefix}.{end}": render(f"library/model.{end}.j2", **values) for end in "hc"}
    files[f"{prefix}_arena.h"] = render("library/arena.h.j2", **values)
    files[f"{prefix}_built_in_weights.c"] = render("library/built_in.c.j2", **values)
    for code in program.networks.values():
        files |= code.files
    files |= frontend.files | _gate_files(bundle, prefix, frontend, program.sleeps)
    return files | (program.microphone.files if program.microphone else {})


def _no_room(memory: str, needed_bytes: int, available_bytes: int) -> UnsupportedError:
    what = (
        f"the firmware needs {{}} bytes of {memory} before the network is counted, "
        "but {} bytes are available"
    )
    remedy = "Choose a smaller front end or a larger chip."
    return UnsupportedError(Cause(what, remedy, (needed_bytes, available_bytes)))


def _check_joints(bundle: Bundle, graphs: Mapping[str, Graph]) -> None:
    given = math.prod(bundle.frontend.settings.shape)
    for stage, graph in graphs.items():
        ends = (*graph.inputs, *graph.outputs)
        if len(graph.inputs) != 1 or len(graph.outputs) != 1:
            raise UnsupportedError(f"the {stage} must have one input and one output.")
        if not {tensor.dtype for tensor in ends} <= {"int8", "float32"}:
            raise UnsupportedError(
                f"the {stage}'s input and output must be int8, uint8 or float32."
            )
        if any(tensor.dtype == "int8" and not tensor.scale > 0 for tensor in ends):
            raise UnsupportedError(f"the {stage}'s int8 input and output must have a scale.")
        if graph.inputs[0].size != given:
            raise UnsupportedError(
                f"the {stage} takes {graph.inputs[0].size:,} values, but is given {given:,}."
            )
        given = graph.outputs[0].size
    if given != len(bundle.class_names):
        raise UnsupportedError(
            f"the model gives {given} scores for {len(bundle.class_names)} classes."
        )
