"""Scores, times and profiles bundles on a microcontroller, emulated or behind a probe."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import StudyError
from soundstudy.hashing import code_digest, digest, file_digest
from soundstudy.locations import shipped
from soundstudy.platforms.cost_models import precision_of
from soundstudy.platforms.mcu.board import Board
from soundstudy.platforms.mcu.chip import Chip
from soundstudy.platforms.mcu.doubts import doubts, how_far_checked
from soundstudy.platforms.mcu.emulator import Emulator
from soundstudy.platforms.mcu.firmware import (
    Firmware,
    HostBuild,
    build_firmware,
    compile_for_chip,
    zig_version,
)
from soundstudy.platforms.mcu.mailbox import Commands, Mailbox, Target
from soundstudy.platforms.mcu.program import (
    PREFIX,
    BuildTarget,
    Program,
    graph_program,
    host_program,
)
from soundstudy.platforms.profile import LayerCost, Profile, noise_windows
from soundstudy.records.bundle import Bundle
from soundstudy.records.measurement import Budget, Device, Scoring, Timing, now
from soundstudy.spec.platform import CheckStep
from soundstudy.spec.settings import Settings
from soundstudy.tflite.graph import Tensor, read_graph

# Of the windows that the host build scores, a few are also run on the chip.
_WINDOWS_PER_CHECK = 25
_MOST_CHECKED_WINDOWS = 2
# Emulated cycles hardly depend on the sound, and counting them is slow.
TIMED_WINDOWS = {"emulated": 1, "measured": 10}
_IMAGE_TO_CACHE = 8
_NOT_IN_FIRMWARE = ("name", "description", "power", "lowest_clock_hz")


def firmware_identity(module: str, settings: Settings, unused: set[str]) -> dict[str, str]:
    """Returns what decides the firmware that a runner makes, for its device's identity."""
    templates = sorted(path for path in shipped("firmware").rglob("*") if path.is_file())
    return {
        "code": code_digest(module),
        "firmware": digest([file_digest(path) for path in templates]),
        "chip": digest(settings.model_dump(mode="json", exclude={*_NOT_IN_FIRMWARE, *unused})),
        "zig": zig_version(),
    }


def checked_scores(
    target: Commands, host: Callable[[], HostBuild], windows: NDArray[np.int16], on_target: bool
) -> Scoring:
    """Scores all windows on the target, or on the host with a few compared on the target."""
    bundle = target.program.bundle
    assert bundle is not None
    expected = bundle.frontend.settings.window_samples
    if windows.ndim != 2 or windows.shape[1] != expected:
        raise ValueError(f"windows must have {expected} samples each, not {windows.shape[1:]}")
    checked = np.arange(len(windows)) if on_target else _sample(windows)
    # The target goes first: there a fault is caught, while here it would end the process.
    found = np.empty((len(checked), len(bundle.class_names)), np.float32)
    for row, index in zip(found, checked, strict=True):
        row[:] = target.score(windows[index])
    if len(checked) == len(windows):
        return Scoring(found, len(checked))
    scores = host().scores(windows)
    compare_scores(found, scores[checked])
    return Scoring(scores, len(checked))


def compare_scores(on_target: NDArray[np.float32], on_host: NDArray[np.float32]) -> None:
    if not np.array_equal(on_target, on_host, equal_nan=True):
        raise StudyError(
            "The host build's scores differ from the chip's by up to "
            f"{np.abs(on_target - on_host).max():.3g}. `score_on_target: true` in the platform's "
            "entry scores every window on the chip."
        )


def compared_with_emulator(
    measured: Timing, chip: Chip, budget: Budget, bundle: Bundle, caveat: str = ""
) -> Timing:
    """Adds the emulator's time for the same work, so that every board checks the cycle model."""
    twin = McuRunner(chip.model_copy(update={"probe": None}), budget)
    emulated = twin.time(bundle, noise_windows(bundle))

    def error(*parts: str) -> str:
        ours, theirs = (
            np.median(np.sum([timing.samples_ms[part] for part in parts], axis=0))
            for timing in (emulated, measured)
        )
        return f"{ours / theirs - 1:+.1%}" if theirs else "too short to time"

    stages = [stage.name for stage in bundle.stages]
    note = (
        f"The emulated {chip.title} at {chip.clock_hz / 1e6:g} MHz takes "
        f"{emulated.latency_ms:.2f} ms where this board took {measured.latency_ms:.2f} ms, so the "
        f"cycle model's error is {error('frontend', *stages)} (front end {error('frontend')}, "
        f"network {error(*stages)}).{caveat}"
    )
    metrics = measured.metrics | {"emulated_ms": emulated.latency_ms}
    return replace(measured, metrics=metrics, notes=(*measured.notes, note))


