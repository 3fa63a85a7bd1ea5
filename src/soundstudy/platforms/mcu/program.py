"""Generates all the C of a bundle, or of a bare graph, for one processor."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from soundstudy.compiler.cores.core import Processor
from soundstudy.compiler.frontend.generator import FrontendCode, compile_frontend
from soundstudy.compiler.frontend.microphone import MicrophoneCode, compile_microphone
from soundstudy.compiler.network import Layer, NetworkCode
from soundstudy.compiler.templates import render
from soundstudy.errors import UnsupportedError
from soundstudy.inference.decisions import QUIET, STEPS, UNKNOWN, rule_of
from soundstudy.inference.events import gap_windows
from soundstudy.inference.gate import rise_db
from soundstudy.inference.windows import SILENCE_DBFS
from soundstudy.platforms.mcu.chip import USUAL_BAUD, Chip
from soundstudy.platforms.mcu.memory import Room, Taken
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
# Other front ends take a frame hop of sound at a time, but a waveform has no frames.
_WAVEFORM_PIECE_SAMPLES = 256
# The longest time over which an update's triggers may average their scores.
_MOST_SMOOTHING_MS = 2000

# Estimates, rounded up, that only guide the compiler. The reported sizes come from the linker.
_LIBRARY_RAM_BYTES = 128
_RUN_BYTES = 32  # of each `run` in events.c.j2
_MARK_BYTES = 16  # of each of the `marks` in gate.c.j2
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
        if self.update and self.update.head:
            dense = self.update.head.dense.operator
            head = Layer(
                dense.outputs[0].name,
                dense.kind,
                dense.macs,
                ram_bytes=self.update.head.inputs,
                flash_bytes=len(self.update.content),
                symbol=f"{self.prefix}_run_head",
            )
            layers.append(head)
        return layers

    @property
    def further_pieces(self) -> dict[str, int]:
        """The arrays of tensors that the linker must put in other regions than the arena's."""
        pieces: dict[str, int] = {}
        for code in self.networks.values():
            pieces |= code.further_pieces
        return pieces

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
        """The size of the buffer for incoming sound, which stands in for a product's DMA buffer."""
        assert self.bundle is not None
        return _buffer_bytes(self.bundle, self.microphone)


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
        """Returns the C for the target's own processor or, within the same budget, for another."""
        room = Room(self.processor, self.budget, self.chip)
        if processor and processor != self.processor:
            room = replace(room, processor=processor, chip=None)
        return _program(bundle, prefix, room, self.microphone)


def graph_program(graph: Graph, chip: Chip, budget: Budget) -> Program:
    network = Room(chip.processor, budget, chip).compile(graph, PREFIX, Taken())
    return Program(PREFIX, network.files, {"model": network}, network.arena_bytes)


def host_program(bundle: Bundle, fixed: bool) -> Program:
    """Returns portable C that gives the scores of every chip with this kind of front end."""
    return _program(bundle, PREFIX, Room(Processor(fpu=not fixed), Budget(1)), None)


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
    bundle: Bundle, prefix: str, room: Room, settings: MicrophoneSettings | None
) -> Program:
    graphs = {stage.name: with_signed_ends(read_graph(stage.tflite)) for stage in bundle.stages}
    _check_stages_connect(bundle, graphs)
    update = make_update(bundle)
    if update.head:
        del graphs["head"]
    first, *later = graphs.values()
    fixed = not room.processor.fpu
    frontend = _frontend(bundle, prefix, fixed, first.inputs[0])
    rate_hz = bundle.frontend.settings.sample_rate_hz
    microphone = compile_microphone(settings, rate_hz, prefix) if settings else None

    taken = _taken_by_library(bundle, update, frontend, microphone, fixed)
    taken = taken.plus(ram_bytes=sum(4 * graph.inputs[0].size for graph in later))  # the embedding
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
    sleeps = _gains_by_sleep(bundle) and asleep_bytes <= max(tensor_bytes, free_bytes)
    arena_bytes = max(tensor_bytes, _gate_bytes(bundle, frontend, sleeps))
    # What RAM is still left may hold the front end's tables, where flash is slow.
    spare = {"flash": room.processor.flash, "spare_ram_bytes": free_bytes - arena_bytes}
    frontend = _frontend(bundle, prefix, fixed, first.inputs[0], **spare)
    program = Program(prefix, {}, networks, arena_bytes, bundle, microphone, update, sleeps)
    return replace(program, files=_library_files(program, bundle, update, frontend))


def _taken_by_library(
    bundle: Bundle,
    update: Update,
    frontend: FrontendCode,
    microphone: MicrophoneCode | None,
    fixed: bool,
) -> Taken:
    """Estimates the memory of all but the networks."""
    taken = Taken(frontend.ram_bytes, frontend.table_bytes)
    taken = taken.plus(_state_bytes(bundle, update), _LIBRARY_CODE_BYTES + len(update.content))
    taken = taken.plus(ram_bytes=_buffer_bytes(bundle, microphone))
    if fixed:
        taken = taken.plus(flash_bytes=_SOFT_FLOAT_BYTES)
    if microphone:
        taken = taken.plus(microphone.ram_bytes, microphone.table_bytes + _MICROPHONE_CODE_BYTES)
    return taken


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


def _check_stages_connect(bundle: Bundle, graphs: Mapping[str, Graph]) -> None:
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
