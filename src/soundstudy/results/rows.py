"""From a cell's outcome to its row. docs/results.md explains each key."""

import platform
import re
import subprocess
from collections import ChainMap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib import metadata
from itertools import takewhile
from pathlib import Path
from typing import Any, NotRequired, TypedDict, TypeVar, cast

from soundstudy.records.bundle import load_bundle
from soundstudy.records.outcome import (
    CLEAN,
    TEST_ON,
    Outcome,
    Protocol,
    Status,
    Voting,
)
from soundstudy.results.costs import Costs, device_facts, row_costs
from soundstudy.results.migration import migrated
from soundstudy.spec.evaluation import ranked_place
from soundstudy.tasks.intervals import Evidence
from soundstudy.tasks.task import task_named

FORMAT_VERSION = 1
LEAKING_PROTOCOL = "random-windows"
MAY_KNOW_TEST_CLIPS = "may have been trained on the test clips"
SPLIT_BY_TIME = "not tested on other recordings"

PACKAGES = "soundstudy tensorflow keras ai-edge-litert numpy librosa soxr ziglang unicorn mlflow"


class Row(TypedDict):
    """The keys that every row has, whether or not it ran. It is a dict, as it is stored as JSON.

    A runner's metrics and a paper's figures add keys of their own.
    """

    dataset: str
    model: str
    precision: str
    platform: str
    protocol: Protocol
    status: Status
    reason: str | None
    marks: list[str]
    notes: list[str]
    cause: dict[str, Any] | None  # the reason in parts, as `errors.Cause` has them
    task: str
    device: str | None
    on_this_computer: bool
    on_a_chip: bool
    params: int | None
    macs: int | None
    budget_cpu_load: float
    budget_ram_bytes: int | None
    budget_flash_bytes: int | None
    ranked_by: str
    ranked_in: str  # `clean`, an environment's name or `test_on`
    needs_score: float | None
    needs_battery_days: float | None
    recommended: bool | None  # None until the rows have been compared
    tied_with_top: bool | None  # with the highest score among all that could be recommended
    best: bool | None
    best_model: str | None
    sweep: str | None
    sweep_winner: bool | None
    voting: Voting
    monitoring: dict[str, Any] | None  # the study's settings for thresholds
    method: str | None  # how the model was made; it goes on from the model's name
    class_count: int | None
    official_folds: bool
    synthetic: bool
    partial: bool
    skipped_clips: int
    leaking: bool
    may_know_test_clips: bool
    study: str | None
    run_id: str | None
    model_uri: str | None
    model_trained_for: str | None
    git_commit: str | None
    format_version: int
    published: list[dict[str, Any]] | None
    credit: dict[str, str]
    versions: dict[str, str]


class ScoredRow(Row, Costs):
    """The figures of a row that ran. A row that did not run holds None under these keys.

    A detector's row holds None under classification's keys, from `accuracy` to `unknown_rate`.
    """

    accuracy: float
    accuracy_std: float | None
    accuracy_ci_low: float | None
    accuracy_ci_high: float | None
    accuracy_seed_std: float | None
    f1_micro: float
    f1_macro: float
    f1_macro_ci_low: float | None
    f1_macro_ci_high: float | None
    f1_weighted: float
    accuracy_foreground: float | None
    accuracy_background: float | None
    window_accuracy: float
    majority_baseline: float
    validation_accuracy: float | None
    coverage: float
    covered_accuracy: float | None
    named_rate: float | None
    unknown_rate: float | None
    unknown_rate_ci_low: float | None
    unknown_rate_ci_high: float | None
    event_recall: float | None
    event_recall_ci_low: float | None
    event_recall_ci_high: float | None
    event_recall_foreground: float | None
    event_recall_background: float | None
    false_alarms_per_hour: float | None
    false_alarms_per_hour_ci_low: float | None
    false_alarms_per_hour_ci_high: float | None
    worst_false_alarms_per_hour: float | None
    false_alarm_limit: float | None
    keeps_rate: bool | None
    false_alarms: float | None
    hours: float | None
    delay_s: float | None
    average_precision: float | None
    psds: float | None
    composed: bool | None
    chance: float | None  # what guessing gets, in the figure that ranks
    sound_digest: str | None
    hours_needed: float | None
    composed_events: int | None
    sample_rate_hz: int | None
    window_ms: float
    hop_ms: float
    tied_with_best: bool | None
    difference: float | None
    difference_ci_low: float | None
    difference_ci_high: float | None
    tied_with: list[str] | None
    quantisation_change: float | None
    quantisation_change_ci_low: float | None
    quantisation_change_ci_high: float | None
    best_in: list[str]  # the places, as `ranked_in` names them, in which it is best
    tied_in: list[str]
    environments: dict[str, dict[str, Any]]  # by name: `source`, `steps` and the `PLACE_KEYS`
    test_on: dict[str, Any] | None  # the same, for the second dataset
    curves: dict[str, Any] | None
    clips: int
    sources: int
    fold_count: int
    seed_count: int
    validated_on: str
    checked_windows: int | None
    folds: list[dict[str, Any]]
    classes: list[dict[str, Any]]
    confusion: list[list[int]]
    coverage_curve: list[dict[str, float]]
    events: list[dict[str, Any]] | None
    recall_curve: list[list[float]] | None
    test_set: str
    evidence: NotRequired[dict[str, Evidence]]  # by metric; dropped once rows are compared


