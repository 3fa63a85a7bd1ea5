"""Scores and times bundles through an agent, on this computer or on another."""

import re
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from soundstudy.agent.device import Hardware, describe_hardware
from soundstudy.agent.protocol import Message
from soundstudy.errors import Cause, StudyError, UnavailableError, UnsupportedError
from soundstudy.hashing import code_digest
from soundstudy.platforms.linux.link import Link, LinkError
from soundstudy.platforms.linux.session import (
    Facts,
    Session,
    StepError,
    TimingReply,
    Versions,
    parse,
    runtime_step,
    start_runtime,
)
from soundstudy.platforms.linux.shipping import pip_wheel
from soundstudy.records.bundle import Bundle
from soundstudy.records.measurement import Device, Scoring, Timing, now
from soundstudy.spec.platform import CheckStep

# A dropped connection costs at most one file's transfer, or one request's work.
SOUND_FILE_BYTES = 2 * 2**20
# Host and agent each hold two copies of a request, so it is small unless it is slow to start.
REQUEST_SOUND_BYTES = 4 * 2**20
MOST_REQUEST_SOUND_BYTES = 32 * 2**20
TIMED_WINDOWS = 16
FIRST_WITH_DENSE_CHANNELS = (2, 10)  # the tflite-runtime that reads per-channel Dense scales
EstimateTiming = Callable[[Bundle], Timing]


