"""The settings of three platforms: this computer, an SSH host, and an SSH host with a Coral."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, Field

from soundstudy.platforms.commands import Command
from soundstudy.platforms.linux.session import Session
from soundstudy.platforms.linux.ssh import SshRoute, checked_destination, is_this_machine, resolved
from soundstudy.records.bundle import Bundle
from soundstudy.records.measurement import Range
from soundstudy.records.power import Supply
from soundstudy.spec.platform import PlatformSettings, Runner

if TYPE_CHECKING:
    from soundstudy.platforms.linux.pi_estimates import PiEstimator

PI_4 = "Raspberry Pi 4"  # the one board whose times can be estimated
PI_4_CORES = 4


def _checked_device_path(path: str) -> str:
    if not path or not path.isprintable() or path.startswith("-"):
        raise ValueError("a path on the device is one line, and does not start with '-'")
    return path


Destination = Annotated[str, Field(max_length=300), AfterValidator(checked_destination)]
DevicePath = Annotated[str, AfterValidator(_checked_device_path)]


class AgentPlatform(PlatformSettings):
    """A platform on which the agent runs the models."""

    threads: int = Field(1, ge=1, le=256)
    timeout_s: float = Field(60, ge=2)  # of silence, after which the agent counts as hung


class LocalPlatform(AgentPlatform):
    """This computer."""

    def open(self) -> Runner:
        from soundstudy.platforms.linux.runner import LocalRunner

        return LocalRunner(self.threads, self.timeout_s)

    def without_hardware(self) -> Self:
        return self

    @property
    def times_this_machine(self) -> bool:
        return True


class SshPlatform(AgentPlatform):
    """A Linux machine that the user's `ssh` can log in to."""

    host: Destination | None = None
    board: str | None = None  # the words that the device's own name must start with
    python: DevicePath | None = None  # without it, the agent installs what it needs
    folder: DevicePath = "~/.cache/soundstudy-agent"
    store_mib: int = Field(2048, ge=1)

    def open(self) -> Runner:
        """A host that is named is never replaced by an estimate, even while it is away."""
        if not self._is_estimated:
            return self.open_device()
        from soundstudy.platforms.linux.estimated_runner import EstimatedRunner

        return EstimatedRunner(self._estimator(), self.timeout_s)

    def open_device(self) -> Runner:
        from soundstudy.platforms.linux.runner import AgentRunner

        estimate = self._estimator().estimate if self.board == PI_4 else None
        return AgentRunner(self._session(), self.threads, estimate)

    def without_hardware(self) -> Self | None:
        return self.model_copy(update={"host": None}) if self.board == PI_4 else None

    def supply(self) -> Supply | None:
        """`run_ma` is for one thread. Each further one is taken to add as much to the idle draw."""
        supply = self.power.supply(self.board) if self.power else None
        if supply is None or self.threads == 1:
            return supply
        cores = min(self.threads, PI_4_CORES) if self.board == PI_4 else self.threads
        pairs = zip(supply.running.mw, supply.idle.mw, strict=True)
        running_mw = Range(*(idle + cores * (run - idle) for run, idle in pairs))
        source = f"{supply.running.source}; scaled to {cores} busy cores"
        return replace(supply, running=supply.running._replace(mw=running_mw, source=source))

    @property
    def _is_estimated(self) -> bool:
        return self.host is None and self.board == PI_4

    def _estimator(self) -> "PiEstimator":
        from soundstudy.platforms.linux.pi_estimates import PiEstimator

        return PiEstimator(self.name, min(self.threads, PI_4_CORES))

    def _session(self, delegate: str | None = None) -> Session:
        store_bytes = self.store_mib * 2**20
        route = SshRoute(
            self.name, self.runner, self.host, self.board, self.python, self.folder, store_bytes
        )
        return Session(route, self.timeout_s, delegate)

    @property
    def attached_device(self) -> str | None:
        if self.host is None:
            return None if self._is_estimated else f"no host for {self.name}"
        address, port = resolved(self.host)
        return f"ssh {address} port {port}"

    @property
    def times_this_machine(self) -> bool:
        return self.host is not None and is_this_machine(resolved(self.host)[0])


class CoralPlatform(SshPlatform):
    """A Linux machine with a Coral Edge TPU."""

    compiler: Command = ("edgetpu_compiler",)
    delegate: DevicePath = "libedgetpu.so.1"

    def open_device(self) -> Runner:
        from soundstudy.platforms.linux.coral import CoralRunner

        estimate = self._estimator().estimate if self.board == PI_4 else None
        session = self._session(self.delegate)
        return CoralRunner(session, self.threads, self.delegate, self.compiler, estimate)

    def _estimator(self) -> "PiEstimator":
        from soundstudy.platforms.linux.pi_estimates import CoralEstimator

        return CoralEstimator(self.name, min(self.threads, PI_4_CORES))

    def precheck(self, bundle: Bundle) -> str:
        from soundstudy.platforms.linux.edgetpu_check import check_bundle

        return check_bundle(bundle)
