"""Sentences on one row: its scores, its power, what it falls short of and what is not measured."""

from collections.abc import Sequence

from soundstudy.records.outcome import CLEAN
from soundstudy.results.ranking import (
    chance_of,
    is_clearly_below,
    lowest_score,
    score_of,
    scores_of,
)
from soundstudy.results.recommendation import budget_shares, promises
from soundstudy.results.report import columns
from soundstudy.results.report.columns import percent, range_text, significant, title_of, written
from soundstudy.results.report.tasks import task_of
from soundstudy.results.rows import SPLIT_BY_TIME, ScoredRow, places, warned_name
from soundstudy.text import listed

_PARTS = {"running": "running", "idle": "idling", "microphone": "the microphone"}
_TIMED = {
    "measured": "That was measured on the device.",
    "emulated": "That is emulated, and no board was timed.",
    "estimated": "That is estimated, and no device was timed.",
}


def ranked_score(row: ScoredRow) -> str:
    """Returns words such as "82.0% accuracy in street (simulated)"."""
    metric = row["ranked_by"]
    sound = columns.sound_text(row["ranked_in"], scores_of(row))
    return f"{percent(score_of(row))} {title_of(metric)} {sound}"


def needs(row: ScoredRow) -> str:
    wanted = []
    if row["needs_score"]:
        wanted.append(f"{100 * row['needs_score']:g}% {title_of(row['ranked_by'])}")
    if row["needs_battery_days"]:
        wanted.append(f"{row['needs_battery_days']:g} days on the battery")
    return listed(wanted)


def scores(row: ScoredRow, rivals: Sequence[ScoredRow]) -> str:
    """Gives the scores that rank, then those on other sound, and which model wins there."""
    ranked_in = row["ranked_in"]
    sentences = [f"It has {_scores_in(row, ranked_in)}."]
    for place in places(row):
        if place == ranked_in:
            continue
        text = f"It gets {_scores_in(row, place)}"
        winner = next((each for each in rivals if place in (each["best_in"] or ())), row)
        if winner is not row and place not in (row["tied_in"] or ()):
            theirs = percent(score_of(winner, place))
            text += f", where {warned_name(winner)} wins with {theirs}"
        sentences.append(f"{text}.")
    return " ".join(sentences)


def _scores_in(row: ScoredRow, place: str) -> str:
    """Only the scores that rank get their intervals."""
    metrics = dict.fromkeys([row["ranked_by"], *task_of(row).metrics([row])])
    there = scores_of(row, place)
    ranks = place == row["ranked_in"]
    values = []
    for key in metrics:
        if there.get(key) is None:
            continue
        value = columns.written_for(row, key, there[key])
        if ranks or len(metrics) > 1:
            value += f" {title_of(key)}"
        if ranks and (ends := columns.interval_text(there, key)):
            value += f" (95% interval {ends})"
        values.append(value)
    return f"{listed(values)} {columns.sound_text(place, there)}"


def power(row: ScoredRow) -> str:
    if row["power_mw"] is None:
        return "" if row["on_this_computer"] else "It is not known for this device."
    text = f"It draws {range_text(row, 'power_mw')} while it listens"
    if row["battery_mwh"]:
        text += f", and lasts {range_text(row, 'battery_days')} on {columns.batteries_text([row])}"
    shares = [
        f"{_PARTS.get(name, 'the rest')} {part['mw'] / row['power_mw']:.0%}"
        for name, part in (row["power_parts"] or {}).items()
    ]
    return f"{text}. Its parts are {listed(shares)}." if shares else f"{text}."


def power_beside(row: ScoredRow, other: ScoredRow) -> str:
    """Returns words such as "on about 1/300 of the power". Ranges that overlap give no ratio."""
    ours, theirs = row["power_mw"], other["power_mw"]
    if ours is None:
        return "and its power is not known"
    if theirs is None:
        return "and only its own power is known"
    is_lower = is_clearly_below(row, other, "power_mw")
    if not is_lower and not is_clearly_below(other, row, "power_mw"):
        return "on power that the estimates cannot tell apart"
    ratio = float(f"{max(ours, theirs) / min(ours, theirs):.2g}")
    if ratio < 2:
        return "on less power" if is_lower else "on more power"
    if is_lower:
        return f"on about 1/{round(ratio):,} of the power"
    return f"on about {round(ratio):,} times the power"


def live_sound(row: ScoredRow) -> str:
    if _has_no_speed(row):
        return "Whether it keeps up is not known: a time under QEMU says nothing of real hardware."
    keeps_up = "keeps up" if row["latency_source"] == "measured" else "should keep up"
    verdicts = {True: keeps_up, False: "cannot keep up", None: "may not keep up"}
    return (
        f"It {verdicts[row['keeps_up']]}. It needs {range_text(row, 'latency_ms')} for each "
        f"{columns.milliseconds(row['hop_ms'])} of new sound, or {range_text(row, 'cpu_load')} of "
        f"the processor's time. {_TIMED[row['latency_source']]}"
    )


