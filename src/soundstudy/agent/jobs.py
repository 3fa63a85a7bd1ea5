"""Scoring and timing, from the files that the host has sent."""

from __future__ import annotations

import importlib
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.agent import device, timing
from soundstudy.agent.shared_files import DeviceLocks, content_digest
from soundstudy.inference.interpreter import RUNTIMES, runtime, runtime_version
from soundstudy.inference.onnx_interpreter import onnx_runtime
from soundstudy.inference.pipeline import Pipeline
from soundstudy.records.bundle import Bundle, load_bundle

WINDOWS_PER_PULSE = 8
# A timing that got a smaller share of a core was disturbed by other programs.
UNDISTURBED_CPU_SHARE = 0.8


class Jobs:
    """Scores and times the bundles that the host sends. `pulse` tells it that we are alive."""

    def __init__(
        self, locks: DeviceLocks, pulse: Callable[[], None], delegate_library: str | None
    ) -> None:
        self._locks = locks
        self._pulse = pulse
        self._library = delegate_library
        self._kept: dict[object, Pipeline] = {}
        # libedgetpu is built against tflite-runtime.
        self._module = runtime(RUNTIMES[::-1] if delegate_library else RUNTIMES)
        # NumPy 2 would load this during the first window, and so count it as the model's memory.
        importlib.import_module("numpy.fft")

    def versions(self) -> dict[str, str]:
        return {"runtime": runtime_version(self._module), "numpy": np.__version__}

    def open_delegate(self) -> None:
        with self._accelerator(), self._locks.working():
            self._delegate()

    def score(self, files: dict[str, bytes], threads: int, restart: bool = False) -> bytes:
        with self._accelerator(), self._locks.working():
            sound = _take_sound(files)
            pipeline = self._pipeline(files, threads)
            if restart:
                pipeline.restart()
            windows = _as_windows(sound, pipeline)
            scores = []
            for start in range(0, len(windows), WINDOWS_PER_PULSE):
                scores.append(pipeline.scores(windows[start : start + WINDOWS_PER_PULSE]))
                self._pulse()
            del pipeline  # lets go of the accelerator before the next agent may ask for it
        return np.concatenate(scores).astype("<f4").tobytes()

    def time(self, files: dict[str, bytes], threads: int) -> dict[str, Any]:
        """Empties `files`. Memory is right only in an agent that has run no model before."""
        with self._accelerator(), self._locks.alone():
            sound = _take_sound(files)
            # Like LiteRT's, the runtime's own code is no part of a model's memory.
            onnx = onnx_runtime() if any(name.endswith(".onnx") for name in files) else None
            with _unpacked(files) as folder:
                idle_bytes = device.restart_peak()
                start = perf_counter()
                bundle = load_bundle(folder)
                pipeline = Pipeline(bundle, threads, self._delegate(), self._module)
                load_ms = 1000 * (perf_counter() - start)
            windows = _as_windows(sound, pipeline)
            # Memory is read before the timing, whose lists a deployed model would not keep.
            for _ in range(timing.WARM_UP_RUNS):
                pipeline.scores(windows[:1])
                self._pulse()
            ram_bytes = max(0, device.peak_bytes() - idle_bytes)
            attempt = timing.measure_unthrottled(pipeline, windows, self._pulse)
            del pipeline
        conditions = _conditions(attempt)
        if onnx:
            conditions["onnxruntime"] = onnx.__version__
        return {
            "samples_ms": attempt.samples.stages_ms,
            "ram_bytes": ram_bytes,
            "metrics": {
                "threads": threads,
                "load_ms": load_ms,
                "pipeline_ms": statistics.median(attempt.samples.pipeline_ms),
                "warm_up_runs": attempt.samples.warm_up_runs,
                "timing_attempts": attempt.number,
            },
            "conditions": conditions,
            "notes": list(self._notes(attempt, threads)),
        }

    def _pipeline(self, files: dict[str, bytes], threads: int) -> Pipeline:
        """Keeps a pipeline for the next request, unless it would hold on to the accelerator."""
        if self._library:
            return Pipeline(_as_bundle(files), threads, self._delegate(), self._module)
        key = threads, *((name, content_digest(data)) for name, data in files.items())
        if key not in self._kept:
            self._kept.clear()
            self._kept[key] = Pipeline(_as_bundle(files), threads, None, self._module)
        return self._kept[key]

    def _notes(self, attempt: timing.Attempt, threads: int) -> Iterator[str]:
        if attempt.throttling:
            yield (
                f"The device was throttled ({', '.join(attempt.throttling)}) in all "
                f"{attempt.number} attempts to time it. Cool it or mend its power supply, then use "
                "--remeasure."
            )
        # Waiting for other threads or for an accelerator also leaves the processor idle.
        never_waits = threads == 1 and not self._library
        if never_waits and attempt.samples.cpu_share < UNDISTURBED_CPU_SHARE:
            yield "Other programs kept the device busy while it was timed; --remeasure repeats it."

    @contextmanager
    def _accelerator(self) -> Iterator[None]:
        """Only one process can have an Edge TPU open."""
        if self._library is None:
            yield
        else:
            with self._locks.named("edgetpu"):
                yield

    def _delegate(self) -> Any:
        return device.load_delegate(self._library, self._module) if self._library else None


def _conditions(attempt: timing.Attempt) -> dict[str, str]:
    states = {"before": attempt.before.as_text(), "after": attempt.after.as_text(attempt.before)}
    return {f"{key}_{when}": text for when in states for key, text in states[when].items()}


def _take_sound(files: dict[str, bytes]) -> bytes:
    return b"".join([files.pop(name) for name in list(files) if name.endswith(".pcm")])


def _as_windows(sound: bytes, pipeline: Pipeline) -> NDArray[np.int16]:
    return np.frombuffer(sound, "<i2").reshape(-1, pipeline.frontend.settings.window_samples)


def _as_bundle(files: dict[str, bytes]) -> Bundle:
    with _unpacked(files) as folder:
        return load_bundle(folder)


@contextmanager
def _unpacked(files: dict[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="soundstudy-") as folder:
        for name in list(files):
            if Path(name).name != name:
                raise ValueError(f"{name!r} is not a plain file name")
            Path(folder, name).write_bytes(files.pop(name))
        yield Path(folder)
