"""What every platform's entry says, and what its runner does. A kind of runner is a subclass."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from soundstudy.records.bundle import Bundle
from soundstudy.records.measurement import Budget, Device, Scoring, Timing
from soundstudy.spec.settings import Entry, Settings


@dataclass(frozen=True)
class CheckStep:
    name: str
    passed: bool
    finding: str
    remedy: str = ""


class Runner(Protocol):
    """Raises UnavailableError, UnsupportedError or, for a failed cell, StudyError."""

    def identify(self) -> Device: ...

    def score(self, bundle: Bundle, windows: NDArray[np.int16]) -> Scoring:
        """`windows` is (count, window_samples), and may be a large memory map."""

    def time(self, bundle: Bundle, windows: NDArray[np.int16]) -> Timing:
        """Takes the device for itself, also against other studies. `windows` is a small sample."""

    def check(self) -> Iterator[CheckStep]:
        """The steps of `study device check`, up to the first that fails."""

    def close(self) -> None: ...


class BudgetSettings(Settings):
    cpu_load: float = Field(default=0.5, gt=0)
    ram_bytes: int | None = Field(default=None, ge=1)
    flash_bytes: int | None = Field(default=None, ge=1)


class PlatformSettings(Entry):
    runner: str
    budget: BudgetSettings = Field(default_factory=BudgetSettings)

    @abstractmethod
    def open(self) -> Runner:
        """Cheap: a runner reaches its device only when it is first used."""

    @property
    def attached_device(self) -> str | None:
        """Names hardware that the driving process talks to, one job at a time.

        None for a runner that only computes, and so can score in any worker.
        """
        return None

    @property
    def times_this_machine(self) -> bool:
        """Whether all other work must stop while this platform is timed."""
        return False

    def precheck(self, bundle: Bundle) -> str | None:
        """What can be said without the device: UnsupportedError, or a note for the row."""
        return None

    def limits(self) -> Budget:
        return Budget(**self.budget.model_dump())
