"""Chooses one model and device for a dataset, or none where nothing is good enough."""

import math
from collections.abc import Sequence
from typing import Literal

from soundstudy.results.ranking import (
    chance_of,
    ends_of,
    highest,
    is_entrant,
    lowest_in,
    lowest_score,
    score_of,
    scores_of,
)
from soundstudy.results.rows import Row, ScoredRow, grouped, scored

Promise = Literal["chance", "budget", "rate", "score", "battery"]


def promises(row: ScoredRow) -> dict[Promise, bool | None]:
    """Returns each requirement on a row, as kept (True), broken (False) or not shown (None)."""
    score, low = score_of(row), lowest_score(row)
    kept: dict[Promise, bool | None] = {
        "chance": _beats_chance(score, low, chance_of(row)),
        "budget": row["within_budget"],
    }
    if row["false_alarm_limit"]:
        kept["rate"] = scores_of(row)["keeps_rate"]
    if wanted := row["needs_score"]:
        high = scores_of(row).get(f"{row['ranked_by']}_ci_high")
        kept["score"] = _reaches(low, high, wanted)
    if wanted := row["needs_battery_days"]:
        kept["battery"] = _reaches(*ends_of(row, "battery_days"), wanted)
    return kept


def _beats_chance(score: float, low: float | None, chance: float) -> bool | None:
    """A score without an interval can be recommended; the answer says that it has none."""
    if score <= chance:
        return False
    return True if low is None or low > chance else None


def _reaches(low: float | None, high: float | None, wanted: float) -> bool | None:
    if low is None or high is None:
        return None
    if low >= wanted:
        return True
    return False if high < wanted else None


def has_needs(row: Row) -> bool:
    return bool(row["needs_score"] or row["needs_battery_days"])


def on_devices(rows: Sequence[Row]) -> list[ScoredRow]:
    """Returns a dataset's rows to choose among. This computer's count only if it is alone."""
    platforms = grouped(rows, "platform")
    is_alone = all(any(row["on_this_computer"] for row in same) for same in platforms)
    entrants = filter(is_entrant, scored(rows))
    return [row for row in entrants if is_alone or not row["on_this_computer"]]


def qualified(rows: Sequence[ScoredRow]) -> list[ScoredRow]:
    """Returns the rows that keep every promise.

    Few studies have the hours of sound that would show a rate of false alarms to be kept. Where
    no row shows it, those that do not break it qualify, and the answer says that it is not shown.
    """
    keeping = [row for row in rows if all(promises(row).values())]
    return keeping or [row for row in rows if _unkept(row) == {"rate": None}]


def _unkept(row: ScoredRow) -> dict[Promise, bool | None]:
    return {promise: kept for promise, kept in promises(row).items() if not kept}


def preferred(rows: Sequence[ScoredRow]) -> ScoredRow | None:
    """Returns the row with the least power, of the qualified rows that score well enough.

    Where the ranges of power overlap, the higher score wins, and of equal scores the lower
    estimate. A chip with assumed currents overlaps with most others, so it comes last among them.
    """
    good = [row for row in rows if has_needs(row) or row["tied_with_top"]] or highest(rows)
    low_power = lowest_in(good, "power_mw") or good
    known = [row for row in low_power if not row["power_assumed"]] or low_power
    return min(
        highest(known), key=lambda row: (row["power_mw"] or 0, not row["best"]), default=None
    )


def runner_up(pick: ScoredRow, rows: Sequence[ScoredRow]) -> ScoredRow | None:
    """Returns the choice on another device or, where none qualifies, the next on this one."""
    elsewhere = [row for row in rows if row["platform"] != pick["platform"]]
    return preferred(elsewhere or [row for row in rows if row is not pick])


def nearest(rows: Sequence[ScoredRow]) -> ScoredRow | None:
    """Returns the row that misses what is asked by the smallest factor."""
    return min(
        rows,
        key=lambda row: (not promises(row)["chance"], _shortfall(row), -score_of(row)),
        default=None,
    )


def budget_shares(row: ScoredRow) -> dict[str, float]:
    """Returns the share of each of the budget's limits that the row may take."""
    used = {
        "cpu_load": ends_of(row, "cpu_load")[1],
        "ram_bytes": row["ram_bytes"] or 0,
        "flash_bytes": row["flash_bytes"],
    }
    return {key: used[key] / limit for key in used if (limit := row[f"budget_{key}"])}


def _shortfall(row: ScoredRow) -> float:
    """Multiplies the factors by which a row misses each of its limits and needs."""
    factors = list(budget_shares(row).values())
    if limit := row["false_alarm_limit"]:
        factors.append((scores_of(row)["worst_false_alarms_per_hour"] or 0) / limit)
    if needed := row["needs_score"]:
        score = lowest_score(row) or score_of(row)
        factors.append(needed / score if score else math.inf)
    if needed := row["needs_battery_days"]:
        days, _ = ends_of(row, "battery_days")
        factors.append(needed / days if days else math.inf)
    return math.prod(max(factor, 1) for factor in factors)
