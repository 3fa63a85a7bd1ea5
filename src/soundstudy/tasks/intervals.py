"""95% intervals for a score, and for the difference of two scores on the same test sound.

Clips of one recording or one site are not independent evidence, so the unit here is what the folds
keep together. A jackknife leaves each unit out in turn, and Student's t allows for few units. A
score's interval is Wilson's, for the number of independent clips that would give the jackknife's
variance (Korn and Graubard, 1998), so it stays wide and below 100% when nearly all is right.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from soundstudy.records.manifest import Clip, units_of

Floats = NDArray[np.float64]

# Beyond this many, units are left out in groups. The variance is the same, and a row is smaller.
MOST_PARTS = 400


class Evidence(TypedDict):
    """A jackknife's result. A row stores it, so that two rows can be compared unit by unit."""

    changes: list[float]  # when each part is left out; their squares sum to the score's variance
    pooled: float  # the score of all test sound taken together, and not fold by fold
    units: float  # the effective number, which is lower if some weigh more than others
    items: float  # the effective number of clips or events


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval. What cannot be known is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    evidence: Evidence | None = None


def jackknife(
    score: Callable[[Floats], Floats], tallies: Floats, units: NDArray[np.intp], weights: Floats
) -> Evidence | None:
    """Leaves out each part in turn. Returns None for a single unit, which shows no variance.

    `tallies` holds the counts of each part, and `score` takes sums of those. `units` and `weights`
    give each item's unit, and how much of the score it stands for.
    """
    total = tallies.sum(0)
    without = score(total - tallies)
    unit_weights = np.bincount(units, weights)
    if np.count_nonzero(unit_weights) < 2 or not np.isfinite(without).all():
        return None
    part_count = len(tallies)
    changes = (without - without.mean()) * math.sqrt((part_count - 1) / part_count)
    return Evidence(
        changes=changes.round(8).tolist(),
        pooled=float(score(total)),
        units=_effective_count(unit_weights),
        items=_effective_count(weights),
    )


def _effective_count(weights: NDArray[Any]) -> float:
    """Returns Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights))


def unit_numbers(clips: Sequence[Clip]) -> NDArray[np.intp]:
    """Returns the number of the unit that each clip belongs to."""
    units = np.zeros(len(clips), np.intp)
    for number, members in enumerate(units_of(clips)):
        units[members] = number
    return units


def jackknife_parts(units: NDArray[np.intp]) -> NDArray[np.intp]:
    """Returns the part that each unit is left out with."""
    return units % MOST_PARTS


def share_of(counts: Sequence[tuple[Clip, int, int]]) -> Estimate:
    """Returns a share from each clip's hits and tries.

    A clip that comes again, as it does for each seed, is no new evidence.
    """
    if not counts:
        return Estimate()
    by_clip: dict[Clip, list[int]] = {}
    for clip, hit_count, try_count in counts:
        sums = by_clip.setdefault(clip, [0, 0])
        sums[0] += hit_count
        sums[1] += try_count
    hits, tries = np.array(list(by_clip.values()), float).T
    units = unit_numbers(list(by_clip))
    parts = jackknife_parts(units)
    tallies = np.stack([np.bincount(parts, hits), np.bincount(parts, tries)], -1, dtype=float)
    evidence = jackknife(_share_of_hits, tallies, units, tries)
    return estimate(float(hits.sum() / tries.sum()), evidence)


def _share_of_hits(tallies: Floats) -> Floats:
    return tallies[..., 0] / np.maximum(tallies[..., 1], 1)


def estimate(score: float, evidence: Evidence | None) -> Estimate:
    if not evidence:
        return Estimate(score)
    low, high = score_interval(score, evidence)
    return Estimate(score, low, high, evidence)


def rate_of(count: float, hours: float) -> Estimate:
    if not hours:
        return Estimate()
    low, high = rate_interval(count, hours)
    return Estimate(count / hours, low, high)


def rate_interval(count: float, hours: float) -> tuple[float, float]:
    """Returns the exact Poisson interval of a rate (Garwood, 1936)."""
    from scipy.special import gammaincinv

    low = float(gammaincinv(count, 0.025)) if count else 0.0
    return low / hours, float(gammaincinv(count + 1, 0.975)) / hours


def score_interval(score: float, evidence: Evidence) -> tuple[float, float]:
    """Returns an interval around both the mean over folds and the pooled score.

    They differ for macro F1, which comes out a little low in a fold with few clips of each class.
    """
    pooled, items = evidence["pooled"], evidence["items"]
    spread = pooled * (1 - pooled)
    per_item = float(np.square(evidence["changes"]).sum()) / spread if spread > 1e-12 else 0
    # A few mistakes cannot show how they cluster, so until there are more, a unit counts as one.
    doubt = 1 / (1 + min(pooled, 1 - pooled) * items) ** 2
    count = 1 / max((1 - doubt) * per_item + doubt / evidence["units"], 0.5 / items)
    quantile = _quantile(evidence["units"])
    return (
        _lower_end(min(score, pooled), count, quantile),
        1 - _lower_end(1 - max(score, pooled), count, quantile),
    )


def _lower_end(share: float, count: float, quantile: float) -> float:
    """Returns Wilson's lower bound or, after a few hits, Poisson's (Brown et al., 2001)."""
    from scipy.special import gammaincinv

    margin = quantile**2 / count
    reach = math.sqrt(max(margin * (share * (1 - share) + margin / 4), 0))
    end = (share + margin / 2 - reach) / (1 + margin)
    if 0 < share * count < 4:
        end = min(end, gammaincinv(share * count, 0.05) / count)
    return round(max(float(end), 0.0), 12)


def difference_interval(difference: float, one: Evidence, other: Evidence) -> tuple[float, float]:
    """Returns the interval of one score less another, paired unit by unit.

    The variance is that of the pooled scores, so the interval spans their difference too.
    """
    low, high = sorted((difference, one["pooled"] - other["pooled"]))
    apart = math.dist(one["changes"], other["changes"])
    # As if one more clip had been answered differently, or equal answers would prove equal models.
    variance = apart**2 + 1 / one["items"] ** 2
    half = _quantile(one["units"]) * math.sqrt(variance)
    return max(low - half, -1.0), min(high + half, 1.0)


@cache
def _quantile(units: float) -> float:
    """Returns the 97.5% quantile of Student's t for this many units."""
    from scipy.special import stdtrit

    return float(stdtrit(max(units - 1, 1), 0.975))


def evidence_from_resamples(resamples: Sequence[float], units: int, items: int) -> Evidence:
    """Converts the bootstrap draws that rows of release 0.2 keep in place of evidence."""
    draws = np.array(resamples)
    changes = (draws - draws.mean()) / math.sqrt(len(draws))
    return Evidence(changes=changes.tolist(), pooled=draws.mean(), units=units, items=items)
