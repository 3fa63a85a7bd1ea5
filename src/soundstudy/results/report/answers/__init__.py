"""The answer to a study's question, in plain words: which model on which device, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from soundstudy.results.comparison import comparable
from soundstudy.results.ranking import highest, is_clearly_below, is_entrant, lowest_in, score_of
from soundstudy.results.recommendation import (
    Promise,
    has_needs,
    nearest,
    on_devices,
    promises,
    qualified,
    runner_up,
)
from soundstudy.results.report import columns
from soundstudy.results.report.answers import facts
from soundstudy.results.report.selection import Report
from soundstudy.results.report.tasks import task_of
from soundstudy.results.rows import (
    CELL_KEYS,
    Row,
    ScoredRow,
    candidate_name,
    grouped,
    scored,
    warned_name,
)
from soundstudy.text import first_few, listed, one_line

HEADING = "The answer"
SomeRow = TypeVar("SomeRow", bound=Row)


@dataclass(frozen=True)
class Answer:
    """The model and device that are recommended for a dataset, or why there are none."""

    dataset: str
    pick: str | None  # such as "compact-m int8 on stm32l476"
    reason: str
    facts: dict[str, str] = field(default_factory=dict)  # sentences, by their topic
    findings: dict[str, str] = field(default_factory=dict)  # more, for those who ask for details

    @property
    def verdict(self) -> str:
        return f"choose {self.pick}." if self.pick else "nothing is recommended."

    @property
    def headline(self) -> str:
        return one_line(f"{self.dataset}: {self.verdict} {self.reason}")

    def details(self, with_findings: bool = True) -> list[str]:
        topics = self.facts | self.findings if with_findings else self.facts
        return [one_line(f"{topic}: {text}") for topic, text in topics.items()]


def answers(report: Report) -> list[Answer]:
    """Returns an answer for each dataset. It names no row that a filter hides."""
    shown = set(map(_cell, report.lines))
    honest = [row for row in report.all_lines if not row["leaking"]]
    return [
        _Question(comparable(rows), shown, report.compares_devices).answer()
        for rows in grouped(honest, "dataset")
        if not shown.isdisjoint(map(_cell, rows))
    ]


def _cell(row: Row) -> tuple[str, ...]:
    return tuple(row[key] for key in CELL_KEYS)


def _name(row: Row) -> str:
    return f"{warned_name(row)} on {row['platform']}"


def _score(row: ScoredRow) -> str:
    return columns.percent(score_of(row))


class _Question:
    """Words the answer for one dataset's rows."""

    def __init__(self, rows: list[Row], shown: set[tuple[str, ...]], has_costs: bool) -> None:
        self._rows = rows
        self._shown = shown
        self._has_costs = has_costs
        self._entrants = on_devices(rows)
        self._qualified = qualified(self._entrants)

    def answer(self) -> Answer:
        dataset = columns.dataset_text(self._rows[0])
        pick = next((row for row in self._qualified if row["recommended"]), None)
        if pick and self._visible([pick]):
            second = runner_up(pick, self._visible(self._qualified))
            rivals = {
                "Runner-up": self._runner_up(pick, second),
                "Other devices": self._other_devices(pick, second),
                "Higher score": self._higher_score(pick, second),
            }
            return self._about(pick, Answer(dataset, _name(pick), self._why(pick)), rivals)
        if pick:
            return Answer(dataset, None, "The filter hides the row that the study recommends.")
        reason = self._why_none()
        row = nearest(self._visible(self._entrants) or self._visible(self._all_entrants()))
        if row is None:
            return Answer(dataset, None, reason)
        reason += f" The nearest is {_name(row)}, but {self._obstacle(row)}."
        return self._about(row, Answer(dataset, None, reason), {})

    def _visible(self, rows: Sequence[SomeRow]) -> list[SomeRow]:
        return [row for row in rows if _cell(row) in self._shown]

    def _all_entrants(self) -> list[ScoredRow]:
        return list(filter(is_entrant, scored(self._rows)))

    def _about(self, row: ScoredRow, answer: Answer, rivals: dict[str, str]) -> Answer:
        """Adds what to expect of the row that the answer names."""
        visible = self._visible(scored(self._rows))
        neighbours = [other for other in visible if other["platform"] == row["platform"]]
        told = {"Score": facts.scores(row, neighbours)}
        findings = task_of(row).findings(row)
        if self._has_costs:
            told["Power"] = facts.power(row)
            findings["Live sound"] = facts.live_sound(row)
        told |= rivals | {"Caveats": facts.caveats(row, self._has_costs)}
        told["Not compared"] = self._not_compared()
        if row["run_id"]:
            told["Model"] = f"Run {row['run_id']}, which study export and study classify take."
        return replace(answer, facts=_not_empty(told), findings=_not_empty(findings))

    def _why(self, pick: ScoredRow) -> str:
        reason = self._standing(pick)
        if promises(pick).get("rate", True) is None:
            reason += f" However, {facts.shortfalls(pick)}."
        return reason

    def _standing(self, pick: ScoredRow) -> str:
        gets = f"It gets {facts.ranked_score(pick)}"
        count = len(self._qualified)
        if has_needs(pick):
            meets = f"{gets}, and meets the needs ({facts.needs(pick)}) over its whole range."
            if count == 1:
                return f"{meets} No other row does."
            if pick["power_mw"] is None:
                return f"{meets} Of the {count} rows that do, it scores highest."
            return f"{meets} Of the {count} rows that do, none is shown to draw less power."
        top = highest(self._qualified)[0]
        if score_of(pick) < score_of(top):
            name = _name(top) if self._visible([top]) else "a row that the filter hides"
            return (
                f"{gets}, which this test cannot tell from the {_score(top)} of {name}, "
                f"{facts.power_beside(pick, top)}."
            )
        if count > 1:
            saving = self._power_saved(pick)
            return f"{gets}, the highest of the {count} rows that qualify.{saving}"
        if pick["sweep"]:
            return f"{gets}. The sweep picked it on validation sound, and it has no other rival."
        return f"{gets}, and no other row qualifies."

    def _power_saved(self, pick: ScoredRow) -> str:
        """Names a row that does no better on clearly more power, since a buyer saves that."""
        tied = [row for row in self._visible(self._qualified) if row["tied_with_top"]]
        costlier = [row for row in tied if is_clearly_below(pick, row, "power_mw")]
        if not costlier:
            return ""
        rival = max(highest(costlier), key=lambda row: row["power_mw"] or 0)
        return f" It does as well as {_name(rival)}, {facts.power_beside(pick, rival)}."

    def _runner_up(self, pick: ScoredRow, second: ScoredRow | None) -> str:
        if second is None:
            others = [row for row in self._visible(self._entrants) if row is not pick]
            row = nearest(others)
            return f"None. The nearest is {_name(row)}, but {self._obstacle(row)}." if row else ""
        text = f"{_name(second)} gets {_score(second)}"
        if pick["tied_with_top"] and score_of(second) < score_of(pick):
            text += " (statistically tied)" if second["tied_with_top"] else " (clearly less)"
        if self._has_costs:
            text += f", {facts.power_beside(second, pick)}"
            if second["power_mw"] is not None:
                borrowed = ", from another chip's currents" if second["power_assumed"] else ""
                text += f" ({columns.range_text(second, 'power_mw')}{borrowed})"
        return f"{text}."

    def _other_devices(self, pick: ScoredRow, second: ScoredRow | None) -> str:
        """Gives the best that each remaining device offers, from the one with the least power."""
        named = {pick["platform"], (second or pick)["platform"]}
        others = [row for row in self._visible(self._qualified) if row["platform"] not in named]
        bests = [highest(same)[0] for same in grouped(others, "platform")]
        bests.sort(key=lambda row: row["power_mw"] or float("inf"))
        platforms: dict[str, list[str]] = {}
        for row in bests:
            offer = f"{_score(row)}, {facts.power_beside(row, pick)}"
            platforms.setdefault(offer, []).append(row["platform"])
        sentences = [f"The best on {listed(on)} gets {offer}." for offer, on in platforms.items()]
        # Devices that were away are told under "Not compared".
        tried = [r for r in self._visible(self._rows) if r["status"] in ("ok", "unsupported")]
        offering = {row["platform"] for row in self._qualified}
        devices = dict.fromkeys(row["platform"] for row in tried if not row["on_this_computer"])
        if lacking := [platform for platform in devices if platform not in offering]:
            sentences.append(f"Nothing qualifies on {listed(lacking)}.")
        return " ".join(sentences)

    def _higher_score(self, pick: ScoredRow, second: ScoredRow | None) -> str:
        """Names a row that does clearly better, and what speaks against it."""
        top = highest(self._visible(self._all_entrants()))
        row, *_ = lowest_in(top, "power_mw") or top
        is_near = row["tied_with_top"] and pick["tied_with_top"]
        if is_near or row is second or score_of(row) <= score_of(pick):
            return ""
        if any(row is each for each in self._qualified):
            return f"{_name(row)} gets {_score(row)}, {facts.power_beside(row, pick)}."
        return f"{_name(row)} gets {_score(row)}, but {self._obstacle(row)}."

    def _obstacle(self, row: ScoredRow) -> str:
        if all(row is not each for each in self._entrants):
            return "that is this computer, and no device to deploy"
        return facts.shortfalls(row)

    def _why_none(self) -> str:
        if not scored(self._rows):
            return "No model ran."
        if not self._all_entrants():
            return "A sweep needs validation data, and a candidate within budget, to pick a winner."
        if not self._entrants:
            return "No model ran on a device."
        reasons: dict[Promise, str] = {
            "chance": "No model is shown to be better than guessing.",
            "budget": "No model is shown to be within its device's budget.",
        }
        kept = [promises(row) for row in self._entrants]
        for promise, reason in reasons.items():
            if not any(each[promise] for each in kept):
                return reason
        if all(each.get("rate") is False for each in kept):
            return "No model keeps to the rate of false alarms that the study asks for."
        if has_needs(row := self._entrants[0]):
            return f"No row is shown to meet the needs ({facts.needs(row)})."
        return "No row keeps to all that the study asks for."

    def _not_compared(self) -> str:
        """Rows that failed, and devices that were away, might have changed the answer."""
        shown = self._visible(self._rows)
        away = dict.fromkeys(row["platform"] for row in shown if row["status"] == "unavailable")
        failed = dict.fromkeys(candidate_name(row) for row in shown if row["status"] == "failed")
        sentences = []
        if away:
            sentences.append(
                f"Rows on {first_few(list(away))} need a device or a tool that was not there."
            )
        if failed:
            sentences.append(f"Rows of {first_few(list(failed))} failed.")
        return " ".join(sentences)


def _not_empty(topics: dict[str, str]) -> dict[str, str]:
    return {topic: text for topic, text in topics.items() if text}
