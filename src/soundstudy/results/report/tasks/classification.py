"""The columns, sentences and tables of a report on classification, where a clip has one label."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from soundstudy.records.outcome import CLEAN
from soundstudy.results.report import columns
from soundstudy.results.report.columns import (
    IDENTITY,
    Column,
    Line,
    Table,
    figure,
    figures,
    label,
    make_table,
    percent,
    significant,
)
from soundstudy.results.rows import ScoredRow, other_places, places
from soundstudy.text import counted

if TYPE_CHECKING:
    from soundstudy.results.report.drawing import Chart

SCORE = "Accuracy"
LEGEND = "Accuracy is per clip: the mean over folds ± their standard deviation."
NAMED_PAIRS = 3  # of confused classes, in a sentence
LISTED_PAIRS = 10  # in a table
_VOTES = {
    "weighted": "that with the best mean score, with each window weighted by its amplitude",
    "mean": "that with the best mean score over its windows",
    "majority": "that of most of its windows",
}
_COVERAGE_NOTE = (
    "Micro F1 equals accuracy. Coverage is the share of windows that reach the model's confidence "
    "threshold; accuracy when sure is on those. Windows named also reach its level threshold."
)


def metrics(rows: Sequence[Line]) -> list[str]:
    return list(dict.fromkeys(["accuracy", *(row["ranked_by"] for row in rows)]))


def score_columns(rows: Sequence[Line]) -> list[Column]:
    accuracy = [columns.with_spread("accuracy"), columns.ranking_interval("accuracy")]
    return [*accuracy, figure("f1_macro"), columns.ranking_interval("f1_macro")]


def further_columns() -> list[Column]:
    return [figure("unknown_rate")]


def findings(row: ScoredRow) -> dict[str, str]:
    return {
        "Weakest class": _weakest_classes(row),
        "Most confused": _confusions(row),
        "False alarms": _false_alarms(row),
    }


def _weakest(scores: Line) -> Line:
    """Returns the class with the lowest recall, and of equals the one with the most test clips."""
    tested = (each for each in scores["classes"] if each["recall"] is not None)
    return min(tested, key=lambda each: (each["recall"], -each["clips"]))


def _weakest_classes(row: ScoredRow) -> str:
    sentences = []
    for place, scores in places(row).items():
        weakest = _weakest(scores)
        name, recall = weakest["name"], weakest["recall"]
        if recall == 1:
            sentences.append(
                "It misses no clean clip." if place == CLEAN else f"It misses none in {place}."
            )
        elif place == CLEAN:
            missed = f"{percent(1 - recall)} of its {counted(weakest['clips'], 'clean clip')}"
            sentences.append(f"{name}, with {percent(recall)} recall: {missed} are missed.")
        else:
            where = scores.get("name", place)
            sentences.append(f"In {where} it is {name}, with {percent(recall)} recall.")
    return " ".join(sentences)


def confusion_shares(row: ScoredRow) -> NDArray[np.float64]:
    """Returns the share of each label's clips (a line) that got each answer."""
    counts = np.array(row["confusion"])
    return counts / np.maximum(counts.sum(1, keepdims=True), 1)


def confused_pairs(row: ScoredRow, most: int) -> list[Line]:
    """Returns the mistakes that take the largest share of their label, and then the most clips."""
    shares, names = confusion_shares(row), [each["name"] for each in row["classes"]]
    np.fill_diagonal(shares, 0)
    order = np.lexsort((-np.ravel(row["confusion"]), -shares.ravel()))[:most]
    return [
        {"name": names[given], "answer": names[answer], "share": float(shares[given, answer])}
        for given, answer in zip(*np.unravel_index(order, shares.shape), strict=True)
        if shares[given, answer]
    ]


def _confusions(row: ScoredRow) -> str:
    pairs: list[str] = []
    for pair in confused_pairs(row, NAMED_PAIRS):
        of_what = "" if pairs else " of its clean clips"
        pairs.append(f"{pair['name']} for {pair['answer']} ({percent(pair['share'])}{of_what})")
    return f"It takes {', '.join(pairs)}." if pairs else ""


