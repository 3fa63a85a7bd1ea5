"""Runs a study from its plan to its rows, or says what running it would take."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from soundstudy.engine.cache.entries import Lease, lease
from soundstudy.engine.execution.jobs import Job, still_to_run, with_needs
from soundstudy.engine.execution.scheduler import Lane, Progress, Scheduler
from soundstudy.engine.execution.workers import WorkerPool, default_jobs
from soundstudy.engine.outcomes import manifest_key, read_outcome, sweep_outcomes
from soundstudy.engine.planning.bands import check_bands
from soundstudy.engine.planning.cells import CellPlan, class_mismatch, jobs_in_order, plan_cells
from soundstudy.engine.planning.examples import load_examples
from soundstudy.engine.planning.model_jobs import as_family
from soundstudy.engine.planning.platform_jobs import reach
from soundstudy.engine.planning.screening import Screening, trial_builds
from soundstudy.errors import InputError, StudyError
from soundstudy.records.manifest import Manifest
from soundstudy.records.outcome import Outcome
from soundstudy.spec.study import Study
from soundstudy.tasks.task import task_named

if TYPE_CHECKING:
    from soundstudy.results.rows import Row
    from soundstudy.results.tracking.tracker import Tracker

    OnRows = Callable[[list[Row]], None]

Result = TypeVar("Result")


@dataclass(frozen=True)
class RunOptions:
    """How a study is run. None of these changes a result."""

    jobs: int | None = None  # by default, what cores and memory allow
    cluster: str | None = None  # a Dask scheduler's address
    remeasure: bool = False


@dataclass(frozen=True)
class StudyRun:
    """A study's rows and, if they could not be logged to MLflow, the reason."""

    rows: "list[Row]"
    logging_problem: StudyError | None


class Recorder:
    """Logs rows to MLflow on a thread of its own, so that jobs never wait for the store.

    Once the store fails, rows are still computed, and `problem` says why they are not logged.
    """

    def __init__(self, study: Study, say: Callable[[str], None]) -> None:
        self.problem: StudyError | None = None
        self._say = say
        self._actions: list[Future[None]] = []
        self._thread = ThreadPoolExecutor(1)
        self._tracker = self._thread.submit(_open_tracker, study)
        self._thread.submit(self._try, lambda tracker: None)  # so that a lost store is told at once

    def record(self, outcome: Outcome) -> "Future[Row]":
        return self._thread.submit(self._row, outcome)

    def preview(self, outcome: Outcome) -> "Future[Row]":
        """Computes a row that is not logged."""
        from soundstudy.results.rows import make_row

        return self._thread.submit(make_row, outcome)

    def then(self, action: Callable[[], None]) -> None:
        """Calls the action once the rows that have been asked for are there."""
        self._actions.append(self._thread.submit(action))

    def wait(self) -> None:
        self._thread.submit(lambda: None).result()

    def conclude(self, rows: "Sequence[Row]") -> "list[Row]":
        from soundstudy.results.comparison import compare

        for action in self._actions:
            action.result()
        concluded = self._thread.submit(self._try, lambda tracker: tracker.conclude(list(rows)))
        return concluded.result() or compare(list(rows))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _row(self, outcome: Outcome) -> "Row":
        from soundstudy.results.rows import make_row

        logged = self._try(lambda tracker: tracker.finished(outcome.key) or tracker.log(outcome))
        return logged or make_row(outcome)

    def _try(self, action: "Callable[[Tracker], Result]") -> Result | None:
        try:
            return None if self.problem else action(self._tracker.result())
        except StudyError as error:
            self.problem = error
            self._say(f"{error} The study goes on; run it again to log its results.")
            return None


def _open_tracker(study: Study) -> "Tracker":
    from soundstudy.results.tracking.tracker import Tracker

    return Tracker(study.options.name, study.resolved(), study.file)


def run_study(
    study: Study, options: RunOptions, progress: Progress, on_rows: "OnRows | None" = None
) -> StudyRun:
    """Runs the jobs that are not cached, logs each row, and returns the rows compared.

    `on_rows` is given each model's rows, on another thread, while other models are still to come.
    A row of this machine then has no costs yet.
    """
    manifests = load_inputs(study, progress)
    # On Ctrl-C these close from the bottom up: work stops first, and the lease goes last.
    with ExitStack() as stack:
        held = stack.enter_context(lease())
        logging = stack.enter_context(ExitStack())
        platforms = stack.enter_context(reach(study.platforms))
        cells = plan_cells(study, manifests, platforms, options.remeasure)
        anywhere: Lane
        here = anywhere = stack.enter_context(closing(WorkerPool(options.jobs)))
        if options.cluster:
            from soundstudy.engine.execution.cluster import Cluster

            samples = [manifest.clips[end].path for manifest in manifests for end in (0, -1)]
            cluster = Cluster(options.cluster, held.file, samples, progress.say)
            anywhere = stack.enter_context(closing(cluster))
        scheduler = Scheduler(here, anywhere, progress)
        screening = Screening(cells)
        _run_early(cells, screening.jobs(), held, scheduler)
        screening.drop(scheduler.failures)
        recorder = logging.enter_context(closing(Recorder(study, progress.say)))
        jobs = _claim(jobs_in_order(cells), held)
        rows = _Rows(study, cells, scheduler, recorder).run(jobs, on_rows)
        return StudyRun(recorder.conclude(rows), recorder.problem)


def _run_early(
    cells: Sequence[CellPlan], profiling: Sequence[Job], held: Lease, scheduler: Scheduler
) -> None:
    """Runs what needs no training, and stops the study if a user's own network is at fault."""
    builds = trial_builds(cells)
    for _ in scheduler.run(_claim([*builds, *profiling], held), wait_until_idle=lambda: None):
        pass
    for job in builds:
        if isinstance(failure := scheduler.failures.get(job), InputError):
            raise failure


