"""Finds the windows of unlabelled sound that a model would learn most from."""

from collections.abc import Iterable
from typing import NamedTuple

from soundstudy.api.review.page import Case, Review, best_scores, review_of, taking_turns
from soundstudy.engine.stages.classifying import Heard
from soundstudy.inference.answers import Window
from soundstudy.inference.decisions import rule_of
from soundstudy.records.bundle import Bundle
from soundstudy.text import counted

_APART_S = 10  # windows that lie closer mostly hold the same sound


class _Doubt(NamedTuple):
    """A window whose answer was nearly another, ranked among those of its class and recording."""

    rank: int
    margin: float  # how far its scores are from giving the other answer
    case: Case


def review_doubts(
    recordings: Iterable[Heard], bundle: Bundle, count: int, channel: int | None
) -> Review:
    """Chooses the windows that the model is least sure of.

    Classes take turns, so that a rare one is shown too, and within a class so do recordings.
    """
    names = bundle.class_names
    files = 0
    by_class: list[list[_Doubt]] = [[] for _ in names]
    for heard in recordings:
        files += 1
        most_doubtful = _most_doubtful(heard.windows, bundle, count)
        for name, doubts, windows in zip(names, by_class, most_doubtful, strict=True):
            for rank, (margin, window) in enumerate(windows):
                case = Case(
                    heard.path,
                    window.start_s,
                    window.end_s,
                    channel,
                    heading=f"Perhaps {name}",
                    details=f"Scores: {best_scores(names, window.scores.tolist())}.",
                    suggested=name,
                )
                doubts.append(_Doubt(rank, margin, case))
            doubts.sort(key=lambda doubt: (doubt.rank, doubt.margin))
            del doubts[count:]
    cases: list[Case] = []
    queues = sorted(filter(None, by_class), key=lambda doubts: doubts[0].margin)
    for doubt in taking_turns(queues, count * len(names)):
        if len(cases) < count and not any(_are_close(doubt.case, other) for other in cases):
            cases.append(doubt.case)
    summary = (
        f"These are the {counted(len(cases), 'window')} of {counted(files, 'recording')} that "
        f"{bundle.model} is least sure of, for each class in turn."
        if cases
        else f"Every window of {counted(files, 'recording')} is below the model's level threshold."
    )
    return review_of(bundle, "Sound that is worth labelling", [summary], cases, channel)


def _are_close(case: Case, other: Case) -> bool:
    return case.path == other.path and abs(case.start_s - other.start_s) < _APART_S


def _most_doubtful(
    windows: Iterable[Window], bundle: Bundle, count: int
) -> list[list[tuple[float, Window]]]:
    """Returns each class's windows with the smallest margins, one from each stretch at most."""
    by_class: list[dict[int, tuple[float, Window]]] = [{} for _ in bundle.class_names]
    rule = rule_of(bundle)
    for window in windows:
        if window.status == "quiet":
            continue
        stretch = int(window.start_s // _APART_S)
        for position, margin in rule.doubts(window.scores):
            kept = by_class[position]
            if stretch not in kept or margin < kept[stretch][0]:
                kept[stretch] = margin, window
            if len(kept) > count + 1:
                surest, _ = max(kept.items(), key=lambda item: item[1][0])
                del kept[surest]
    return [sorted(kept.values(), key=lambda pair: pair[0]) for kept in by_class]
