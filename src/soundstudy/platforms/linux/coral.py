"""An SSH host with a Coral Edge TPU.

Bundles are compiled on this computer by Google's `edgetpu_compiler`, and run there by the delegate.
"""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soundstudy.agent.device import EdgeTpu
from soundstudy.errors import Cause, InputError, StudyError, UnavailableError, UnsupportedError
from soundstudy.hashing import code_digest
from soundstudy.platforms.commands import UserCommand
from soundstudy.platforms.linux.edgetpu_check import check_bundle
from soundstudy.platforms.linux.runner import MOST_REQUEST_SOUND_BYTES, AgentRunner, EstimateTiming
from soundstudy.platforms.linux.session import AgentError, Session, StepError, parse
from soundstudy.records.bundle import Bundle, Stage, read_model_file
from soundstudy.records.measurement import Device, Scoring, Timing
from soundstudy.spec.platform import CheckStep
from soundstudy.text import one_line
from soundstudy.tflite.graph import read_graph

TPU_OPERATOR = "edgetpu-custom-op"
MAPPED = "Mapped to Edge TPU"
LONGEST_S = 900
_COMPILER_REMEDY = (
    "Install edgetpu-compiler (x86-64 Linux only) as docs/coral.md says, or name a command that "
    "runs it, such as a container, with `compiler:`."
)
_UNIT_BYTES = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_ROUTINE = re.compile(
    "Edge TPU Compiler version|Started a compilation timeout|Compilation child process|"
    "Compilation failed!"
)
USB_3_MBIT_S = 5000
_LIBRARY_REMEDY = (
    "Install libedgetpu1-std on the device as docs/coral.md says, or give the library's path as "
    "`delegate:`."
)
_DELEGATE_REMEDY = (
    "Plug the accelerator in again, and let the user into the `plugdev` group. libedgetpu must be "
    "built for the runtime's version: name an interpreter that has its match with `python:`."
)


@dataclass(frozen=True)
class OperatorCount:
    """A line of the compiler's log, which says where operators of one kind run."""

    kind: str
    count: int
    status: str


@dataclass(frozen=True)
class Compiled:
    """A bundle whose graphs have been through the compiler, and what that said of them."""

    bundle: Bundle
    operators: tuple[OperatorCount, ...]
    memory_bytes: dict[str, int]

    def metrics(self) -> dict[str, float]:
        on_tpu = sum(entry.count for entry in self.operators if entry.status == MAPPED)
        on_cpu = sum(entry.count for entry in self.operators) - on_tpu
        return {"tpu_ops": on_tpu, "cpu_ops": on_cpu, **self.memory_bytes}

    def left_on_cpu(self) -> str:
        left = (entry for entry in self.operators if entry.status != MAPPED)
        return "; ".join(f"{entry.count} {entry.kind} ({entry.status})" for entry in left)


def read_operator_log(log: str) -> list[OperatorCount]:
    rows = re.findall(r"^(\S+) {2,}(\d+) {2,}(\S.*)$", log, re.MULTILINE)
    return [OperatorCount(one_line(kind), int(n), one_line(status)) for kind, n, status in rows]


def read_memory(console: str) -> dict[str, int]:
    """Adds up the compiler's rounded figures for the models that it compiled together."""
    totals = {}
    for name, start in (("on_chip_bytes", "On-chip"), ("off_chip_bytes", "Off-chip")):
        sizes = re.findall(rf"{start} memory used[^:\n]*: (\d+\.?\d*)(B|[KMG]iB)", console)
        if sizes:
            totals[name] = round(sum(float(size) * _UNIT_BYTES[unit] for size, unit in sizes))
    return totals


def read_failure(console: str) -> StudyError:
    lines = [line for line in console.splitlines() if line.strip() and not _ROUTINE.match(line)]
    cause = one_line(" ".join(lines[-5:])) or "it gave no reason"
    is_transient = re.search(
        "(?i)timed out|time limit|bad_alloc|out of memory|no space left", console
    )
    if re.search("Compilation failed:|Invalid model:", console) and not is_transient:
        return UnsupportedError(Cause("the Edge TPU compiler refuses the model", detail=cause))
    return StudyError(Cause("the Edge TPU compiler failed", detail=cause))


