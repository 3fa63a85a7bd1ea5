"""Times bundles on any board that runs the bench program behind a serial port.

The board is flashed about once for each row. Accuracy comes from the host build of the same C, and
the timing first shows that the board gives that build's scores.
"""

import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from soundstudy.compiler.cores.core import CORES, PLAIN_C
from soundstudy.errors import StudyError, UnavailableError
from soundstudy.hashing import digest
from soundstudy.locations import cache_folder
from soundstudy.platforms.commands import UserCommand
from soundstudy.platforms.mcu.chip import SerialBoard
from soundstudy.platforms.mcu.export import (
    Bench,
    Variant,
    make_bench,
    own_variant,
    variants,
    write_files,
)
from soundstudy.platforms.mcu.firmware import HostBuild, compile_for_chip, memory_of
from soundstudy.platforms.mcu.memory import USED_STACK_BYTES
from soundstudy.platforms.mcu.program import PREFIX, BuildTarget, Program, host_program
from soundstudy.platforms.mcu.runner import (
    TIMED_WINDOWS,
    checked_scores,
    compare_scores,
    compared_with_emulator,
    firmware_identity,
)
from soundstudy.platforms.mcu.serial_link import (
    Greeting,
    PortError,
    SerialCommands,
    SerialLink,
    hardware_behind,
)
from soundstudy.platforms.profile import noise_windows
from soundstudy.records.bundle import Bundle
from soundstudy.records.measurement import Device, Scoring, Timing, now
from soundstudy.spec.platform import CheckStep
from soundstudy.text import one_line

_RETRY_S = 0.2
_CHECK_S = 3.0  # for a board that should already be running the bench
# After so many recent failures to start a row's bench, its other jobs fail at once.
_MOST_FAILURES = 2
_FAILURE_KEPT_S = 600.0
_FLASH_REMEDY = "Install it, or give its path in `flash`."
_SIZES_NOTE = (
    "RAM and flash are estimated from soundstudy's own Arm build of the same C, without the "
    "board's drivers and system."
)


def why_not_silicon(port: str, greeting: Greeting) -> str | None:
    """Returns why the times may not be a real board's, or None if the build and port show one."""
    if greeting.is_on_a_pc:
        return "The program was built for a PC or a simulator"
    return None if hardware_behind(port) else f"{port} is not a USB or UART port of this computer"


@dataclass(frozen=True)
class _Running:
    """A board that has shown that it runs the bench of one bundle."""

    link: SerialLink
    greeting: Greeting
    commands: SerialCommands
    variant_name: str


