"""Builds models untrained, to find those that are faulty or over budget before any training."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from soundstudy.engine.execution.jobs import Job
from soundstudy.engine.planning.cells import CellPlan
from soundstudy.engine.planning.model_jobs import as_family, untrained_job
from soundstudy.engine.stages.measuring import read_timing
from soundstudy.errors import Cause, UnsupportedError, cause_of


class Screening:
    """Drops the candidates of a sweep that are over every platform's budget, before training."""

    def __init__(self, cells: Sequence[CellPlan]) -> None:
        self._candidates: dict[tuple[str, str], dict[CellPlan, Job | None]] = defaultdict(dict)
        for plan in cells:
            if plan.candidate.sweep and not plan.refusal:
                self._candidates[plan.manifest.name, plan.cell.model][plan] = _profiling_job(plan)

    def jobs(self) -> list[Job]:
        return [job for cells in self._candidates.values() for job in cells.values() if job]

    def drop(self, unfinished: Collection[Job]) -> None:
        """Refuses those cells. A candidate stays if any of its platforms could not be profiled."""
        for cells in self._candidates.values():
            excesses = {
                plan: _excess(plan, job) if job and job not in unfinished else None
                for plan, job in cells.items()
            }
            if not all(excesses.values()):
                continue
            for plan, excess in excesses.items():
                if excess:
                    dropped = replace(excess, what=f"Dropped before training. {excess.what}")
                    plan.refusal = UnsupportedError(dropped)


def _profiling_job(plan: CellPlan) -> Job | None:
    if not plan.opened.device:
        return None
    model = as_family(plan.candidate.settings)
    precision = plan.cell.precision.removesuffix("-qat")
    bundle = untrained_job(model, len(plan.manifest.class_names), precision)
    return plan.opened.timing_job(bundle, None)


def _excess(plan: CellPlan, job: Job) -> Cause | None:
    """Says how the profiled model exceeds its platform's budget, if it does."""
    try:
        timing = read_timing(job.folder)
    except UnsupportedError as error:
        return cause_of(error)
    model = plan.candidate.settings
    budget = plan.opened.platform.limits()
    hop_ms = 1000 * model.hop_samples / model.frontend.sample_rate_hz
    if budget.judge(timing.load(hop_ms), timing.ram_bytes, timing.flash_bytes) != "over":
        return None
    percent = round(100 * timing.latency_ms / hop_ms)
    if timing.ram_bytes is None:
        return Cause(f"Over budget: {{}}% CPU load ({timing.source}).", amounts=(percent,))
    return Cause(
        f"Over budget: {{}}% CPU load ({timing.source}), {{}} bytes of RAM and {{}} of flash.",
        amounts=(percent, timing.ram_bytes, timing.flash_bytes),
    )


def trial_builds(cells: Sequence[CellPlan]) -> list[Job]:
    """Returns the jobs that build users' own networks untrained, to find their faults early."""
    wanted = [(as_family(plan.candidate.settings), plan.manifest) for plan in cells]
    return [
        untrained_job(model, len(manifest.class_names), model.precisions()[0])
        for model, manifest in wanted
        if model.runs_user_code
    ]
