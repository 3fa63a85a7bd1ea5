"""What a model costs on a platform, in time, memory and power, and whether that is in budget."""

import math
from typing import Any, TypedDict

import numpy as np

from soundstudy.inference.gate import asleep_share
from soundstudy.records.bundle import Bundle
from soundstudy.records.manifest import Clip, Stream
from soundstudy.records.measurement import Budget, Device, Range, Source, Timing, Verdict
from soundstudy.records.outcome import CLEAN_CLIPS, Outcome, TestSet
from soundstudy.records.power import Supply

_CLOCK_STEP_HZ = 1_000_000
_IS_WITHIN: dict[Verdict, bool] = {"within": True, "over": False}


class PowerPart(TypedDict):
    """One part's share of `power_mw`, and the source of its current."""

    mw: float
    source: str


class Costs(TypedDict):
    """The keys of a row that say what it costs. Rows of earlier releases lack the ranges."""

    latency_ms: float
    latency_low_ms: float | None  # None for a time under QEMU, which says nothing of speed
    latency_high_ms: float | None
    latency_p95_ms: float
    frontend_ms: float
    model_ms: float
    backbone_ms: float | None
    head_ms: float | None
    latency_source: Source
    scored_on: str | None  # "this computer", for a row whose device was not at hand
    estimated_ms: float | None  # of a measured row: what it would have been estimated at
    estimate_error: float | None  # that estimate over `latency_ms`, less 1
    cpu_load: float
    cpu_load_low: float | None
    cpu_load_high: float | None
    keeps_up: bool | None  # None where the range of the load does not tell
    threads: float | None
    timed_at: str
    ram_bytes: int | None
    ram_kind: str
    flash_bytes: int
    within_budget: bool | None  # None where the verdict is `marginal` or `unknown`
    budget_verdict: Verdict
    power_mw: float | None  # for listening all day; None where no currents are known
    power_low_mw: float | None
    power_high_mw: float | None
    power_parts: dict[str, PowerPart] | None  # running, idle, microphone and, if any, other
    power_assumed: bool | None  # its currents are other chips', as none of its own were found
    quiet_share: float | None  # of the negatives, through which the level gate sleeps
    battery_mwh: float | None
    battery_days: float | None
    battery_days_low: float | None
    battery_days_high: float | None
    lowest_clock_hz: int | None  # the lowest within the budget, if it is below the platform's
    lowest_clock_power_mw: float | None
    lowest_clock_battery_days: float | None
    energy_mj: float | None
    energy_source: str | None
    conditions: dict[str, str]


def row_costs(outcome: Outcome, bundle: Bundle) -> dict[str, Any]:
    """Returns the `Costs` of an outcome that has a timing, and its runner's own metrics."""
    assert outcome.timing is not None
    timing = outcome.timing
    quiet = quiet_share(outcome, bundle) if "quiet_ms" in timing.metrics else None
    return cost_figures(timing, outcome.budget, bundle.hop_ms, outcome.supply, quiet)


def device_facts(device: Device | None) -> dict[str, Any]:
    """Returns what a runner has said of its device, which a row has even if it did not run."""
    if device is None:
        return {"device": None, "on_this_computer": False, "on_a_chip": False}
    return {
        "device": device.description,
        "on_this_computer": device.kind == "this computer",
        "on_a_chip": device.kind == "chip",
        **device.size,
    }


def quiet_share(outcome: Outcome, bundle: Bundle) -> float | None:
    """Returns the share of the test negatives, as recorded, through which the firmware sleeps."""
    streams = [
        levels_dbfs
        for fold in outcome.folds
        if fold.seed == outcome.folds[0].seed
        for name in (CLEAN_CLIPS, TestSet("negatives"))
        if name in fold.scored
        for clip, _, levels_dbfs in fold.scored[name].by_clip()
        if _is_negative(clip)
    ]
    if not streams:
        return None
    counts = np.array([len(stream) for stream in streams])
    return asleep_share(bundle, np.concatenate(streams), counts)


def _is_negative(clip: Clip) -> bool:
    return not (clip.label or (isinstance(clip, Stream) and (clip.events or clip.unknown)))