class EdgeTpuCompiler:
    """The command runs in the folder that holds the models; `{folder}` stands for its path."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = UserCommand(command, _COMPILER_REMEDY, LONGEST_S)

    @property
    def digest(self) -> str:
        return self._command.digest

    def version(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            _, console = self._command.run(Path(folder), "--version")
        if found := re.search(r"Edge TPU Compiler version (\S+)", console):
            return one_line(found[1])
        said = one_line(console[-300:]) or "nothing"
        program = self._command.program
        raise UnavailableError(Cause(f"`{program} --version` says {said}", _COMPILER_REMEDY))

    def compile(self, bundle: Bundle) -> Compiled:
        """Compiles all stages in one call, so that they share the chip's memory."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            models = {f"{stage.name}.tflite": stage.tflite for stage in bundle.stages}
            for model, content in models.items():
                (folder / model).write_bytes(content)
            status, console = self._command.run(folder, "-s", "-o", ".", *models)
            if status < 0:
                raise StudyError(f"the Edge TPU compiler was ended by signal {-status}.")
            if status:
                raise read_failure(console)
            try:
                stages, logs = zip(*(_results(folder, s.name) for s in bundle.stages), strict=True)
            except InputError as error:
                raise read_failure(f"{console}\n{error}") from error
        operators = tuple(entry for log in logs for entry in log)
        compiled = Compiled(replace(bundle, stages=stages), operators, read_memory(console))
        if not compiled.metrics()["tpu_ops"]:
            left = f"On the CPU: {compiled.left_on_cpu()}."
            raise UnsupportedError(Cause("no operator maps to the Edge TPU", detail=left))
        return compiled

    def stop(self) -> None:
        self._command.stop()


def _results(folder: Path, name: str) -> tuple[Stage, list[OperatorCount]]:
    stage = Stage(name, read_model_file(folder / f"{name}_edgetpu.tflite"))
    log = read_model_file(folder / f"{name}_edgetpu.log").decode(errors="replace")
    operators = read_operator_log(log)
    # A graph without this operator would run on the CPU, with or without the delegate.
    holds_tpu_code = TPU_OPERATOR in {op.kind for op in read_graph(stage.tflite).operators}
    if not operators or holds_tpu_code != any(entry.status == MAPPED for entry in operators):
        raise StudyError(
            f"the Edge TPU compiler's {name}_edgetpu.tflite does not agree with its log about "
            "what runs on the TPU. Check `compiler:`."
        )
    return stage, operators


