"""Opens a study's platforms, and makes the jobs that score and time bundles on them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from soundstudy.engine.execution.jobs import Job, Where, entry_for
from soundstudy.engine.planning.held_out import WindowsInput
from soundstudy.engine.stages.measuring import OpenRunner, measure, score
from soundstudy.errors import StudyError, UnavailableError
from soundstudy.records.measurement import Device
from soundstudy.spec.platform import PlatformSettings, Runner

_TIMING_S = 2.0


@dataclass(eq=False)
class OpenPlatform:
    """A platform with its runner and, if one has answered, its device."""

    platform: PlatformSettings
    runner: Runner
    device: Device | None = None
    problem: StudyError | None = None  # why there is no device, or why it was lost

    @property
    def open_runner(self) -> OpenRunner:
        """Attached hardware keeps its one connection; a worker opens a runner of its own."""
        if self.platform.attached_device:
            return self._connected
        return partial(_runner_of, self.platform)

    def scoring_job(self, bundle: Job, sound: WindowsInput) -> Job:
        """Returns the job in which the platform's own code scores the bundle on these windows."""
        # This machine's accuracy must come from this machine, not from a cluster's node.
        borrowed = self.device.scoring_identity if self.device else None
        where = Where.HERE if borrowed or self.platform.times_this_machine else Where.ANYWHERE
        return self._job("score", score, bundle, sound, where, sound.rough_seconds, borrowed)

    def timing_job(self, bundle: Job, sound: WindowsInput | None, remeasure: bool = False) -> Job:
        """Returns the job that times the bundle on a few of these windows, or on noise."""
        job = self._job("time", measure, bundle, sound, Where.HERE, _TIMING_S)
        return replace(job, alone=self.platform.times_this_machine, replace=remeasure)

    def _job(
        self,
        stage: str,
        function: Callable[..., None],
        bundle: Job,
        sound: WindowsInput | None,
        where: Where,
        rough_seconds: float,
        identity: dict[str, str] | None = None,
    ) -> Job:
        attached = self.platform.attached_device
        identity = identity or (self.device.identity if self.device else None)
        return Job(
            entry_for(stage, function, identity, bundle.key, sound and sound.key),
            f"{stage} on {self.platform.name}",
            function,
            lambda: (self.open_runner, bundle.folder, sound and sound.windows),
            needs=(bundle, *(sound.needs if sound else ())),
            rough_seconds=rough_seconds,
            where=Where.DEVICE if attached else where,
            device=attached,
        )

    @contextmanager
    def _connected(self) -> Iterator[Runner]:
        # Once the device is lost, later jobs fail at once and do not wait out its retries.
        if self.problem:
            raise self.problem
        try:
            yield self.runner
        except UnavailableError as error:
            self.problem = error
            raise


@contextmanager
def reach(
    platforms: Sequence[PlatformSettings], dry_run: bool = False
) -> Iterator[list[OpenPlatform]]:
    """Opens the platforms. A dry run leaves attached hardware alone, and counts all its jobs."""

    def identify(opened: OpenPlatform) -> None:
        attached = opened.platform.attached_device
        try:
            unasked = Device("not contacted", {"attached": attached or ""})
            opened.device = unasked if dry_run and attached else opened.runner.identify()
        except StudyError as error:
            opened.problem = error

    # Runners close first, which ends any call that a thread still waits on.
    with ThreadPoolExecutor(len(platforms)) as threads, ExitStack() as runners:
        found = [OpenPlatform(each, runners.enter_context(_runner_of(each))) for each in platforms]
        list(threads.map(identify, found))
        yield found


def _runner_of(platform: PlatformSettings) -> AbstractContextManager[Runner]:
    return closing(platform.open())