_OTHER_KEYS = {*Row.__annotations__, *Costs.__annotations__, "evidence"}
_SCORE_KEYS = [key for key in ScoredRow.__annotations__ if key not in _OTHER_KEYS]
FIGURE_KEYS = [*_SCORE_KEYS, *Costs.__annotations__]
# A spreadsheet shows the row's names and status first, then its figures, then the rest.
_FIRST_KEYS = takewhile(lambda key: key != "cause", Row.__annotations__)
_KEYS = [*_FIRST_KEYS, *FIGURE_KEYS, *Row.__annotations__]
# The keys that tell a study's rows apart.
CELL_KEYS = ("dataset", "protocol", "model", "precision", "platform")
AnyRow = TypeVar("AnyRow", bound=Mapping[str, Any])


def make_row(outcome: Outcome) -> Row:
    """Returns the figures of one row alone. `comparison.compare` adds those that need others."""
    row = _description(outcome) | _published(outcome)
    notes = [*outcome.manifest.notes, *outcome.notes]
    if outcome.status == "ok":
        bundles = [load_bundle(result.bundle_folder) for result in outcome.folds]
        bundle = load_bundle(outcome.bundle_folder) if outcome.bundle_folder else bundles[0]
        row |= task_named(outcome.manifest.task).figures(outcome, bundles)
        notes += row.pop("notes", ())
        row["validated_on"] = "; ".join(dict.fromkeys(f.split.validated_on for f in outcome.folds))
        row |= {key: getattr(bundle, key) for key in ("window_ms", "hop_ms", "params", "macs")}
        row["sample_rate_hz"] = bundle.frontend.settings.sample_rate_hz
        notes += [note for bundle in bundles for note in bundle.notes]
        if outcome.timing:
            row |= row_costs(outcome, bundle)
            notes += outcome.timing.notes
    return as_row(row | {"notes": list(dict.fromkeys(notes))})


def as_row(stored: Mapping[str, Any]) -> Row:
    """Returns a row with every key, also from what an earlier release has stored."""
    return cast(Row, dict.fromkeys(_KEYS) | migrated(stored))


def scored(rows: Iterable[Row]) -> list[ScoredRow]:
    """Returns the rows that ran."""
    return [cast(ScoredRow, row) for row in rows if row["status"] == "ok"]