def _has_no_speed(row: ScoredRow) -> bool:
    return row["keeps_up"] is None and row["cpu_load_high"] is None


def caveats(row: ScoredRow, has_costs: bool) -> str:
    """Says what in an answer was not measured on the device, or on real sound."""
    sentences = []
    ranked = scores_of(row)
    if has_costs and (unmeasured := _unmeasured(row)):
        sentences.append(f"{listed(unmeasured).capitalize()}.")
    if row["ranked_in"] != CLEAN and ranked["source"] in ("simulated", "synthetic"):
        sentences.append(f"The sound that ranks is {ranked['source']}, so test it at your site.")
    if ranked.get("composed"):
        sentences.append(
            "Events that came as bare clips were pasted into other sound, and may be easier or "
            "harder to find in their own recordings."
        )
    if lowest_score(row) is None:
        sentences.append("Its score has no interval, since that takes several recordings.")
    if SPLIT_BY_TIME in row["marks"]:
        sentences.append("It was tested on other parts of the recording that it learnt from.")
    if row["synthetic"]:
        sentences.append("The dataset is synthetic, and says nothing of real recordings.")
    return " ".join(sentences)


def _unmeasured(row: ScoredRow) -> list[str]:
    clauses = []
    if row["latency_source"] != "measured":
        clauses.append(f"its time is {row['latency_source']}")
    if row["power_assumed"]:
        clauses.append("its power is estimated from another chip's currents")
    elif row["power_mw"] is not None:
        clauses.append("its power is estimated")
    if row["scored_on"]:
        clauses.append(f"its scores are from {row['scored_on']}")
    return clauses


def shortfalls(row: ScoredRow) -> str:
    """Returns a clause on each promise that a row breaks or is not shown to keep."""
    clauses = {
        "chance": _no_better_than_chance,
        "budget": _not_within_budget,
        "rate": _rate_not_kept,
        "score": _score_not_reached,
        "battery": _battery_not_reached,
    }
    unkept = {promise: kept for promise, kept in promises(row).items() if not kept}
    return "; ".join(clauses[promise](row, kept is None) for promise, kept in unkept.items())


def _score_with_interval(row: ScoredRow) -> str:
    metric = row["ranked_by"]
    ends = columns.interval_text(scores_of(row), metric)
    interval = f"95% interval {ends}" if ends else "with no interval"
    return f"its {percent(score_of(row))} {title_of(metric)} ({interval})"


def _no_better_than_chance(row: ScoredRow, not_shown: bool) -> str:
    verb = "is not shown to be better than" if not_shown else "is no better than"
    return f"{_score_with_interval(row)} {verb} the {percent(chance_of(row))} of guessing"


def _score_not_reached(row: ScoredRow, not_shown: bool) -> str:
    verb = "is not shown to reach" if not_shown else "does not reach"
    return f"{_score_with_interval(row)} {verb} {100 * (row['needs_score'] or 0):g}%"


def _battery_not_reached(row: ScoredRow, not_shown: bool) -> str:
    if row["battery_days"] is None:
        return "its battery life is not known"
    verb = "may fall short of" if not_shown else "falls short of"
    life = range_text(row, "battery_days")
    return f"its battery life of {life} {verb} {row['needs_battery_days']:g}"


def _rate_not_kept(row: ScoredRow, not_shown: bool) -> str:
    ranked, limit = scores_of(row), row["false_alarm_limit"]
    if not not_shown:
        rate = significant(ranked["worst_false_alarms_per_hour"])
        return f"it raises {rate} false alarms an hour, where the study allows {limit:g}"
    text = f"it is not shown to keep to the rate of false alarms ({limit:g} an hour)"
    needed = ranked.get("hours_needed") or row["hours_needed"]
    hours = min((each["hours"] for each in ranked["events"]), default=0)
    if needed and hours < needed:
        text += f": that takes {significant(needed)} hours of sound, and the test has "
        text += significant(hours)
    return text


def _not_within_budget(row: ScoredRow, not_shown: bool) -> str:
    if _has_no_speed(row) and not_shown:
        return "its time under QEMU does not show that it keeps up"
    clauses = []
    for key in (key for key, share in budget_shares(row).items() if share > 1):
        used = range_text(row, key) if key == "cpu_load" else written(key, row[key])
        allowed = written(key, row[f"budget_{key}"])
        clauses.append(f"its {title_of(key)} is {used}, and the budget allows {allowed}")
    return "; ".join(clauses) or "only the device itself can show that it is within budget"
