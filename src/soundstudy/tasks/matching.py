"""Says which detected events are right or false, and which labelled events they find."""

from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.events import FoundEvent
from soundstudy.records.manifest import Event, Span

Spans = NDArray[np.float64]  # (count, 2): starts and ends in seconds
Flags = NDArray[np.bool_]
Timed = TypeVar("Timed", Span, Event)

# The two intersection criteria of PSDS (Bilen et al., 2020).
DETECTION_SHARE = 0.5  # of a detection, which must lie on labelled events of its class
EVENT_SHARE = 0.1  # of a labelled event, which such detections must cover
# No window of about a second could lie half on a gunshot, so short labels are widened to this,
# or to two windows if that is longer.
SHORTEST_LABEL_S = 2.0
_NO_SPANS = np.zeros((0, 2))
_ROUNDING = 1e-9


class Match(NamedTuple):
    """The verdicts on one class. A detection in unknown time is neither right nor false."""

    right: Flags  # for each detection
    false: Flags  # for each detection
    found: Flags  # for each labelled event


def match(detected: Spans, labelled: Spans, unknown: Spans = _NO_SPANS) -> Match:
    """Matches one class's detections to its labels. One may run on into unknown time."""
    false = covered(detected, np.vstack([labelled, unknown])) < DETECTION_SHARE
    right = ~false & (covered(detected, labelled) > 2 * _ROUNDING)
    return Match(right, false, covered(labelled, detected[right]) >= EVENT_SHARE)


class SpanIndex(Generic[Timed]):
    """Finds the few spans of a long recording that reach into a stretch of it."""

    def __init__(self, spans: Iterable[Timed]) -> None:
        self._spans: list[Timed] = list(spans)
        self._starts_s, self._ends_s = as_spans(self._spans).T

    def between(self, start_s: float, end_s: float) -> list[Timed]:
        inside = (self._starts_s < end_s) & (self._ends_s > start_s)
        return [self._spans[at] for at in np.flatnonzero(inside)]


def as_spans(events: Iterable[Event | Span | FoundEvent]) -> Spans:
    return np.array([(event.start_s, event.end_s) for event in events], np.float64).reshape(-1, 2)


def widened(labelled: Spans, window_s: float) -> Spans:
    """Returns the labelled spans, with the short ones widened about their middles."""
    shortest_s = max(SHORTEST_LABEL_S, 2 * window_s)
    return labelled + np.maximum(shortest_s - np.diff(labelled), 0) * [-0.5, 0.5]


def unjudged(unknown: Iterable[Event], duration_s: float, window_s: float) -> Spans:
    """Returns the spans of a stream in which no alarm is false, and which count as no time.

    Known time between two unknown spans joins them if it is too short to hold half an alarm.
    """
    spans = widened(as_spans(unknown), window_s)
    if not len(spans):
        return spans
    edges = _edges(spans)
    gaps_s = np.diff(edges[1:-1].reshape(-1, 2)).ravel()
    is_bridged = gaps_s < max(SHORTEST_LABEL_S, 2 * window_s)
    kept = np.concatenate([[True], ~is_bridged.repeat(2), [True]])
    return edges[kept].reshape(-1, 2).clip(0, duration_s)


def covered(spans: Spans, cover: Spans) -> NDArray[np.float64]:
    """Returns the share of each span that lies under any span of the cover."""
    if not len(cover):
        return np.zeros(len(spans))
    edges = _edges(cover)
    is_end = np.arange(len(edges)) % 2
    covered_so_far_s = (np.diff(edges, prepend=edges[0]) * is_end).cumsum()
    covered_s = np.diff(np.interp(spans, edges, covered_so_far_s))
    return (covered_s / np.diff(spans)).ravel() + _ROUNDING


def seconds_under(spans: Spans) -> float:
    """Returns the length of the spans' union."""
    return float(np.diff(_edges(spans).reshape(-1, 2)).sum())


def _edges(spans: Spans) -> NDArray[np.float64]:
    """Returns starts and ends in turn, moved so that the spans at most touch."""
    return np.maximum.accumulate(spans[spans[:, 0].argsort()].ravel())
