"""Times a pipeline one window at a time, as a device hears them."""

from __future__ import annotations

import gc
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, process_time, sleep

import numpy as np
from numpy.typing import NDArray

from soundstudy.agent.device import Conditions, read_conditions
from soundstudy.inference.frontend import features, log_mel, normalise
from soundstudy.inference.pipeline import Pipeline
from soundstudy.records.frontend import Frontend

WARM_UP_S = 0.2
WARM_UP_RUNS = 3
TARGET_S = 1.0
LONGEST_S = 20.0  # beyond which a slow model makes do with fewer than ENOUGH_SAMPLES
FEWEST_SAMPLES = 5
ENOUGH_SAMPLES = 30
MOST_SAMPLES = 2000
ROUNDS = 5
ATTEMPTS = 3
COOL_DOWN_S = 5


@dataclass(frozen=True)
class RawTimes:
    """The raw times of one attempt, a value for each window."""

    stages_ms: dict[str, list[float]]
    pipeline_ms: list[float]  # the whole path in one go
    warm_up_runs: int
    cpu_share: float  # processor time over elapsed time


@dataclass(frozen=True)
class Attempt:
    """One try at timing a pipeline, with the device's state before and after it."""

    samples: RawTimes
    number: int
    before: Conditions
    after: Conditions

    @property
    def throttling(self) -> list[str]:
        return list(dict.fromkeys(self.before.throttling() + self.after.throttling(self.before)))


class StreamedFeatures:
    """Makes each window's features from its new frames and those that it shares with the last.

    The C front end does the same, so the loads of chips and of Linux machines can be compared.
    """

    def __init__(self, frontend: Frontend, hop_samples: int) -> None:
        self._frontend = frontend
        settings = frontend.settings
        self._new_frames, rest = divmod(hop_samples, settings.frame_hop_samples)
        # A window that is levelled as a whole has no frame in common with another.
        is_separate = settings.is_waveform or settings.peak_dbfs is not None or rest
        self._shares = self._new_frames < settings.frames and not is_separate
        self._new_samples = settings.frame_samples - settings.frame_hop_samples + hop_samples
        self._frames: NDArray[np.float32] | None = None

    def next(self, window: NDArray[np.int16]) -> NDArray[np.float32]:
        if not self._shares:
            return features(self._frontend, window)
        if self._frames is None:
            self._frames = log_mel(self._frontend, window)
        else:
            new = log_mel(self._frontend, window[-self._new_samples :])
            self._frames = np.concatenate([self._frames[self._new_frames :], new])
        return normalise(self._frontend.settings, self._frames)


def measure_unthrottled(
    pipeline: Pipeline, windows: NDArray[np.int16], pulse: Callable[[], None]
) -> Attempt:
    """Returns the first attempt that was not throttled, or else the last."""
    number = 1
    while True:
        before = read_conditions()
        attempt = Attempt(measure(pipeline, windows, pulse), number, before, read_conditions())
        if not attempt.throttling or number == ATTEMPTS:
            return attempt
        number += 1
        for _ in range(COOL_DOWN_S):
            pulse()
            sleep(1)
            if not read_conditions().throttling():
                break


def measure(pipeline: Pipeline, windows: NDArray[np.int16], pulse: Callable[[], None]) -> RawTimes:
    """A stage's time is that of the runtime's `invoke`; all the rest counts as front end."""
    stream = StreamedFeatures(pipeline.frontend, pipeline.hop_samples)
    warm_up_ms = _warm_up(pipeline, stream, windows, pulse)
    # Each sample runs the whole path, and then its stages once more.
    sample_s = 2 * statistics.median(warm_up_ms) / 1000
    enough = min(ENOUGH_SAMPLES, LONGEST_S / sample_s)
    count = int(min(MOST_SAMPLES, max(FEWEST_SAMPLES, enough, TARGET_S / sample_s)))
    per_round = count // ROUNDS
    stages_ms: dict[str, list[float]] = {name: [] for name in ("frontend", *pipeline.stages)}
    pipeline_ms: list[float] = []
    gc.disable()
    try:
        started_s, started_cpu_s = perf_counter(), process_time()
        # In rounds, so that a drifting clock speed touches every stage alike.
        for _ in range(ROUNDS):
            for _ in range(per_round):
                window = windows[len(pipeline_ms) % len(windows)]
                whole_ms, outside_ms = _run(pipeline, stream, window)
                pipeline_ms.append(whole_ms)
                stages_ms["frontend"].append(outside_ms)
                pulse()
            for name, stage in pipeline.stages.items():
                stages_ms[name] += _repeat(stage.invoke, per_round, pulse)
        cpu_share = (process_time() - started_cpu_s) / (perf_counter() - started_s)
    finally:
        gc.enable()
    return RawTimes(stages_ms, pipeline_ms, len(warm_up_ms), cpu_share)


def _warm_up(
    pipeline: Pipeline,
    stream: StreamedFeatures,
    windows: NDArray[np.int16],
    pulse: Callable[[], None],
) -> list[float]:
    times_ms: list[float] = []
    until = perf_counter() + WARM_UP_S
    while len(times_ms) < WARM_UP_RUNS or perf_counter() < until:
        times_ms.append(_run(pipeline, stream, windows[len(times_ms) % len(windows)])[0])
        pulse()
    return times_ms


def _run(
    pipeline: Pipeline, stream: StreamedFeatures, window: NDArray[np.int16]
) -> tuple[float, float]:
    """Milliseconds from PCM to scores, and how many of them passed outside the graphs."""
    inside_s = 0.0
    start = perf_counter()
    values = stream.next(window)
    for stage in pipeline.stages.values():
        stage.write(values)
        entered = perf_counter()
        stage.invoke()
        inside_s += perf_counter() - entered
        values = stage.read()
    whole_s = perf_counter() - start
    return 1000 * whole_s, 1000 * (whole_s - inside_s)


def _repeat(invoke: Callable[[], None], count: int, pulse: Callable[[], None]) -> list[float]:
    times_ms = []
    for _ in range(count):
        start = perf_counter()
        invoke()
        end = perf_counter()
        times_ms.append(1000 * (end - start))
        pulse()
    return times_ms
