"""Puts rows in order. Comparisons, answers, tables and plots all rank by these rules."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from soundstudy.results.rows import AnyRow, ScoredRow, places

Scores = Mapping[str, Any]  # a row's own, or those of one of its environments

# The keys of the ends of each figure that has a range.
RANGES = {
    "latency_ms": ("latency_low_ms", "latency_high_ms"),
    "cpu_load": ("cpu_load_low", "cpu_load_high"),
    "power_mw": ("power_low_mw", "power_high_mw"),
    "battery_days": ("battery_days_low", "battery_days_high"),
}


def scores_of(row: Scores, place: str | None = None) -> Scores:
    """Returns a row's scores on some sound: by default, the sound that ranks."""
    return places(row)[place or row["ranked_in"]]


def score_of(row: Scores, place: str | None = None) -> float:
    """Returns the figure that ranks. It is rounded, so that equal counts give equal scores."""
    return round(scores_of(row, place)[row["ranked_by"]] or 0, 9)


def lowest_score(row: Scores) -> float | None:
    """Returns the lower end of the interval of the figure that ranks, if it has one."""
    return scores_of(row).get(f"{row['ranked_by']}_ci_low")


def chance_of(row: Scores, place: str | None = None) -> float:
    """Returns the score of guessing. Rows of earlier releases have it for accuracy only."""
    chance = scores_of(row, place).get("chance")
    if chance is None and row["ranked_by"] == "accuracy":
        chance = row["majority_baseline"]
    return round(chance or 0, 9)


def ends_of(row: Scores, key: str) -> tuple[float, float]:
    """Returns a figure's range. Without one, both ends are the figure."""
    low, high = (row.get(end) for end in RANGES[key])
    return (row[key], row[key]) if low is None or high is None else (low, high)


def is_clearly_below(one: Scores, other: Scores, key: str) -> bool:
    """Tells whether one row's whole range lies below the other's. An unknown figure does not."""
    if one[key] is None or other[key] is None:
        return False
    return ends_of(one, key)[1] < ends_of(other, key)[0]


def lowest_in(rows: Iterable[AnyRow], key: str) -> list[AnyRow]:
    """Returns the rows that have the figure, and that no other is clearly below."""
    known = [row for row in rows if row[key] is not None]
    if not known:
        return []
    surest = min(known, key=lambda row: ends_of(row, key)[1])
    return [row for row in known if not is_clearly_below(surest, row, key)]


def highest(rows: Sequence[AnyRow], place: str | None = None) -> list[AnyRow]:
    """Returns the rows that share the highest score."""
    top = max((score_of(row, place) for row in rows), default=0)
    return [row for row in rows if score_of(row, place) == top]


def is_entrant(row: Scores) -> bool:
    """Tells whether a row may be ranked, which a leaking one may not.

    A sweep enters only its winner, or the test folds would be choosing among its settings.
    """
    return not row["leaking"] and (not row["sweep"] or bool(row["sweep_winner"]))


def is_contender(row: Scores) -> bool:
    """Tells whether a row may be its platform's best: it is ranked, and within budget."""
    return is_entrant(row) and bool(row["within_budget"])


def best_of(rows: Iterable[ScoredRow], place: str | None = None) -> ScoredRow | None:
    """Returns the contender with the highest score. Of equals, a clearly faster or smaller wins.

    A row cannot win if it is no better than guessing, or raises too many false alarms.
    """
    contenders = [
        row
        for row in filter(is_contender, rows)
        if score_of(row, place) > chance_of(row, place)
        and scores_of(row, place).get("keeps_rate") is not False
    ]
    fastest = lowest_in(highest(contenders, place), "latency_ms")
    return min(fastest, key=lambda row: row["macs"] or 0, default=None)


def best_first(rows: Iterable[AnyRow]) -> list[AnyRow]:
    """Sorts from the recommended row down by score, then by power. Empty rows come last."""

    def rank(row: AnyRow) -> tuple[object, ...]:
        if row["latency_ms"] is None:
            return (True,)
        power_mw = row["power_mw"] or float("inf")
        return False, not row["recommended"], -score_of(row), power_mw, not row["best"]

    return sorted(rows, key=rank)


def pareto_front(rows: Sequence[AnyRow], cost: str) -> list[AnyRow]:
    """Returns the rows that no clearly cheaper row matches, from the cheapest."""
    front: list[AnyRow] = []
    for row in sorted(rows, key=lambda row: (row[cost], -score_of(row))):
        cheaper = (each for each in front if is_clearly_below(each, row, cost))
        is_matched = any(score_of(each) >= score_of(row) for each in cheaper)
        is_beaten = any(score_of(each) > score_of(row) for each in front)
        if not is_matched and not is_beaten:
            front.append(row)
    return front