class SerialRunner:
    """Implements `Runner` with the user's command to flash a board, and pySerial to reach it."""

    def __init__(self, name: str, settings: SerialBoard, target: BuildTarget) -> None:
        self._name, self._settings, self._target = name, settings, target
        self._port = settings.port or ""
        words = [word.replace("{port}", self._port) for word in settings.flash or ("",)]
        self._flasher = UserCommand(words, _FLASH_REMEDY, settings.flash_timeout_s)
        self._variants = variants(self._target.processor)
        self._bench = lru_cache(1)(self._make_bench)
        self._host = lru_cache(1)(lambda bundle, fixed: HostBuild(host_program(bundle, fixed)))
        self._bundle: Bundle | None = None
        self._flashed: bytes | None = None  # the identity of the last bench that ran
        self._variant: Variant | None = None  # which the user's build takes, once that is known
        self._failures: dict[object, list[tuple[StudyError, float]]] = defaultdict(list)
        self._has_seen_port = self._is_closed = False
        self._advance: Callable[[float], None] | None = None

    def report_to(self, advance: Callable[[float], None]) -> None:
        self._advance = advance

    def identify(self) -> Device:
        """The port need not exist yet, as some boards have none until they are flashed."""
        settings = self._settings
        for key in ("port", "flash"):
            if getattr(settings, key) is None:
                raise UnavailableError(
                    f"`{key}` is not set. Write {{use: serial, port: PORT, flash: COMMAND}}."
                )
        hardware = hardware_behind(self._port)
        self._has_seen_port |= bool(hardware) or Path(self._port).exists()
        identity = firmware_identity(__name__, settings, {"timeout_s", "flash_timeout_s"})
        board = self._target.chip.title if self._target.chip and hardware else self._name
        description = f"{board} on {self._port}" + (f" ({hardware})" if hardware else "")
        identity |= {"hardware": hardware or "none", "flash": self._flasher.digest}
        chip = self._target.chip
        return Device(description, identity, "chip", chip.size_metrics if chip else {})

    def score(self, bundle: Bundle, windows: NDArray[np.int16]) -> Scoring:
        bundle, on_target = self._same(bundle), self._settings.score_on_target
        if self._variant and not on_target:
            return Scoring(self._host_of(bundle).scores(windows), 0)
        # A row has many such jobs, and need not wait for a broken build in each of them.
        row = bundle.model, bundle.precision, bundle.class_names, bundle.params, bundle.macs
        recent = [error for error, until in self._failures[row] if time.monotonic() < until]
        if len(recent) >= _MOST_FAILURES:
            raise recent[-1]
        with ExitStack() as stack:
            try:
                board = stack.enter_context(self._running(bundle))
            except StudyError as error:
                self._failures[row].append((error, time.monotonic() + _FAILURE_KEPT_S))
                raise
            return checked_scores(board.commands, lambda: self._host_of(bundle), windows, on_target)

    def time(self, bundle: Bundle, windows: NDArray[np.int16]) -> Timing:
        bundle = self._same(bundle)
        with self._running(bundle) as board:
            doubt = why_not_silicon(self._port, board.greeting)
            rate_hz = board.greeting.ticks_per_second
            if not doubt:
                board.link.check_clock(rate_hz)
            # Noise and the loudest window, since silence would prove little.
            loudest = windows[[int(windows.std(axis=1).argmax())]]
            samples = np.concatenate([noise_windows(bundle)[:1], loudest])
            hops = np.resize(windows[::-1], (TIMED_WINDOWS["measured"], bundle.hop_samples))
            self._show_progress(board, samples.size + hops.size + board.commands.quiet_samples)
            found = np.array([board.commands.score(window) for window in samples])
            if not self._settings.score_on_target:
                compare_scores(found, self._host_of(bundle).scores(samples))
            counts = [board.commands.count_hop(hop) for hop in hops]
            quiet_ticks = board.commands.count_quiet_hop()
        times_ms = {part: [1000 * count[part] / rate_hz for count in counts] for part in counts[0]}
        timing = self._timing(board, times_ms)
        if quiet_ticks is not None:
            quiet = {"quiet_ms": 1000 * quiet_ticks / rate_hz}
            timing = replace(timing, metrics=timing.metrics | quiet)
        if doubt:
            note = f"{doubt}, so this time is not from a board, and says nothing of one's speed."
            return replace(timing, notes=(note, *timing.notes), shows_speed=False)
        return self._with_estimates(replace(timing, source="measured"), bundle, board.variant_name)

    def check(self) -> Iterator[CheckStep]:
        """Flashes nothing, so the last steps need a board that runs some export's bench."""
        step, program = "port", self._flasher.program
        try:
            if not self._port:
                raise StudyError("none is named. Add --set port=PORT.")
            with self._lock(), closing(self._open()) as link:
                hardware = hardware_behind(self._port) or "virtual"
                yield CheckStep(step, True, f"{self._port}: {hardware}")
                if program:
                    step = "flash"
                    if "{folder}" not in program and not shutil.which(program):
                        raise StudyError(f"`{program}` is not found. {_FLASH_REMEDY}")
                    yield CheckStep(step, True, f"`{program}`, which a study will run")
                step = "bench"
                greeting = link.greet(min(_CHECK_S, self._settings.timeout_s))
                yield CheckStep(step, True, self._variants[self._variant_name(greeting)].title)
                step, doubt = "clock", why_not_silicon(self._port, greeting)
                if not doubt:
                    link.check_clock(greeting.ticks_per_second)
                real = f"{greeting.ticks_per_second:,} Hz, which this computer's confirms"
                yield CheckStep(step, True, f"{doubt}, so times are `emulated`" if doubt else real)
        except StudyError as error:
            finding, _, remedy = str(error).partition(". ")
            if step == "bench":
                remedy += " A study flashes it; so can you, from `study export --format bench`."
            yield CheckStep(step, False, finding, remedy.strip())

    def close(self) -> None:
        self._is_closed = True
        self._flasher.stop()

    @cached_property
    def _folder(self) -> Path:
        """The project's folder, which is kept from row to row so that builds are incremental."""
        name = f"board-{digest(self._port, self._settings.flash)[:16]}"
        return (cache_folder() / "builds" / name).absolute()

    def _show_progress(self, board: _Running, samples: int) -> None:
        """Once the board is flashed, nearly all the time goes into sending so many samples."""
        if advance := self._advance:
            board.commands.on_sent = lambda sent: advance(min(sent / samples, 1.0))

    def _same(self, bundle: Bundle) -> Bundle:
        """Returns one object for equal bundles, under which their builds are remembered."""
        if self._bundle is None or self._bundle.digest != bundle.digest:
            self._bundle = bundle
        return self._bundle

    def _make_bench(self, bundle: Bundle, flasher_digest: str) -> Bench:
        return make_bench(bundle, self._target, salt=flasher_digest)

    def _host_of(self, bundle: Bundle) -> HostBuild:
        assert self._variant
        return self._host(bundle, not self._variant.processor.fpu)

    def _lock(self) -> FileLock:
        locks = cache_folder() / "locks"
        locks.mkdir(parents=True, exist_ok=True)
        return FileLock(locks / f"port-{digest(os.path.realpath(self._port))}.lock")

    def _open(self) -> SerialLink:
        link = SerialLink(self._port, self._settings.baud, self._settings.timeout_s)
        self._has_seen_port = True
        return link

    def _variant_name(self, greeting: Greeting) -> str:
        return list(self._variants)[greeting.variant]

    @contextmanager
    def _running(self, bundle: Bundle) -> Iterator[_Running]:
        self.identify()
        bench = self._bench(bundle, self._flasher.digest)
        try:
            with self._lock(), ExitStack() as stack:
                link, greeting = self._start(bench)
                stack.callback(link.close)
                name = self._variant_name(greeting)
                self._flashed, self._variant = bench.identity, self._variants[name]
                commands = SerialCommands(link, bench.programs[name], greeting.ticks_per_second)
                yield _Running(link, greeting, commands, name)
        except StudyError as error:
            self._flashed = None
            if not self._has_seen_port and not isinstance(error, UnavailableError):
                cause = "" if isinstance(error, PortError) else f"There is no {self._port}. "
                raise UnavailableError(f"{cause}{error}") from error
            raise
        finally:
            self._advance = None  # its job is over

    def _start(self, bench: Bench) -> tuple[SerialLink, Greeting]:
        if self._flashed == bench.identity:
            with suppress(StudyError):
                return self._reach(bench, min(_CHECK_S, self._settings.timeout_s))
        self._flash(bench)
        return self._reach(bench, self._settings.timeout_s)

    def _flash(self, bench: Bench) -> None:
        folder = self._folder
        for path in folder.glob(f"{PREFIX}*.[ch]"):
            if path.name not in bench.files:
                path.unlink()
        write_files(bench.files, folder)
        status, console = self._flasher.run(folder)
        (folder / "flash.log").write_text(console, encoding="utf-8")
        if status:
            # A build's first error says more than its last words do.
            error = re.search(r"^.*\berror:.*", console, re.IGNORECASE | re.MULTILINE)
            said = one_line(error[0][:300] if error else console[-300:]) or "it printed nothing"
            raise StudyError(
                f"`{self._flasher.program}` ended with status {status}: {said.rstrip('.')}. Its "
                f"project and flash.log are in {folder}."
            )

    def _reach(self, bench: Bench, timeout_s: float) -> tuple[SerialLink, Greeting]:
        """After flashing, a port may come and go, and the old program may answer for a while."""
        deadline = time.monotonic() + timeout_s
        while True:
            try:
                with ExitStack() as stack:
                    link = stack.enter_context(closing(self._open()))
                    greeting = link.greet(max(deadline - time.monotonic(), 2 * _RETRY_S))
                    if greeting.identity != bench.identity:
                        raise StudyError(
                            f"The board on {self._port} runs another model than the one that was "
                            f"to be flashed. `flash` must build the project in {self._folder}, "
                            "for which {folder} stands, and load it onto this board."
                        )
                    stack.pop_all()
                    return link, greeting
            except StudyError:
                if self._is_closed or time.monotonic() + _RETRY_S > deadline:
                    raise
                time.sleep(_RETRY_S)

    def _timing(self, board: _Running, times_ms: dict[str, list[float]]) -> Timing:
        program, variant = board.commands.program, self._variants[board.variant_name]
        ram_bytes, flash_bytes = _sizes(program, variant)
        conditions = {
            "code": variant.title,
            "clock": f"{board.greeting.ticks_per_second:,} Hz timer",
        }
        if program.microphone:
            conditions["microphone"] = program.microphone.description
        return Timing(
            "emulated",
            times_ms,
            ram_bytes,
            "firmware",
            flash_bytes,
            now(),
            conditions=conditions,
            notes=(_SIZES_NOTE,),
        )

    def _with_estimates(self, timing: Timing, bundle: Bundle, variant_name: str) -> Timing:
        chip, own = self._target.chip, own_variant(self._target.processor)
        if chip is None:
            return timing
        if variant_name != own:
            note = (
                f"The board's build takes {self._variants[variant_name].title}, where its twin "
                f"takes {self._variants[own].title}. Check its flags for the core and the FPU."
            )
            return replace(timing, notes=(*timing.notes, note))
        caveat = " That includes any difference in compiler, clock and interrupts."
        return compared_with_emulator(timing, chip, self._target.budget, bundle, caveat)


def _sizes(program: Program, variant: Variant) -> tuple[int, int]:
    """Returns the RAM and flash of the variant's C. Portable C is built for a Cortex-M4."""
    processor = variant.processor
    if processor.core.instruction_set is PLAIN_C:
        processor = replace(processor, core=CORES["cortex-m4"])
    ram_bytes, flash_bytes = memory_of(compile_for_chip(program.files, processor))
    return ram_bytes + program.buffer_bytes + USED_STACK_BYTES, flash_bytes