def cost_figures(
    timing: Timing,
    budget: Budget,
    hop_ms: float,
    supply: Supply | None = None,
    quiet: float | None = None,
) -> dict[str, Any]:
    """Times are medians per window. Stages are added window by window, before the median."""
    stages = {name: np.array(samples) for name, samples in timing.samples_ms.items()}
    total = np.sum(list(stages.values()), axis=0)
    model = np.sum([samples for name, samples in stages.items() if name != "frontend"], axis=0)
    latency_ms, load = timing.range_ms, timing.load(hop_ms)
    verdict = budget.judge(load, timing.ram_bytes, timing.flash_bytes)
    figures = {
        **dict.fromkeys(Costs.__annotations__),
        **{key: value for key, value in timing.metrics.items() if np.isfinite(value)},
        **{f"{name}_ms": float(np.median(samples)) for name, samples in stages.items()},
        "model_ms": float(np.median(model)),
        "latency_ms": timing.latency_ms,
        "latency_low_ms": latency_ms and latency_ms.low,
        "latency_high_ms": latency_ms and latency_ms.high,
        "latency_p95_ms": float(np.quantile(total, 0.95)),
        "latency_source": timing.source,
        "scored_on": "this computer" if timing.source == "estimated" else None,
        "cpu_load": timing.latency_ms / hop_ms,
        "cpu_load_low": load and load.low,
        "cpu_load_high": load and load.high,
        "keeps_up": load and load.is_at_most(1),
        "ram_bytes": timing.ram_bytes,
        "ram_kind": timing.ram_kind,
        "flash_bytes": timing.flash_bytes,
        "within_budget": _IS_WITHIN.get(verdict),
        "budget_verdict": verdict,
        "timed_at": timing.taken_at,
        "conditions": dict(timing.conditions),
    }
    if supply and load:
        awake = _awake(load, timing.metrics["quiet_ms"] / hop_ms, quiet) if quiet else load
        figures |= _power(supply, awake, hop_ms) | {"quiet_share": quiet}
        figures |= _at_lowest_clock(supply, awake, budget)
    return figures


def _awake(load: Range, quiet_load: float, quiet: float) -> Range:
    """Returns the load of firmware that sleeps through the share `quiet` of its windows.

    The high end stays that of a site which is never quiet, as the negatives are only a sample.
    """
    kept = 1 - quiet + quiet * min(quiet_load / load.typical, 1)
    return load.times(kept)._replace(high=load.high)


def _power(supply: Supply, load: Range, hop_ms: float) -> dict[str, Any]:
    power_mw, days = supply.power_mw(load), supply.battery_days(load)
    period_s = max(load.typical, 1) * hop_ms / 1000
    return {
        "power_mw": power_mw.typical,
        "power_low_mw": power_mw.low,
        "power_high_mw": power_mw.high,
        "power_parts": {
            name: PowerPart(mw=part.mw.typical, source=part.source)
            for name, part in supply.parts(load).items()
        },
        "power_assumed": supply.is_assumed,
        "battery_mwh": supply.battery_mwh,
        "battery_days": days.typical,
        "battery_days_low": days.low,
        "battery_days_high": days.high,
        "energy_mj": power_mw.typical * period_s,
        "energy_source": "estimated",
    }


def _at_lowest_clock(supply: Supply, load: Range, budget: Budget) -> dict[str, Any]:
    """Finds the lowest clock whose load is within budget, and the power at that clock.

    It assumes the same cycles, though a slower clock waits less for the flash.
    """
    if supply.clock_hz is None or supply.lowest_clock_hz is None:
        return {}
    needed_hz = supply.clock_hz * load.high / min(budget.cpu_load, 1)
    steps = math.ceil(needed_hz / _CLOCK_STEP_HZ)
    clock_hz = max(steps * _CLOCK_STEP_HZ, supply.lowest_clock_hz)
    if clock_hz >= supply.clock_hz:
        return {}
    slowed = supply.at_clock(clock_hz)
    slowed_load = load.times(supply.clock_hz / clock_hz)
    return {
        "lowest_clock_hz": clock_hz,
        "lowest_clock_power_mw": slowed.power_mw(slowed_load).typical,
        "lowest_clock_battery_days": slowed.battery_days(slowed_load).typical,
    }
