"""Runs jobs as their inputs become ready, each where it belongs, and shows how far they are."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from graphlib import TopologicalSorter
from typing import Protocol

from rich import progress as bars
from rich.console import Console

from soundstudy.engine.execution.jobs import Call, Job, Where
from soundstudy.errors import StudyError, describe

_LINE_EVERY_S = 10
_MOST_BARS = 8
_REFRESH_S = 0.5
_LONG_JOB_S = 30  # long enough to repay the start of one more worker


def duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """Shows how far a study is on standard error: as bars on a terminal, and elsewhere as lines."""

    def __init__(self, quiet: bool = False, debug: bool = False) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False
        )
        self._debug = debug
        self._last_line = time.monotonic()

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    @contextmanager
    def counting(self, label: str) -> Iterator[Callable[[int, int], None]]:
        with self._new_bars() as shown:
            task = shown.add_task(label, total=None, left="")
            started = time.monotonic()

            def advance(done: int, total: int) -> None:
                left = _time_left(started, done / max(total, 1))
                shown.update(task, completed=done, total=total, left=left)
                self._line(_joined(", ", f"{label}: {done} of {total}", left))

            yield advance

    @contextmanager
    def showing(self, jobs: Sequence[Job]) -> Iterator[None]:
        self._total = len(jobs)
        self._total_s = sum(job.rough_seconds for job in jobs)
        self._done, self._done_s = 0, 0.0
        self._started = time.monotonic()
        self._tasks: dict[Job, tuple[bars.TaskID, float]] = {}
        if jobs:
            self.say(f"{len(jobs)} jobs to run.")
        with self._new_bars() as self._bars:
            self._overall = self._bars.add_task("study", total=1, left="")
            yield

    def refresh(self, running: Iterable[Job]) -> None:
        shares = {job: job.entry.progress() for job in running}
        under_way_s = sum(share * job.rough_seconds for job, share in shares.items())
        overall = (self._done_s + under_way_s) / max(self._total_s, 1e-9)
        count = f"{self._done} of {self._total} jobs"
        left = _time_left(self._started, overall)
        self._bars.update(self._overall, description=count, completed=overall, left=left)
        furthest = sorted(shares, key=lambda job: -shares[job])[:_MOST_BARS]
        for job in furthest:
            if job not in self._tasks and len(self._tasks) < _MOST_BARS:
                task = self._bars.add_task(job.label, total=1, left="")
                self._tasks[job] = task, time.monotonic()
        for job, (task, started) in self._tasks.items():
            if shares.get(job):
                self._bars.update(
                    task, completed=shares[job], left=_time_left(started, shares[job])
                )
        now = "; ".join(f"{job.label} ({shares[job]:.0%})" for job in furthest[:2])
        summary = _joined(", ", f"[{overall:4.0%}] {count}", left)
        self._line(_joined(": ", summary, now))

    def ended(self, job: Job, failure: StudyError | None) -> None:
        self._done += 1
        self._done_s += job.rough_seconds
        if job in self._tasks:
            self._bars.remove_task(self._tasks.pop(job)[0])
        if failure:
            self.say(f"Could not {job.label}: {failure}")
            if self._debug:
                self.say("".join(getattr(failure, "__notes__", ())))

    def _new_bars(self) -> bars.Progress:
        return bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=20),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_interactive,
        )

    def _line(self, line: str) -> None:
        if not self._console.is_interactive and time.monotonic() > self._last_line + _LINE_EVERY_S:
            self._last_line = time.monotonic()
            self.say(line)


def _joined(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))


def _time_left(started: float, share: float) -> str:
    if not 0.005 < share < 1:
        return ""
    return f"about {duration_text((time.monotonic() - started) * (1 - share) / share)} left"


class Lane(Protocol):
    """Runs up to `slots` calls at once: a pool of workers, a cluster or one device."""

    slots: int
    spare_slots: int  # for the last long jobs only

    def submit(self, call: Call) -> Future[None]: ...


class DeviceLane:
    slots, spare_slots = 1, 0

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    def submit(self, call: Call) -> Future[None]:
        return self._thread.submit(call.run)


class Scheduler:
    """Runs jobs. `failures` holds the error of each that failed, or that needed one which did."""

    def __init__(self, here: Lane, anywhere: Lane, progress: Progress) -> None:
        self._lanes = {Where.HERE: here, Where.ANYWHERE: anywhere}
        self._devices: dict[str | None, Lane] = defaultdict(DeviceLane)
        self._progress = progress
        self.failures: dict[Job, StudyError] = {}

    def run(self, jobs: Sequence[Job], wait_until_idle: Callable[[], None]) -> Iterator[Job]:
        """Yields each job once it has ended. Of those that are ready, the earliest starts first.

        Jobs that must be alone come last, each after `wait_until_idle` has returned.
        """
        with self._progress.showing(jobs):
            yield from self._run_together([job for job in jobs if not job.alone])
            for job in (job for job in jobs if job.alone):
                wait_until_idle()
                yield from self._run_together([job])

    def _run_together(self, jobs: Sequence[Job]) -> Iterator[Job]:
        queue = _ReadyJobs(jobs, self._lane)
        running: dict[Future[None], Job] = {}
        while True:
            busy = Counter(map(self._lane, running.values()))
            for job in queue.take(busy):
                running[self._start(job)] = job
            if not running:
                return
            ended, _ = wait(running, _REFRESH_S, FIRST_COMPLETED)
            for future in ended:
                job = running.pop(future)
                self._record(job, future)
                queue.release(job)
                yield job
            self._progress.refresh(running.values())

    def _start(self, job: Job) -> Future[None]:
        for need in job.needs:
            if need in self.failures:
                skipped: Future[None] = Future()
                skipped.set_exception(self.failures[need])
                return skipped
        return self._lane(job).submit(job.call())

    def _record(self, job: Job, future: Future[None]) -> None:
        error = StudyError("The cluster was lost.") if future.cancelled() else future.exception()
        if error is None:
            self._progress.ended(job, None)
            return
        failure = error if isinstance(error, StudyError) else StudyError(describe(error))
        self.failures[job] = failure
        is_inherited = any(need in self.failures for need in job.needs)
        self._progress.ended(job, None if is_inherited else failure)

    def _lane(self, job: Job) -> Lane:
        return self._devices[job.device] if job.where is Where.DEVICE else self._lanes[job.where]


class _ReadyJobs:
    """Hands out the jobs whose needs have ended, in their order, as lanes have room."""

    def __init__(self, jobs: Sequence[Job], lane_of: Callable[[Job], Lane]) -> None:
        self._jobs, self._lane_of = jobs, lane_of
        self._rank = {job: rank for rank, job in enumerate(jobs)}
        self._ready: dict[Lane, list[int]] = defaultdict(list)  # heaps of ranks
        self._long_jobs_left = Counter(lane_of(j) for j in jobs if j.rough_seconds >= _LONG_JOB_S)
        needs = {job: [need for need in job.needs if need in self._rank] for job in jobs}
        self._graph = TopologicalSorter(needs)
        self._graph.prepare()

    def take(self, busy: Counter[Lane]) -> Iterator[Job]:
        for rank in map(self._rank.__getitem__, self._graph.get_ready()):
            heapq.heappush(self._ready[self._lane_of(self._jobs[rank])], rank)
        for lane, ranks in self._ready.items():
            for _ in range(min(len(ranks), self._capacity(lane) - busy[lane])):
                yield self._jobs[heapq.heappop(ranks)]

    def release(self, ended: Job) -> None:
        self._graph.done(ended)
        if ended.rough_seconds >= _LONG_JOB_S:
            self._long_jobs_left[self._lane_of(ended)] -= 1

    def _capacity(self, lane: Lane) -> int:
        """Lets the last long jobs share the cores: five on four then take 1.25 rounds, not two."""
        left = self._long_jobs_left[lane]
        return left if lane.slots < left <= lane.slots + lane.spare_slots else lane.slots
