"""Runs a study from its plan to its rows."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from soundstudy.engine.devices import reach
from soundstudy.engine.jobs import Job, still_to_run, with_needs
from soundstudy.engine.leases import Lease, lease
from soundstudy.engine.outcomes import manifest_key, read_outcome
from soundstudy.engine.plan import CellPlan, targets_in_order
from soundstudy.engine.preparation import load_inputs, plan_cells
from soundstudy.engine.progress import Progress
from soundstudy.engine.recorder import Recorder
from soundstudy.engine.scheduler import Lane, Scheduler
from soundstudy.engine.screening import Screening
from soundstudy.engine.workers import WorkerPool
from soundstudy.errors import StudyError
from soundstudy.spec.study import Study

if TYPE_CHECKING:
    from soundstudy.results.rows import Row


@dataclass(frozen=True)
class RunOptions:
    jobs: int | None = None  # by default, what cores and memory allow
    cluster: str | None = None  # a Dask scheduler's address
    remeasure: bool = False


@dataclass(frozen=True)
class StudyRun:
    rows: "list[Row]"
    logging_problem: StudyError | None


def run_study(study: Study, options: RunOptions, progress: Progress) -> StudyRun:
    manifests = load_inputs(study, progress)
    # On Ctrl-C these close from the bottom up: work stops first, and the lease goes last.
    with ExitStack() as stack:
        held = stack.enter_context(lease())
        logging = stack.enter_context(ExitStack())
        targets = stack.enter_context(reach(study.platforms))
        cells = plan_cells(study, manifests, targets, options.remeasure)
        anywhere: Lane
        here = anywhere = stack.enter_context(closing(WorkerPool(options.jobs)))
        if options.cluster:
            from soundstudy.engine.cluster import Cluster

            samples = [manifest.clips[end].path for manifest in manifests for end in (0, -1)]
            cluster = Cluster(options.cluster, held.file, samples, progress.say)
            anywhere = stack.enter_context(closing(cluster))
        recorder = logging.enter_context(closing(Recorder(study, progress.say)))
        scheduler = Scheduler(here, anywhere, progress)
        screening = Screening(cells)
        for _ in scheduler.run(_claim(screening.jobs(), held), recorder.wait):
            pass
        screening.drop(scheduler.failures)
        rows = _run_cells(study, cells, _claim(targets_in_order(cells), held), scheduler, recorder)
        return StudyRun(recorder.conclude(rows), recorder.problem)


def _claim(targets: Sequence[Job], held: Lease) -> list[Job]:
    held.hold(job.entry for job in with_needs(targets))
    return still_to_run(targets)


def _run_cells(
    study: Study,
    cells: Sequence[CellPlan],
    jobs: Sequence[Job],
    scheduler: Scheduler,
    recorder: Recorder,
) -> "list[Row]":
    """Records each row as soon as its last job has ended."""
    manifests = {id(plan.manifest): plan.manifest for plan in cells}
    data_keys = {identity: manifest_key(manifest) for identity, manifest in manifests.items()}
    to_run = set(jobs)
    waiting = {plan: to_run.intersection(plan.jobs()) for plan in cells}
    wanted_by: dict[Job, list[CellPlan]] = defaultdict(list)
    rows = {}

    def record_if_done(plan: CellPlan) -> None:
        if not waiting[plan]:
            inputs = plan, study.options, scheduler.failures, data_keys[id(plan.manifest)]
            rows[plan] = recorder.record(partial(read_outcome, *inputs))

    for plan in cells:
        for job in waiting[plan]:
            wanted_by[job].append(plan)
        record_if_done(plan)
    for job in scheduler.run(jobs, recorder.wait):
        for plan in wanted_by[job]:
            waiting[plan].remove(job)
            record_if_done(plan)
    return [rows[plan].result() for plan in cells]