def _claim(wanted: Sequence[Job], held: Lease) -> list[Job]:
    """Protects these jobs' cache entries from pruning, and returns the jobs still to run."""
    held.hold(job.entry for job in with_needs(wanted))
    return still_to_run(wanted)


class _Rows:
    """Records each row as soon as its last job has ended, and shows each model's rows early."""

    def __init__(
        self, study: Study, cells: Sequence[CellPlan], scheduler: Scheduler, recorder: Recorder
    ) -> None:
        self._study, self._cells = study, cells
        self._scheduler, self._recorder = scheduler, recorder
        manifests = {id(plan.manifest): plan.manifest for plan in cells}
        self._data_keys = {key: manifest_key(manifest) for key, manifest in manifests.items()}
        self._rows: dict[CellPlan, Future[Row]] = {}

    def run(self, jobs: Sequence[Job], on_rows: "OnRows | None") -> "list[Row]":
        to_run = set(jobs)
        waiting = {plan: to_run.intersection(plan.jobs()) for plan in self._cells}
        wanted_by: dict[Job, list[CellPlan]] = defaultdict(list)
        # A model's scores are known before this machine is timed, which comes last.
        unscored: dict[tuple[str, str], set[Job]] = defaultdict(set)
        for plan in self._cells:
            for job in waiting[plan]:
                wanted_by[job].append(plan)
            unscored[_model_of(plan)].update(job for job in waiting[plan] if not job.alone)
            if not waiting[plan]:
                self._record(plan)
        for job in self._scheduler.run(jobs, self._recorder.wait):
            for plan in wanted_by[job]:
                waiting[plan].remove(job)
                if not waiting[plan]:
                    self._record(plan)
            for model in dict.fromkeys(map(_model_of, wanted_by[job])):
                unscored[model].discard(job)
                # The last model's rows come with the whole table.
                if on_rows and not job.alone and not unscored[model] and any(unscored.values()):
                    self._show(model, on_rows)
        candidates = [self._outcome(plan) for plan in self._cells if plan.candidate.sweep]
        recorded = [self._rows[plan] for plan in self._cells if plan in self._rows]
        recorded += map(self._recorder.record, sweep_outcomes(candidates))
        return [row.result() for row in recorded]

    def _outcome(self, plan: CellPlan, is_timed: bool = True) -> Outcome:
        data_key = self._data_keys[id(plan.manifest)]
        return read_outcome(plan, self._study, self._scheduler.failures, data_key, is_timed)

    def _record(self, plan: CellPlan) -> None:
        if not (plan.is_guest and plan.candidate.sweep):  # a contest shows only a sweep's winner
            self._rows[plan] = self._recorder.record(self._outcome(plan))

    def _show(self, model: tuple[str, str], on_rows: "OnRows") -> None:
        plans = [plan for plan in self._cells if _model_of(plan) == model and not plan.is_guest]
        rows = [
            self._rows.get(plan) or self._recorder.preview(self._outcome(plan, is_timed=False))
            for plan in plans
        ]
        self._recorder.then(lambda: on_rows([row.result() for row in rows]))


def _model_of(plan: CellPlan) -> tuple[str, str]:
    return plan.manifest.name, plan.cell.model


def load_inputs(study: Study, progress: Progress, download: bool = True) -> list[Manifest]:
    """Checks the models and datasets, and so raises all that can be known before any job."""
    for notice in study.notices:
        progress.say(notice)
    for model in study.models:
        as_family(model.settings).prepare()
    manifests = []
    for dataset in study.datasets:
        with progress.counting(f"check {dataset.name}") as advance:
            manifests.append(load_examples(dataset, study.options.task, advance, download))
        manifest, evaluation = manifests[-1], study.options.evaluation
        folds = None if evaluation.folds == "all" else evaluation.folds
        advice = task_named(manifest.task).advice(manifest, study.options.monitoring, folds)
        for note in (*manifest.notes, *advice):
            progress.say(f"{dataset.name}: {note}")
        check_bands(manifest, [model.settings for model in study.models])
    for model in study.models:
        mismatches = [class_mismatch(as_family(model.settings), each) for each in manifests]
        if all(mismatches):
            raise InputError(mismatches[0])
    return manifests


@dataclass(frozen=True)
class Forecast:
    """What running a study would do."""

    cells: list[CellPlan]
    jobs: list[Job]
    to_run: set[Job]
    workers: int

    @property
    def rough_seconds(self) -> float:
        shared = [job.rough_seconds for job in self.to_run if not job.alone]
        alone = sum(job.rough_seconds for job in self.to_run if job.alone)
        return max([sum(shared) / self.workers, *shared]) + alone


def forecast(study: Study, options: RunOptions, progress: Progress) -> Forecast:
    """Plans a study and checks its inputs, but downloads no dataset and trains nothing."""
    manifests = load_inputs(study, progress, download=False)
    with reach(study.platforms, dry_run=True) as platforms:
        cells = plan_cells(study, manifests, platforms, options.remeasure)
    if trial_builds(cells):
        with lease() as held, closing(WorkerPool(options.jobs)) as pool:
            _run_early(cells, [], held, Scheduler(pool, pool, progress))
    screening = Screening(cells)
    screening.drop(set(still_to_run(screening.jobs())))
    wanted = [*screening.jobs(), *jobs_in_order(cells)]
    to_run = set(still_to_run(wanted))
    return Forecast(cells, with_needs(wanted), to_run, options.jobs or default_jobs())