def _false_alarms(row: ScoredRow) -> str:
    sentences = []
    if (rate := row["false_alarms_per_hour"]) is not None and row["events"]:
        hours = row["events"][0]["hours"] / row["seed_count"]
        found = row["event_recall"]
        sentences.append(
            f"It raises {significant(rate)} an hour in {significant(hours)} hours of recordings"
            + ("." if found is None else f", and finds {percent(found)} of their events.")
        )
        if rate and len(row["events"]) > 1:
            worst = max(row["events"], key=lambda each: each["false_alarms_per_hour"])
            own_rate = significant(worst["false_alarms_per_hour"])
            sentences.append(f"The commonest is {worst['name']}, with {own_rate} an hour.")
    if (unknown := row["unknown_rate"]) is not None:
        sentences.append(
            f"In sound that holds none of its classes, it names one in {percent(1 - unknown)} of "
            f"the windows (unknown rate {percent(unknown)})."
        )
    return " ".join(sentences)


def notes(row: Line) -> list[str]:
    found = []
    if row["ranked_by"] == "f1_macro" and not row["leaking"]:
        found.append("Ranked by macro F1, since the classes are very unequal.")
    if row["unknown_rate"] is not None:
        found.append(
            "The unknown rate is the share of held-out negative windows that get no class."
        )
    for place, scores in other_places(row).items():
        # Accuracy takes every window's best class, so it cannot show this.
        if scores["named_rate"] < scores["coverage"] / 2:
            found.append(
                f"In {place}, the model's level threshold would leave most windows unanswered."
            )
    return found


def evaluation(row: ScoredRow) -> str:
    sentences = [
        f"A clip's class was {_VOTES[row['voting']]}. Always answering the commonest "
        f"training class scores {percent(row['majority_baseline'])}."
    ]
    if confidence := (row["monitoring"] or {}).get("confidence"):
        origins = {"auto": "was chosen without the test sound", "none": "was not used"}
        origin = origins.get(confidence, f"was set to {confidence}")
        sentences.append(f"The threshold of confidence, which accuracy ignores, {origin}.")
    return " ".join(sentences)


def details(rows: list[ScoredRow]) -> Iterator[Table]:
    wanted = figures(
        "accuracy window_accuracy accuracy_foreground accuracy_background f1_macro f1_weighted "
        "majority_baseline coverage covered_accuracy named_rate unknown_rate"
    )
    wanted.append(Column("95% interval", lambda row: columns.interval_text(row, "unknown_rate")))
    yield make_table("Accuracy in detail", [*IDENTITY, *wanted], rows, [_COVERAGE_NOTE])

    lines = [
        {**_weakest(scores), **columns.names_of(row), "place": columns.place_text(place, scores)}
        | {key: scores[key] for key in ("window_accuracy", "named_rate")}
        for row in rows
        for place, scores in places(row).items()
    ]
    wanted = [columns.SOUND, label("name", "weakest class")]
    wanted += figures("recall clips window_accuracy named_rate")
    note = "Recall is the share of that class's clips that get their label."
    yield make_table("Weakest classes, and windows", [*IDENTITY, *wanted], lines, [note])

    wanted = [columns.CLASS, *figures("events recall false_alarms_per_hour hours")]
    lines = [{**each, **columns.names_of(row)} for row in rows for each in row["events"] or ()]
    note = "Held-out recordings scored as a stream. Events and hours count once for each seed."
    yield make_table("Events", [*IDENTITY, *wanted], lines, [note])


def class_tables(row: ScoredRow) -> list[Table]:
    scores = [columns.CLASS, *figures("clips precision recall f1")]
    mistakes = [
        columns.CLASS,
        label("answer", "is taken for"),
        figure("share", "of its clips", "recall"),
    ]
    return [
        make_table("Classes", scores, row["classes"]),
        make_table("Most confused", mistakes, confused_pairs(row, LISTED_PAIRS)),
    ]


def charts(rows: list[ScoredRow]) -> "Iterator[tuple[str, Chart, list[ScoredRow]]]":
    from soundstudy.results.report.tasks import classification_plots  # Matplotlib is slow to load

    return classification_plots.charts(rows)
