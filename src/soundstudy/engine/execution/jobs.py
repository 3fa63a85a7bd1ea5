"""A job: one call of a stage function, whose result is one entry of the cache."""

import dataclasses
import enum
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from soundstudy.engine.cache.entries import CacheEntry, stages_folder
from soundstudy.errors import (
    Cause,
    InputError,
    StudyError,
    UnavailableError,
    UnsupportedError,
    cause_of,
    describe,
)
from soundstudy.hashing import code_digest, digest
from soundstudy.text import utf_8


class Where(enum.Enum):
    """Where a job may run."""

    ANYWHERE = enum.auto()  # any worker, on a cluster too
    HERE = enum.auto()  # a worker on this machine
    DEVICE = enum.auto()  # the driving process, one job at a time on each device


@dataclass(frozen=True)
class Call:
    """The part of a job that a worker runs: `function(folder, advance, *arguments)`."""

    entry: CacheEntry
    function: Callable[..., None]
    arguments: tuple[Any, ...]
    replace: bool = False

    def run(self) -> None:
        """Fills the entry. Any failure becomes a StudyError, so that it ends only its own rows."""
        try:
            self.entry.build(
                lambda folder, advance: self.function(folder, advance, *self.arguments),
                self.replace,
            )
        except (InputError, UnavailableError, UnsupportedError):
            raise
        except (Exception, SystemExit) as error:
            with suppress(OSError), self.open_log() as log:
                log.write(utf_8(traceback.format_exc()))
            failure = StudyError(self._cause(error))
            failure.add_note(traceback.format_exc())
            raise failure from error

    def _cause(self, error: BaseException) -> Cause:
        cause = cause_of(error) if isinstance(error, StudyError) else Cause(describe(error))
        return dataclasses.replace(
            cause, detail=f"{cause.detail} Its log is {self.entry.log}".strip()
        )

    def open_log(self) -> IO[bytes]:
        self.entry.log.parent.mkdir(parents=True, exist_ok=True)
        return self.entry.log.open("ab", buffering=0)


@dataclass(frozen=True, eq=False)
class Job:
    """A call with what it needs and costs. Jobs with one key are equal, whichever cells ask."""

    entry: CacheEntry
    label: str
    function: Callable[..., None]
    arguments: Callable[[], tuple[Any, ...]]  # gathered only if the job has to run
    needs: tuple["Job", ...] = ()
    rough_seconds: float = 1.0
    where: Where = Where.ANYWHERE
    device: str | None = None
    alone: bool = False  # nothing else of the study runs meanwhile
    replace: bool = False  # runs even if it is cached

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.entry == other.entry

    def __hash__(self) -> int:
        return hash(self.entry)

    @property
    def folder(self) -> Path:
        return self.entry.folder

    @property
    def key(self) -> str:
        return self.folder.name

    @property
    def stage(self) -> str:
        return self.folder.parent.name

    def call(self) -> Call:
        return Call(self.entry, self.function, self.arguments(), self.replace)


def entry_for(stage: str, function: Callable[..., None], *inputs: object) -> CacheEntry:
    """Returns the entry that is keyed by the inputs and by all the code that `function` can run."""
    key = digest(stage, code_digest(function.__module__), inputs)
    return CacheEntry(stages_folder() / stage / key)


def with_needs(wanted: Iterable[Job], follow: Callable[[Job], bool] = lambda _: True) -> list[Job]:
    """Returns the jobs that `follow` accepts, each after those that it needs."""
    seen: set[Job] = set()
    ordered: list[Job] = []

    def visit(job: Job) -> None:
        if job not in seen:
            seen.add(job)
            if follow(job):
                for need in job.needs:
                    visit(need)
                ordered.append(job)

    for job in wanted:
        visit(job)
    return ordered


def still_to_run(wanted: Iterable[Job]) -> list[Job]:
    """Returns the jobs that are not cached, with those of their needs that are not either."""
    return with_needs(wanted, lambda job: job.replace or not job.entry.is_whole())
