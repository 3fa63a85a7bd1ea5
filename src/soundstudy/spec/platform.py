"""What every platform's entry says, and what its runner does. A kind of runner is a subclass."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from soundstudy.records.bundle import Bundle
from soundstudy.records.measurement import Budget, Device, Scoring, Timing
from soundstudy.records.power import Supply
from soundstudy.spec.power import Power
from soundstudy.spec.settings import Entry, Settings


@dataclass(frozen=True)
class CheckStep:
    """Holds what one step of `study device check` found, and what to do if it failed."""

    name: str
    passed: bool
    finding: str
    remedy: str = ""


class Runner(Protocol):
    """A runner scores and times bundles on one device, and knows nothing of labels.

    It raises UnavailableError, UnsupportedError or, for a failed row, StudyError.
    """

    def identify(self) -> Device:
        """Says what the device is. Its results are cached under this."""

    def score(self, bundle: Bundle, windows: NDArray[np.int16]) -> Scoring:
        """Scores windows of shape (count, window_samples), which may be a large memory map."""

    def time(self, bundle: Bundle, windows: NDArray[np.int16]) -> Timing:
        """Times a few windows. It locks the device meanwhile, also against other studies."""

    def check(self) -> Iterator[CheckStep]:
        """Yields the steps of `study device check`, up to the first that fails."""

    def close(self) -> None:
        """Releases the device."""


class BudgetSettings(Settings):
    """Says how much of a platform a model may take."""

    cpu_load: float = Field(default=0.5, gt=0)
    ram_bytes: int | None = Field(default=None, ge=1)
    flash_bytes: int | None = Field(default=None, ge=1)


class MicrophoneSettings(Settings):
    """Says in which form a microphone's driver delivers sound to a microcontroller."""

    sample_rate_hz: int | None = Field(default=None, ge=1000, le=192_000)  # by default the model's
    # s24 lies in the low bits of a 32-bit word. s32 fills it from the top, as I2S does.
    format: Literal["s16", "s24", "s32"] = "s16"
    channels: int = Field(default=1, ge=1, le=8)
    channel: int = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _has_the_channel(self) -> Self:
        if self.channel > self.channels:
            raise ValueError(f"`channel` counts from 1 to `channels`, which is {self.channels}")
        return self


class PlatformSettings(Entry):
    """Describes a platform. Each kind of runner subclasses this and adds its own keys."""

    runner: str
    budget: BudgetSettings = Field(default_factory=BudgetSettings)
    power: Power | None = None

    @abstractmethod
    def open(self) -> Runner:
        """Returns a runner at once, since it reaches its device only when it is first used."""

    def open_device(self) -> Runner:
        """Returns a runner that gets every score from the device itself, not from a host build."""
        return self.open()

    def without_hardware(self) -> Self | None:
        """Returns the platform as it is profiled with nothing attached, if it can be."""
        return None

    @property
    def attached_device(self) -> str | None:
        """Names hardware that the driving process talks to, one job at a time.

        It is None for a runner that only computes, and so can score in any worker.
        """
        return None

    @property
    def times_this_machine(self) -> bool:
        """Says whether all other work must stop while this platform is timed."""
        return False

    def build_target(self) -> Any:
        """Returns what exported C is made for, or None if this platform takes no C."""
        return None

    def precheck(self, bundle: Bundle) -> str | None:
        """Checks a bundle without the device. It raises UnsupportedError, or returns a note."""
        return None

    def limits(self) -> Budget:
        """Returns the budget that rows on this platform are held to."""
        return Budget(**self.budget.model_dump())

    def supply(self) -> Supply | None:
        """Returns what the device draws, or None if its entry has no currents."""
        return self.power.supply() if self.power else None
