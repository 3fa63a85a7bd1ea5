"""Gives a row that an earlier release stored the keys and meanings of today's."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from soundstudy.errors import Cause
from soundstudy.records.outcome import CLEAN, TEST_ON
from soundstudy.tasks.intervals import evidence_from_resamples

_ABSENT_IN_0_2 = {"ranked_in": CLEAN, "may_know_test_clips": False, "task": "classification"}


def migrated(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A row of this release comes back unchanged."""
    row = {**_ABSENT_IN_0_2, "environments": {}, **stored}
    if resamples := row.pop("resamples", None):
        counts = row["sources"], row["clips"]
        row["evidence"] = {
            key: evidence_from_resamples(draws, *counts) for key, draws in resamples.items()
        }
    if "cause" not in row:
        row = _from_0_4(row)
    return row


def _from_0_4(row: dict[str, Any]) -> dict[str, Any]:
    row["cause"] = row["reason"] and asdict(Cause(row["reason"]))
    # The description of a user's dataset was the catalogue's help text.
    credit = row.get("credit", {}).items()
    row["credit"] = {
        key: text for key, text in credit if key != "description" and text != "unknown"
    }
    # Only chips had a budget of memory by default, which was half of what they have.
    budgets = {memory: row.get(f"budget_{memory}_bytes") for memory in ("ram", "flash")}
    row["on_a_chip"] = (
        row["ram_kind"] == "firmware" if row.get("ram_kind") else all(budgets.values())
    )
    for memory, limit in budgets.items():
        row.setdefault(f"chip_{memory}_bytes", 2 * limit if limit and row["on_a_chip"] else None)
    if row["status"] != "ok":
        return row
    row["on_this_computer"] = row["platform"] == "laptop"
    row["keeps_up"] = row["cpu_load"] <= 1
    if row["budget_verdict"] == "marginal":
        row["within_budget"] = None
    if limit := row.get("false_alarm_limit"):
        row = _with_rate_shown(row, limit)
        places = row["environments"].items()
        row["environments"] = {name: _with_rate_shown(of, limit) for name, of in places}
        row[TEST_ON] = row[TEST_ON] and _with_rate_shown(row[TEST_ON], limit)
    return row


def _with_rate_shown(scores: dict[str, Any], limit: float) -> dict[str, Any]:
    """`keeps_rate` used to be true wherever the rate was not clearly broken."""
    highs = [each["false_alarms_per_hour_ci_high"] for each in scores["events"]]
    is_shown = all(high is not None and high <= limit for high in highs)
    if scores["keeps_rate"] and not is_shown:
        return scores | {"keeps_rate": None}
    return scores