@dataclass(eq=False)
class _Loaded:
    bundle_digest: str
    mailbox: Mailbox
    host: Callable[[], HostBuild]


class McuRunner:
    """Implements `Runner` by building each bundle as firmware and running that."""

    def __init__(self, chip: Chip, budget: Budget) -> None:
        self._chip, self._budget = chip, budget
        self._loaded: _Loaded | None = None
        self.target: Target = Board(chip) if chip.probe else Emulator(chip)

    def identify(self) -> Device:
        chip = self._chip
        identity = firmware_identity(__name__, chip, {"probe", "score_on_target"})
        description = f"{chip.title} at {chip.clock_hz / 1e6:g} MHz"
        if isinstance(self.target, Board):
            probe = self.target.probe_id()
            description, identity["probe"] = f"{description}, through probe {probe}", probe
        else:
            description, identity["unicorn"] = f"{description}, emulated", version("unicorn")
        return Device(description, identity, "chip", chip.size_metrics)

    def score(self, bundle: Bundle, windows: NDArray[np.int16]) -> Scoring:
        loaded = self._load(bundle)
        try:
            return checked_scores(loaded.mailbox, loaded.host, windows, self._chip.score_on_target)
        except BaseException:
            self._loaded = None  # the firmware must boot again
            raise

    def time(self, bundle: Bundle, windows: NDArray[np.int16]) -> Timing:
        timing = self.time_booted(self.boot(self.program(bundle)), windows)
        if timing.source == "measured":
            return compared_with_emulator(timing, self._chip, self._budget, bundle)
        return timing

    def program(self, bundle: Bundle, prefix: str = PREFIX) -> Program:
        """Returns the C that is scored, timed and exported."""
        return BuildTarget(self._chip, self._budget, self._chip.microphone).program(bundle, prefix)

    def profile_bundle(self, bundle: Bundle) -> Profile:
        """Returns what a bundle costs from PCM to scores, layer by layer."""
        mailbox = self.boot(self.program(bundle))
        timing = self.time_booted(mailbox, noise_windows(bundle))
        layers = _layers(mailbox.firmware, self.target)
        return Profile.of_bundle(bundle, timing, self._budget, layers, mailbox.firmware.elf)

    def profile_graph(self, tflite: bytes, inputs: NDArray[Any] | None = None) -> Profile:
        """Returns what a bare graph costs and, for `inputs` of its own type, its outputs."""
        graph = read_graph(tflite)
        mailbox = self.boot(graph_program(graph, self._chip, self._budget))
        timed = _noise_like(graph.inputs[0])
        outputs = None if inputs is None else np.array([mailbox.infer(each) for each in inputs])
        mailbox.infer(timed)  # an endless loop is found far sooner while nothing is counted
        mailbox.cycles.clear()
        with self.target.counting():
            mailbox.infer(timed)
        cycles, precision = mailbox.cycles["model"], precision_of(graph)
        timing = Timing(
            self.target.source,
            {"model": [self._chip.milliseconds(cycles)]},
            mailbox.ram_bytes(),
            "firmware",
            len(mailbox.firmware.image),
            now(),
            {"model_cycles": cycles},
            notes=self._notes(precision, has_front_end=False),
            doubts=self._doubts({"model": precision}),
        )
        layers, elf = _layers(mailbox.firmware, self.target), mailbox.firmware.elf
        return Profile(graph.params, graph.macs, layers, self._budget, timing, None, elf, outputs)

    def boot(self, program: Program) -> Mailbox:
        self._loaded = None
        return Mailbox(self.target, build_firmware(program, self._chip))

    def time_booted(self, mailbox: Mailbox, windows: NDArray[np.int16]) -> Timing:
        """Plays the windows as one stream, and times each hop after the first window."""
        bundle = mailbox.firmware.program.bundle
        assert bundle is not None
        quiet_cycles = mailbox.count_quiet_hop()
        mailbox.score(windows[0])
        flash, timed = self._chip.flash, TIMED_WINDOWS[self.target.source]
        # The modelled caches start empty, which matters if they can keep much of the firmware.
        cache_bytes = flash.instruction_cache_bytes + flash.data_cache_bytes
        warming = 1 if len(mailbox.firmware.image) < _IMAGE_TO_CACHE * cache_bytes else 0
        hops = np.resize(windows[::-1], (warming + timed, bundle.hop_samples))
        with self.target.counting():
            counts = [mailbox.count_hop(hop) for hop in hops]
        timing = self._timing(bundle, mailbox.firmware, mailbox.ram_bytes(), counts[-timed:])
        if quiet_cycles is None:
            return timing
        quiet = {"quiet_ms": self._chip.milliseconds(quiet_cycles)}
        return replace(timing, metrics=timing.metrics | quiet)

    def check(self) -> Iterator[CheckStep]:
        try:
            compile_for_chip({"check.c": ""}, self._chip.processor)
        except StudyError as error:
            yield CheckStep("compiler", False, str(error), "Reinstall the ziglang package.")
            return
        yield CheckStep("compiler", True, f"zig {zig_version()}")
        if isinstance(self.target, Board):
            yield from self.target.check()
        else:
            hint = "; add `probe: auto` to use a board" if self._chip.pll else ""
            yield CheckStep("emulator", True, f"unicorn {version('unicorn')}{hint}")

    def close(self) -> None:
        self._loaded = None
        self.target.close()

    def _notes(self, precision: str, has_front_end: bool = True) -> tuple[str, ...]:
        is_emulated = self.target.source == "emulated"
        return how_far_checked(self._chip, precision, has_front_end) if is_emulated else ()

    def _doubts(self, precisions: dict[str, str]) -> dict[str, tuple[float, float]]:
        return doubts(self._chip, precisions) if self.target.source == "emulated" else {}

    def _load(self, bundle: Bundle) -> _Loaded:
        if self._loaded is None or self._loaded.bundle_digest != bundle.digest:
            host = cache(lambda: HostBuild(host_program(bundle, fixed=not self._chip.has_fpu)))
            self._loaded = _Loaded(bundle.digest, self.boot(self.program(bundle)), host)
        return self._loaded

    def _timing(
        self, bundle: Bundle, firmware: Firmware, ram_bytes: int, counts: list[Counter[str]]
    ) -> Timing:
        chip = self._chip
        total_cycles = float(np.median([count.total() for count in counts]))
        frontend_cycles = float(np.median([count["frontend"] for count in counts]))
        metrics = {
            "frontend_cycles": frontend_cycles,
            "model_cycles": total_cycles - frontend_cycles,
        }
        conditions = {
            "clock": f"{chip.clock_hz / 1e6:g} MHz, {chip.flash.wait_states} wait states",
            "core": chip.processor.title,
            "front_end": "float32" if chip.has_fpu else "fixed point",
            "compiler": f"zig {zig_version()}",
        }
        if firmware.program.microphone:
            conditions["microphone"] = firmware.program.microphone.description
        precisions = {stage.name: precision_of(read_graph(stage.tflite)) for stage in bundle.stages}
        return Timing(
            self.target.source,
            {part: [chip.milliseconds(count[part]) for count in counts] for part in counts[0]},
            ram_bytes,
            "firmware",
            len(firmware.image),
            now(),
            metrics,
            conditions,
            self._notes(bundle.precision),
            self._doubts({"frontend": "float32" if chip.has_fpu else "int8"} | precisions),
        )