class AgentRunner:
    """Implements `Runner` with requests to the agent that a session reaches."""

    def __init__(
        self, session: Session, threads: int, estimate: EstimateTiming | None = None
    ) -> None:
        self._session = session
        self._estimate = estimate
        self._threads = self._scoring_threads = threads
        self._has_onnx = False  # whether the host has been equipped for ONNX models
        self._restarts = False  # whether the next request begins another recording

    def identify(self) -> Device:
        return self._device(self._session.facts())

    def restart(self) -> None:
        self._restarts = True

    def score(self, bundle: Bundle, windows: NDArray[np.int16]) -> Scoring:
        self._check_runtime(bundle)
        files = bundle.files()
        per_request = self._windows_per_request(bundle, files)
        scores = np.empty((len(windows), len(bundle.class_names)), np.float32)
        for start in range(0, len(windows), per_request):
            batch = slice(start, start + per_request)
            request = {"op": "score", "threads": self._scoring_threads, "restart": self._restarts}
            self._restarts = False
            reply = self._session.run(request, files | _sound_files(bundle, windows[batch]))
            if len(reply.payload) != scores[batch].nbytes:
                raise StudyError("the agent's reply does not hold one score for each class.")
            scores[batch] = np.frombuffer(reply.payload, "<f4").reshape(-1, scores.shape[1])
        if not np.isfinite(scores).all():
            raise StudyError(f"{bundle.model} gives scores that are not finite numbers.")
        return Scoring(scores)

    def time(self, bundle: Bundle, windows: NDArray[np.int16]) -> Timing:
        timing = self._measure(bundle, windows)
        if self._estimate and timing.source == "measured":
            with suppress(UnavailableError, UnsupportedError):  # not every model has an estimate
                return _beside_its_estimate(timing, self._estimate(bundle))
        return timing

    def _measure(self, bundle: Bundle, windows: NDArray[np.int16]) -> Timing:
        # An agent that has run a model keeps its memory, which would hide this one's.
        self._session.hang_up()
        self._check_runtime(bundle)
        files = bundle.files()
        count = min(TIMED_WINDOWS, self._windows_per_request(bundle, files))
        files |= _sound_files(bundle, windows[:count])
        reply = self._session.run({"op": "time", "threads": self._threads}, files)
        timed = parse(TimingReply, reply)
        stages = {"frontend", *(stage.name for stage in bundle.stages)}
        if timed.samples_ms.keys() != stages or len(set(map(len, timed.samples_ms.values()))) > 1:
            raise StudyError("the agent's reply does not hold equally many times for each stage.")
        facts = self._session.facts()
        hardware = facts.hardware
        emulated = f"Timed under {hardware.emulator}, which says nothing of real hardware's speed."
        return Timing(
            source="emulated" if hardware.emulator else "measured",
            samples_ms=timed.samples_ms,
            ram_bytes=timed.ram_bytes,
            ram_kind="process",
            flash_bytes=sum(len(stage.content) for stage in bundle.stages),
            # By the host's clock: a Pi has none that runs while it is off.
            taken_at=now(),
            metrics=timed.metrics,
            conditions={"cpu": hardware.cpu, "system": hardware.system, "python": hardware.python}
            | facts.versions.model_dump()
            | timed.conditions,
            notes=(*timed.notes, *([emulated] if hardware.emulator else [])),
            shows_speed=not hardware.emulator,
        )

    def check(self) -> Iterator[CheckStep]:
        try:
            yield from self._steps()
        except StepError as error:
            yield error.step
        except LinkError as error:
            if self._session.route.was_dropped(error):
                finding = error.log or "the connection was lost"
                yield CheckStep("reach", False, finding, "Check the network, and try again.")
            else:
                finding = f"the agent {error}. {error.log}".strip()
                yield CheckStep("runtime", False, finding, "Try another Python or runtime.")

    def close(self) -> None:
        self._session.close()

    def _steps(self) -> Iterator[CheckStep]:
        return self._session.steps()

    def _device(self, facts: Facts) -> Device:
        identity = asdict(facts.hardware) | facts.versions.model_dump()
        identity["threads"] = self._threads
        identity["code"] = code_digest(__name__, "soundstudy.agent")
        return Device(facts.hardware.description, {key: str(identity[key]) for key in identity})

    def _request_sound_bytes(self, model_bytes: int) -> int:
        """Each request sends the model again, or has it read from the store."""
        return min(max(REQUEST_SOUND_BYTES, model_bytes), MOST_REQUEST_SOUND_BYTES)

    def _windows_per_request(self, bundle: Bundle, files: dict[str, bytes]) -> int:
        window_bytes = 2 * bundle.frontend.settings.window_samples
        model_bytes = sum(map(len, files.values()))
        store_bytes = self._session.route.store_bytes
        sound_bytes = self._request_sound_bytes(model_bytes)
        if store_bytes is not None:
            if model_bytes + window_bytes > store_bytes:
                what = "The model needs {} bytes on the device, and its store is limited to {}"
                amounts = model_bytes + window_bytes, store_bytes
                raise StudyError(Cause(what, "Raise `store_mib`.", amounts))
            sound_bytes = min(sound_bytes, store_bytes - model_bytes)
        # Whole files, so that every model of one window size shares them.
        count = max(1, sound_bytes // window_bytes)
        per_file = _windows_per_file(bundle)
        return count if count < per_file else count - count % per_file

    def _check_runtime(self, bundle: Bundle) -> None:
        """Installs ONNX Runtime if the model needs it, and refuses what TFLite would misread."""
        is_remote = self._session.route.store_bytes is not None
        if is_remote and not self._has_onnx and any(s.format == "onnx" for s in bundle.stages):
            self._session.run({"op": "onnx"}, {"pip.whl": pip_wheel()})
            self._has_onnx = True
        runtime = self._session.facts().versions.runtime
        name, *version = re.findall(r"^\S+|\d+", runtime) or [""]
        if name == "tflite-runtime" and tuple(map(int, version)) < FIRST_WITH_DENSE_CHANNELS:
            from soundstudy.platforms.linux.edgetpu_check import graph_of, has_dense_channels

            graphs = (graph_of(stage) for stage in bundle.stages if stage.format == "tflite")
            operators = (operator for graph in graphs for operator in graph.operators)
            if found := next(filter(has_dense_channels, operators), None):
                what = f"A layer has a scale for each channel, which {runtime} misreads silently"
                remedy = "Convert with one scale per tensor, or use a newer runtime."
                raise UnsupportedError(Cause(what, remedy, detail=f"It is {found.label}."))


def _beside_its_estimate(measured: Timing, estimated: Timing) -> Timing:
    """Notes how far the estimate is from the measurement, so that each device checks it."""
    assert estimated.range_ms is not None
    low, typical, high = estimated.range_ms
    error = typical / measured.latency_ms - 1
    side = "inside" if low <= measured.latency_ms <= high else "outside"
    note = (
        f"Without the device, this time would have been estimated at {typical:.3g} ms, which is "
        f"{error:+.0%} off. The measured {measured.latency_ms:.3g} ms lies {side} that estimate's "
        f"range, of {low:.3g} to {high:.3g} ms."
    )
    metrics = measured.metrics | {"estimated_ms": typical, "estimate_error": error}
    return replace(measured, metrics=metrics, notes=(*measured.notes, note))


def _windows_per_file(bundle: Bundle) -> int:
    return max(1, SOUND_FILE_BYTES // (2 * bundle.frontend.settings.window_samples))


def _sound_files(bundle: Bundle, windows: NDArray[np.int16]) -> dict[str, bytes]:
    window_samples = bundle.frontend.settings.window_samples
    if windows.dtype != np.int16 or windows.shape[1:] != (window_samples,) or not len(windows):
        raise StudyError(
            f"{bundle.model} takes windows of {window_samples} int16 samples, "
            f"not {windows.shape} of {windows.dtype}."
        )
    per_file = _windows_per_file(bundle)
    return {
        f"{start}.pcm": windows[start : start + per_file].astype("<i2", copy=False).tobytes()
        for start in range(0, len(windows), per_file)
    }


class LocalRoute:
    """Starts the agent as a subprocess of this one."""

    label = "this computer"
    store_bytes: int | None = None

    def open(self, timeout_s: float) -> Link:
        # -P: the user's own files in the current folder shadow no module.
        return Link([sys.executable, "-P", "-m", "soundstudy.agent.server"], timeout_s)

    def was_dropped(self, error: LinkError) -> bool:
        return False

    def greet(self, link: Link, delegate: str | None) -> Generator[CheckStep, None, Facts]:
        hardware = parse(Hardware, link.ask(Message({"op": "hardware"})))
        yield CheckStep("Python", True, f"{sys.executable} is Python {hardware.python}")
        yield CheckStep("hardware", True, f"{hardware.description}; {hardware.system}")
        versions = start_runtime(link, False, delegate, "Install soundstudy again.")
        yield runtime_step(versions)
        return Facts(hardware, versions)


class LocalRunner(AgentRunner):
    """Runs bundles on this computer."""

    def __init__(self, threads: int, timeout_s: float) -> None:
        super().__init__(Session(LocalRoute(), timeout_s), threads)
        # Scoring runs in one worker per core already, and threads do not change the scores.
        self._scoring_threads = 1

    def identify(self) -> Device:
        """Starts no agent, since a study whose results are all cached asks too."""
        runtime = f"ai-edge-litert {version('ai-edge-litert')}"
        versions = Versions(runtime=runtime, numpy=version("numpy"))
        return replace(self._device(Facts(describe_hardware(), versions)), kind="this computer")