def places(row: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Returns a row's scores by place, with the clean ones first.

    A place is a kind of test sound: `clean`, an environment's name, or `test_on`.
    """
    return {CLEAN: row, **other_places(row)}


def other_places(row: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Returns a row's scores in each place but `clean`."""
    found = dict(row["environments"])
    if row[TEST_ON]:
        found[TEST_ON] = row[TEST_ON]
    return found


def with_dotted_scores(row: AnyRow) -> AnyRow:
    """Returns a copy with keys such as `street.accuracy`, for whatever takes only flat values."""
    dotted = {
        f"{place}.{key}": value
        for place, scores in other_places(row).items()
        for key, value in scores.items()
        if not isinstance(value, list | dict)
    }
    return changed(row, **dotted)


def changed(row: AnyRow, /, **values: Any) -> AnyRow:
    """Returns a copy of a row, with these keys set."""
    return cast(AnyRow, {**row, **values})


def noted(row: AnyRow, note: str) -> AnyRow:
    return changed(row, notes=[*row["notes"], note])


def row_name(row: Row) -> str:
    leak = "leaking: " if row["leaking"] else ""
    part = ", partial" if row["partial"] else ""
    return f"{leak}{candidate_name(row)} on {row['platform']} ({row['dataset']}{part})"


def candidate_name(row: Row) -> str:
    return f"{row['model']} {row['precision']}"


def warned_name(row: Row) -> str:
    """Returns the model's name, with a warning if its scores may be too high."""
    if row["may_know_test_clips"]:
        return f"{candidate_name(row)} (which {MAY_KNOW_TEST_CLIPS})"
    return candidate_name(row)


def grouped(rows: Iterable[AnyRow], *keys: str) -> list[list[AnyRow]]:
    """Returns the rows that agree on the keys, in order of first appearance."""
    groups: dict[tuple[object, ...], list[AnyRow]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return list(groups.values())


def _description(outcome: Outcome) -> dict[str, Any]:
    manifest = outcome.manifest
    leaking = outcome.cell.protocol == LEAKING_PROTOCOL
    evaluation = outcome.settings.get("evaluation", {})
    asked = evaluation.get("folds", "all")
    fold_count = len(manifest.folds)
    tested = fold_count if asked == "all" else len(asked)
    partial = manifest.partial or tested < fold_count
    marks = {
        "synthetic": manifest.synthetic,
        "partial": partial,
        f"{tested} of {fold_count} folds": tested < fold_count,
        f"{len(manifest.skipped)} skipped": manifest.skipped,
        SPLIT_BY_TIME: manifest.split_by_time,
        "leaking": leaking,
    }
    dataset = outcome.settings.get("dataset", {})
    rank_by = CLEAN if leaking else evaluation.get("rank_by", CLEAN)
    cause = outcome.cause
    needs = outcome.settings.get("needs", {})
    return {
        **asdict(outcome.cell),
        "status": outcome.status,
        "reason": str(cause) if cause else None,
        "cause": cause and asdict(cause) | {"amounts": list(cause.amounts)},
        "marks": [mark for mark, applies in marks.items() if applies],
        **device_facts(outcome.device),
        "params": outcome.params,
        "macs": outcome.macs,
        **{f"budget_{key}": limit for key, limit in asdict(outcome.budget).items()},
        "ranked_by": task_named(manifest.task).ranking_metric(manifest),
        "task": manifest.task,
        "ranked_in": ranked_place(rank_by, outcome.environments, bool(manifest.test_on)),
        **{f"needs_{key}": value for key, value in needs.items()},
        "sweep": outcome.sweep,
        "sweep_winner": outcome.sweep_winner if outcome.sweep else None,
        "may_know_test_clips": outcome.may_know_test_clips,
        "voting": outcome.voting,
        "monitoring": outcome.settings.get("monitoring"),
        "method": outcome.settings.get("method"),
        "class_count": len(manifest.class_names),
        "official_folds": manifest.official_folds,
        "synthetic": manifest.synthetic,
        "partial": partial,
        "skipped_clips": len(manifest.skipped),
        "leaking": leaking,
        "format_version": FORMAT_VERSION,
        "credit": _credit(dataset),
        "versions": versions(),
    }


def _credit(dataset: Mapping[str, Any]) -> dict[str, str]:
    given = {key: dataset.get(key) for key in ("source", "licence", "citation")}
    return {key: str(text) for key, text in given.items() if text and text != "unknown"}


def _published(outcome: Outcome) -> dict[str, Any]:
    """Where two papers give one figure, the first has the key; `published` keeps both."""
    by_paper: dict[str, dict[str, float]] = {}
    for entry in outcome.published:
        by_paper.setdefault(entry["paper"], {}).update(entry["figures"])
    if not by_paper:
        return {}
    firsts = ChainMap(*by_paper.values())
    return {
        **{f"published_{key}": value for key, value in firsts.items()},
        "published": [{"paper": paper, "figures": given} for paper, given in by_paper.items()],
        "published_by": "; ".join(by_paper),
    }


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def git_commit(folder: Path) -> str | None:
    """Returns the commit of the folder's repository, with `-dirty` if tracked files differ."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        answer = subprocess.run(command, cwd=folder, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    commit = re.search(rb"^# branch\.oid ([0-9a-f]+)$", answer.stdout, re.MULTILINE)
    if commit is None:
        return None
    is_dirty = any(not line.startswith(b"#") for line in answer.stdout.splitlines())
    return commit[1].decode() + ("-dirty" if is_dirty else "")
