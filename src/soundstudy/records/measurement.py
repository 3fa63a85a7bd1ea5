"""What a runner gives back: scores for each fold, and one timing for each row."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Source = Literal["measured", "emulated", "estimated"]
Verdict = Literal["within", "marginal", "over", "unknown"]

# The default relative error, either way, of an emulated cycle count against real silicon.
EMULATION_MARGIN = 0.25


class Range(NamedTuple):
    """A figure, with the lowest and highest value that its evidence allows."""

    low: float
    typical: float
    high: float

    def times(self, factor: float) -> Range:
        return Range(self.low * factor, self.typical * factor, self.high * factor)

    def is_at_most(self, limit: float) -> bool | None:
        """Returns None if the limit lies inside the range."""
        if self.high <= limit:
            return True
        return False if self.low > limit else None


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def doubt_of(least_error: float, most_error: float) -> tuple[float, float]:
    """Turns a prediction's errors, such as -0.36 for 36% low, into factors that bound the truth."""
    return 1 / (1 + most_error), 1 / (1 + least_error)


@dataclass(frozen=True)
class Device:
    """The machine or chip behind a runner, as the runner identifies it."""

    description: str  # for tables: "Raspberry Pi 4 Model B Rev 1.4"
    identity: dict[str, str]  # all that changes results and nothing else; it keys the cache
    kind: Literal["this computer", "host", "chip"] = "host"
    size: dict[str, int] = field(default_factory=dict)  # a chip's RAM, flash and clock, if known
    scoring_identity: dict[str, str] | None = None  # of the device that scores in its stead


@dataclass(frozen=True, eq=False)
class Scoring:
    """The class probabilities that a platform's own code gave for each window."""

    scores: NDArray[np.float32]  # (windows, classes), probabilities
    checked_windows: int | None = None  # how many of a host build's scores the target confirmed


@dataclass(frozen=True)
class Timing:
    """The time and memory that one bundle took on one platform, and where they come from."""

    source: Source
    samples_ms: dict[str, list[float]]  # per window, for "frontend" and each stage; equal lengths
    ram_bytes: int | None  # None where it cannot be known without the device
    ram_kind: Literal["process", "firmware"]
    flash_bytes: int  # the firmware image, or the model files of a process
    taken_at: str  # ISO 8601, UTC
    metrics: dict[str, float] = field(default_factory=dict)  # threads, load_ms, model_cycles, ...
    conditions: dict[str, str] = field(default_factory=dict)  # governor, clock, ...
    notes: tuple[str, ...] = ()  # caveats that every report shows, such as "throttled"
    # By part, the factors between which the real time lies. The source gives the default.
    doubts: dict[str, tuple[float, float]] = field(default_factory=dict)
    shows_speed: bool = True  # not under QEMU, whose times say nothing of real hardware

    @property
    def latency_ms(self) -> float:
        """The median window's time from PCM to scores."""
        return _median_total(list(self.samples_ms.values()))

    @property
    def range_ms(self) -> Range | None:
        """The latency with its uncertainty, or None if it says nothing of real hardware."""
        if not self.shows_speed:
            return None
        margin = 0 if self.source == "measured" else EMULATION_MARGIN
        low_ms, high_ms = [], []
        for part, samples_ms in self.samples_ms.items():
            low_factor, high_factor = self.doubts.get(part, doubt_of(-margin, margin))
            low_ms.append(np.multiply(samples_ms, low_factor))
            high_ms.append(np.multiply(samples_ms, high_factor))
        return Range(_median_total(low_ms), self.latency_ms, _median_total(high_ms))

    def load(self, hop_ms: float) -> Range | None:
        """The CPU load: a window's latency as a share of the hop between two windows."""
        if (latency_ms := self.range_ms) is None:
            return None
        return Range(*(each / hop_ms for each in latency_ms))


@dataclass(frozen=True)
class Budget:
    """The share of a platform that a model may use. A limit of None does not apply."""

    cpu_load: float
    ram_bytes: int | None = None
    flash_bytes: int | None = None

    def judge(self, load: Range | None, ram_bytes: int | None, flash_bytes: int) -> Verdict:
        """Gives `marginal` if the load's range spans the limit, and `unknown` without a figure."""
        for used, limit in ((ram_bytes, self.ram_bytes), (flash_bytes, self.flash_bytes)):
            if used is not None and limit is not None and used > limit:
                return "over"
        if load is not None and load.low > self.cpu_load:
            return "over"
        if load is None or (ram_bytes is None and self.ram_bytes is not None):
            return "unknown"
        return "within" if load.high <= self.cpu_load else "marginal"


def _median_total(parts_ms: ArrayLike) -> float:
    """Adds up (parts, windows) of times for each window, and returns the median."""
    return float(np.median(np.sum(parts_ms, axis=0)))
