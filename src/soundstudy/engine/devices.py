"""A study's platforms once they have been asked what they are."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from soundstudy.engine.stages.measuring import OpenRunner
from soundstudy.errors import StudyError, UnavailableError
from soundstudy.records.measurement import Device
from soundstudy.spec.platform import PlatformSettings, Runner


@dataclass(eq=False)
class Target:
    platform: PlatformSettings
    runner: Runner
    device: Device | None = None
    problem: StudyError | None = None  # why there is no device, or why it was lost

    @property
    def open_runner(self) -> OpenRunner:
        """Attached hardware keeps its one connection; a worker opens a runner of its own."""
        return self._connected if self.platform.attached_device else partial(_opened, self.platform)

    @contextmanager
    def _connected(self) -> Iterator[Runner]:
        # Waiting out a dead device's retries once is enough.
        if self.problem:
            raise self.problem
        try:
            yield self.runner
        except UnavailableError as error:
            self.problem = error
            raise


@contextmanager
def reach(platforms: Sequence[PlatformSettings], dry_run: bool = False) -> Iterator[list[Target]]:
    """A dry run leaves attached hardware alone, and so counts all of its jobs as still to do."""

    def identify(target: Target) -> None:
        attached = target.platform.attached_device
        try:
            unasked = Device("not contacted", {"attached": attached or ""})
            target.device = unasked if dry_run and attached else target.runner.identify()
        except StudyError as error:
            target.problem = error

    # Runners close first, which ends any call that a thread still waits on.
    with ThreadPoolExecutor(len(platforms)) as threads, ExitStack() as runners:
        targets = [Target(each, runners.enter_context(_opened(each))) for each in platforms]
        list(threads.map(identify, targets))
        yield targets


def _opened(platform: PlatformSettings) -> AbstractContextManager[Runner]:
    return closing(platform.open())
