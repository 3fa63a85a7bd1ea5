"""What a study would do, without doing it."""

from dataclasses import dataclass

from soundstudy.engine.devices import reach
from soundstudy.engine.jobs import Job, still_to_run, with_needs
from soundstudy.engine.plan import CellPlan, targets_in_order
from soundstudy.engine.preparation import load_inputs, plan_cells
from soundstudy.engine.progress import Progress
from soundstudy.engine.run import RunOptions
from soundstudy.engine.screening import Screening
from soundstudy.engine.workers import default_jobs
from soundstudy.spec.study import Study


@dataclass(frozen=True)
class Forecast:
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
    manifests = load_inputs(study, progress, download=False)
    with reach(study.platforms, dry_run=True) as targets:
        cells = plan_cells(study, manifests, targets, options.remeasure)
    screening = Screening(cells)
    screening.drop(set(still_to_run(screening.jobs())))
    wanted = [*screening.jobs(), *targets_in_order(cells)]
    to_run = set(still_to_run(wanted))
    return Forecast(cells, with_needs(wanted), to_run, options.jobs or default_jobs())
