"""What depends on several rows: the recommendation, ties, and what quantisation costs."""

from collections.abc import Sequence
from typing import Any

from soundstudy.records.outcome import CLEAN
from soundstudy.results.ranking import Scores, best_of, highest, scores_of
from soundstudy.results.recommendation import on_devices, preferred, qualified
from soundstudy.results.rows import (
    Row,
    ScoredRow,
    candidate_name,
    changed,
    grouped,
    places,
    scored,
    warned_name,
)
from soundstudy.tasks.intervals import difference_interval
from soundstudy.tasks.task import task_named

Difference = tuple[float, float | None, float | None]

# A loss to quantisation of this size gets a note even if its interval holds zero.
LARGE_LOSS = 0.1
OTHER_SOUND = "Not compared with the other rows, since it was scored on different sound."


def compare(rows: Sequence[Row]) -> list[Row]:
    """Takes rows from `make_row`, and returns copies that are ranked against each other."""
    rows = [changed(row, recommended=False) for row in rows]
    for precisions in grouped(scored(rows), "dataset", "protocol", "platform", "model"):
        _compare_precisions(precisions)
    for of_dataset in grouped((row for row in rows if not row["leaking"]), "dataset"):
        rivals = comparable(of_dataset)
        compared = set(map(id, rivals))
        for row in of_dataset:
            if id(row) not in compared:
                row["notes"] = [*row["notes"], OTHER_SOUND]
        for on_platform in grouped(scored(rivals), "platform"):
            _rank(on_platform)
        _recommend(rivals)
    for neighbours in grouped(rows, "dataset", "protocol", "platform"):
        best_model = next((warned_name(row) for row in neighbours if row["best"]), None)
        for row in neighbours:
            row["best_model"] = best_model
    return [_without_evidence(row) for row in rows]


def _sound_of(row: ScoredRow, place: str) -> object:
    """Returns a key that is equal for rows that were scored on the same sound.

    Earlier releases kept a digest of the clean clips alone. Their other sound is known to be the
    same only within one study.
    """
    if digest := scores_of(row, place).get("sound_digest"):
        return digest
    return row["test_set"] if place == CLEAN else (row["test_set"], row["study"])


def unlike_places(rows: Sequence[ScoredRow]) -> list[str]:
    """Returns the names under which these rows were scored on different sound."""
    sounds: dict[str, set[object]] = {}
    for row in rows:
        for place in places(row):
            sounds.setdefault(place, set()).add(_sound_of(row, place))
    return [place for place, heard in sounds.items() if len(heard) > 1]


def comparable(rows: Sequence[Row]) -> list[Row]:
    """Leaves out any of a dataset's rows that are ranked on other sound than most of them."""
    by_sound: dict[object, list[ScoredRow]] = {}
    for row in scored(rows):
        by_sound.setdefault(_sound_of(row, row["ranked_in"]), []).append(row)
    largest: list[ScoredRow] = max(by_sound.values(), key=len, default=[])
    usual = set(map(id, largest))
    return [row for row in rows if row["status"] != "ok" or id(row) in usual]


def _without_evidence(value: Any) -> Any:
    """Drops the figures for each clip that paired differences need, as they are large."""
    if not isinstance(value, dict):
        return value
    is_scores = "folds" in value and "clips" in value  # an environment may be called `evidence`
    kept = (key for key in value if not (is_scores and key == "evidence"))
    return {key: _without_evidence(value[key]) for key in kept}


def _compare_precisions(rows: list[ScoredRow]) -> None:
    """Gives each of one model's quantised rows its change from float32, and notes a clear loss."""
    metric = task_named(rows[0]["task"]).chief_metric(rows[0]["ranked_by"])
    reference = next((row for row in rows if row["precision"] == "float32"), None)
    if reference is None:
        return
    for row in (row for row in rows if row is not reference):
        unlike = unlike_places([row, reference])
        for place in places(row):
            if place in unlike or place not in places(reference):
                continue
            difference = _difference(scores_of(row, place), scores_of(reference, place), metric)
            if place == CLEAN:
                _store(row, "quantisation_change", difference)
            change, _, high = difference
            if change <= -LARGE_LOSS or (high is not None and high < 0):
                where = "" if place == CLEAN else f" in {place}"
                loss = f"{row['precision']} loses {-100 * change:.1f} points to float32{where}."
                row["notes"] = [*row["notes"], f"Clearly worse for being quantised: {loss}"]


def _rank(rivals: list[ScoredRow]) -> None:
    """Finds a platform's best row on each kind of sound, and the rows that are tied with it."""
    unlike = unlike_places(rivals)
    for row in rivals:
        row["best_in"], row["tied_in"] = [], []
    for place in dict.fromkeys(place for row in rivals for place in places(row)):
        heard = [row for row in rivals if place in places(row)]
        if place in unlike or (best := best_of(heard, place)) is None:
            continue
        best["best_in"].append(place)
        for row in heard:
            if row is not best and _are_tied(row, best, place):
                row["tied_in"].append(place)
    place = rivals[0]["ranked_in"]
    best = best_of(rivals)
    for row in rivals:
        others = (other for other in rivals if other is not row)
        row["best"] = row is best
        row["tied_with"] = [candidate_name(each) for each in others if _are_tied(row, each, place)]
        if best and row is not best:
            row["tied_with_best"] = place in row["tied_in"]
            difference = _difference(scores_of(row), scores_of(best), row["ranked_by"])
            _store(row, "difference", difference)


def _recommend(rows: list[Row]) -> None:
    choices = qualified(on_devices(rows))
    if not choices:
        return
    top = highest(choices)[0]
    for row in scored(rows):
        row["tied_with_top"] = row is top or _are_tied(row, top, row["ranked_in"])
    if pick := preferred(choices):
        pick["recommended"] = True


def _are_tied(one: ScoredRow, other: ScoredRow, place: str) -> bool:
    """Two rows are tied if the interval of their difference holds zero, or if it has none."""
    ours, theirs = scores_of(one, place), scores_of(other, place)
    if (ours.get("keeps_rate") is False) != (theirs.get("keeps_rate") is False):
        return False
    _, low, high = _difference(ours, theirs, one["ranked_by"])
    return low is None or high is None or low <= 0 <= high


def _difference(one: Scores, other: Scores, metric: str) -> Difference:
    difference = (one[metric] or 0) - (other[metric] or 0)
    ours, theirs = (each.get("evidence", {}).get(metric) for each in (one, other))
    if not ours or not theirs or len(ours["changes"]) != len(theirs["changes"]):
        return difference, None, None
    return difference, *difference_interval(difference, ours, theirs)


def _store(row: ScoredRow, name: str, difference: Difference) -> None:
    value, low, high = difference
    row[name] = value
    row[f"{name}_ci_low"] = low
    row[f"{name}_ci_high"] = high
