"""Drops the candidates of a sweep that are over every platform's budget, before any training."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from soundstudy.engine.jobs import Job
from soundstudy.engine.plan import CellPlan
from soundstudy.engine.platform_jobs import timing_job
from soundstudy.engine.stages.measuring import read_timing
from soundstudy.engine.untrained import as_family, untrained_job
from soundstudy.errors import UnsupportedError


class Screening:
    def __init__(self, cells: Sequence[CellPlan]) -> None:
        self._candidates: dict[tuple[str, str], dict[CellPlan, Job | None]] = defaultdict(dict)
        for plan in cells:
            if plan.candidate.sweep and not plan.refusal:
                self._candidates[plan.cell.dataset, plan.cell.model][plan] = _profiling_job(plan)

    def jobs(self) -> list[Job]:
        return [job for cells in self._candidates.values() for job in cells.values() if job]

    def drop(self, unfinished: Collection[Job]) -> None:
        """A platform that could not be profiled might fit, so it keeps its candidates."""
        for cells in self._candidates.values():
            excesses = {
                plan: _excess(plan, job) if job and job not in unfinished else None
                for plan, job in cells.items()
            }
            if all(excesses.values()):
                for plan, excess in excesses.items():
                    plan.refusal = UnsupportedError(f"Dropped before training. {excess}")


def _profiling_job(plan: CellPlan) -> Job | None:
    model, device = as_family(plan.candidate.settings), plan.target.device
    precision = plan.cell.precision.removesuffix("-qat")
    bundle = untrained_job(model, len(plan.manifest.class_names), precision)
    return timing_job(plan.target, device, bundle, None) if device else None


def _excess(plan: CellPlan, job: Job) -> str | None:
    try:
        timing = read_timing(job.folder)
    except UnsupportedError as error:
        return str(error)
    model, budget = plan.candidate.settings, plan.target.platform.limits()
    load = timing.latency_ms / (1000 * model.hop_samples / model.frontend.sample_rate_hz)
    if budget.verdict(load, timing.ram_bytes, timing.flash_bytes, timing.source) != "over":
        return None
    return (
        f"Over budget: {load:.0%} CPU load ({timing.source}), {timing.ram_bytes:,} bytes of RAM "
        f"and {timing.flash_bytes:,} of flash."
    )