def _noise_like(tensor: Tensor) -> NDArray[Any]:
    noise = np.random.default_rng(0).uniform(-1, 1, tensor.shape)
    if tensor.dtype == "float32":
        return noise.astype(np.float32)
    middle = 128 if tensor.dtype == "uint8" else 0
    return (middle + np.rint(127 * noise)).astype(tensor.dtype)


def _sample(windows: NDArray[np.int16]) -> NDArray[np.intp]:
    """Returns the positions of a few evenly spread windows, avoiding digital silence."""
    count = min(-(-len(windows) // _WINDOWS_PER_CHECK), _MOST_CHECKED_WINDOWS)
    shares = np.array_split(np.arange(len(windows)), count) if count else []
    chosen = [next((i for i in share if windows[i].any()), share[0]) for share in shares]
    return np.array(chosen, np.intp)


def _layers(firmware: Firmware, target: Target) -> list[LayerCost]:
    """A board times the whole network only."""
    cycles: Mapping[str, int] | None = None
    if isinstance(target, Emulator):
        cycles = target.cycles_by_function
    return [
        LayerCost(
            layer.name,
            layer.operator,
            layer.macs,
            cycles=None if cycles is None else cycles[layer.symbol],
            ram_bytes=layer.ram_bytes,
            flash_bytes=layer.flash_bytes + firmware.symbols.get(layer.symbol, (0, 0))[1],
        )
        for layer in firmware.program.layers
    ]