class CoralRunner(AgentRunner):
    """Compiles each bundle for the Edge TPU, and has the agent run it through the delegate."""

    def __init__(
        self,
        session: Session,
        threads: int,
        library: str,
        compiler: Sequence[str],
        estimate: EstimateTiming | None = None,
    ) -> None:
        super().__init__(session, threads, estimate)
        self._library = library
        self._compiler = EdgeTpuCompiler(compiler)
        self._compiled = lru_cache(maxsize=2)(self._compile)
        self._edgetpu: EdgeTpu | None = None

    def identify(self) -> Device:
        host = super().identify()
        edgetpu = self._describe()
        identity = {f"edgetpu_{key}": str(value) for key, value in asdict(edgetpu).items()}
        identity["edgetpu_compiler"] = self._compiler_version
        identity["edgetpu_command"] = self._compiler.digest
        identity["edgetpu_code"] = code_digest(__name__)
        description = f"{host.description} with Edge TPU ({_connection(edgetpu)})"
        return Device(description, host.identity | identity)

    def score(self, bundle: Bundle, windows: NDArray[np.int16]) -> Scoring:
        compiled = self._compiled(bundle)
        with self._naming_versions(_DELEGATE_REMEDY):
            return super().score(compiled.bundle, windows)

    def _measure(self, bundle: Bundle, windows: NDArray[np.int16]) -> Timing:
        compiled, edgetpu = self._compiled(bundle), self._describe()
        with self._naming_versions(_DELEGATE_REMEDY):
            timing = super()._measure(compiled.bundle, windows)
        conditions = {
            "libedgetpu": edgetpu.version,
            "edgetpu_compiler": self._compiler_version,
            "edgetpu_connection": _connection(edgetpu),
        }
        notes = list(timing.notes)
        if left := compiled.left_on_cpu():
            notes.append(f"Not all of {bundle.model} ran on the Edge TPU. On the CPU: {left}.")
        if fault := _connection_fault(edgetpu):
            notes.append(fault)
        return replace(
            timing,
            metrics=timing.metrics | compiled.metrics(),
            conditions=timing.conditions | conditions,
            notes=tuple(notes),
        )

    def close(self) -> None:
        self._compiler.stop()
        super().close()

    def _request_sound_bytes(self, model_bytes: int) -> int:
        """Each request opens the accelerator again."""
        return MOST_REQUEST_SOUND_BYTES

    def _steps(self) -> Iterator[CheckStep]:
        yield from super()._steps()
        with _step("Edge TPU library", _LIBRARY_REMEDY):
            edgetpu = self._describe()
        yield CheckStep("Edge TPU library", True, edgetpu.version)
        with _step("Edge TPU", _DELEGATE_REMEDY), self._naming_versions(_DELEGATE_REMEDY):
            self._session.ask({"op": "delegate"})
        yield CheckStep("Edge TPU", True, "the delegate opens it")
        with _step("Edge TPU compiler", _COMPILER_REMEDY):
            version = self._compiler_version
        yield CheckStep("Edge TPU compiler", True, f"version {version}, on this computer")
        if fault := _connection_fault(edgetpu):
            raise StepError("USB speed", fault, "Use a USB 3 port (blue on a Pi) and cable.")
        yield CheckStep("USB speed", True, _connection(edgetpu))

    @cached_property
    def _compiler_version(self) -> str:
        return self._compiler.version()

    def _compile(self, bundle: Bundle) -> Compiled:
        check_bundle(bundle)
        self._describe()
        return self._compiler.compile(bundle)

    def _describe(self) -> EdgeTpu:
        if self._edgetpu is None:
            self._session.facts()
            with self._naming_versions(_LIBRARY_REMEDY):
                reply = self._session.ask({"op": "edgetpu", "library": self._library})
            self._edgetpu = parse(EdgeTpu, reply)
        return self._edgetpu

    @contextmanager
    def _naming_versions(self, remedy: str) -> Iterator[None]:
        """Adds the device's versions to an error, since a mismatch is the usual cause."""
        try:
            yield
        except StudyError as error:
            facts = self._session.known_facts
            if facts is None or self._session.given_up:
                raise
            library = self._edgetpu.version if self._edgetpu else "not loaded"
            versions = (
                f"Python {facts.hardware.python}, {facts.versions.runtime}, libedgetpu: {library}"
            )
            # Other errors, such as a store that is too small, carry their own remedy.
            concerns_delegate = isinstance(error, UnavailableError | AgentError)
            what = f"{str(error).rstrip('. ')} ({versions})."
            raise type(error)(Cause(what, remedy if concerns_delegate else "")) from error


@contextmanager
def _step(name: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except StudyError as error:
        raise StepError(name, str(error).removesuffix(remedy).strip(), remedy) from error


def _connection(edgetpu: EdgeTpu) -> str:
    links = ["PCIe"] if edgetpu.pcie else []
    if edgetpu.usb_mbit_s is not None:
        links.append(f"USB at {edgetpu.usb_mbit_s} Mbit/s")
    return " or ".join(links) or "connection unknown"


def _connection_fault(edgetpu: EdgeTpu) -> str | None:
    if edgetpu.usb_mbit_s is None:
        unseen = "The delegate loaded, but no Edge TPU shows on the device's USB or PCIe."
        return None if edgetpu.pcie else unseen
    slow = f"The Edge TPU is on USB 2 or older ({edgetpu.usb_mbit_s} Mbit/s), which slows it."
    return slow if edgetpu.usb_mbit_s < USB_3_MBIT_S else None
