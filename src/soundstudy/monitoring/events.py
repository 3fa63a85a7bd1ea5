"""Merging windows into events, and comparing those with a recording's labelled events."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass

from soundstudy.agent.decisions import decide
from soundstudy.records.bundle import Thresholds
from soundstudy.records.manifest import Event
from soundstudy.records.outcome import StreamResult

# Pauses between barks or hammer blows are shorter than this.
DEFAULT_GAP_S = 1.0


@dataclass(frozen=True)
class Detection:
    """A run of windows that gave one class."""

    label: str
    start_s: float
    end_s: float
    score: float  # the highest of its windows


class EventMerger:
    """Takes windows in order. Another class ends an event, and so does a pause over `gap_s`."""

    def __init__(self, gap_s: float = DEFAULT_GAP_S) -> None:
        self._gap_s = gap_s
        self.current: Detection | None = None

    def add(
        self, label: str | None, start_s: float, end_s: float, score: float
    ) -> Detection | None:
        """`label` is None for an unknown or quiet window. Returns the event that this one ends."""
        ended = None
        if self.current and (
            label not in (None, self.current.label) or start_s - self.current.end_s > self._gap_s
        ):
            ended = self.finish()
        if label is not None:
            first = self.current or Detection(label, start_s, end_s, score)
            self.current = Detection(label, first.start_s, end_s, max(first.score, score))
        return ended

    def finish(self) -> Detection | None:
        ended, self.current = self.current, None
        return ended


@dataclass(frozen=True)
class EventCounts:
    """For one class. Counts of several folds add up with `+`."""

    events: int = 0  # labelled
    found: int = 0  # labelled events that a detection of their class overlaps
    false_alarms: int = 0  # detections that overlap no labelled event of their class
    hours: float = 0.0  # of recordings scored

    def __add__(self, other: "EventCounts") -> "EventCounts":
        return EventCounts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def recall(self) -> float | None:
        return self.found / self.events if self.events else None

    @property
    def false_alarms_per_hour(self) -> float | None:
        return self.false_alarms / self.hours if self.hours else None


def stream_metrics(
    streams: Iterable[StreamResult],
    class_names: Sequence[str],
    thresholds: Thresholds,
    window_s: float,
    hop_s: float,
    background_class: str | None,
) -> dict[str, EventCounts]:
    """Counts for each class but the background, from the events that `study classify` gives."""
    counts = {name: EventCounts() for name in class_names if name != background_class}
    for stream in streams:
        detections = list(_detections(stream, class_names, thresholds, window_s, hop_s))
        for name in counts:
            labelled = [event for event in stream.recording.events if event.label == name]
            detected = [detection for detection in detections if detection.label == name]
            counts[name] += EventCounts(
                events=len(labelled),
                found=_overlapped(labelled, detected),
                false_alarms=len(detected) - _overlapped(detected, labelled),
                hours=stream.recording.whole.duration_s / 3600,
            )
    return counts


def _detections(
    stream: StreamResult,
    class_names: Sequence[str],
    thresholds: Thresholds,
    window_s: float,
    hop_s: float,
) -> Iterator[Detection]:
    merger = EventMerger()
    answers = decide(stream.scores, stream.levels_dbfs, thresholds).tolist()
    for index, (answer, score) in enumerate(zip(answers, stream.scores.max(-1), strict=True)):
        label = class_names[answer] if answer >= 0 else None
        if ended := merger.add(label, index * hop_s, index * hop_s + window_s, float(score)):
            yield ended
    if ended := merger.finish():
        yield ended


def _overlapped(spans: Sequence[Event | Detection], others: Sequence[Event | Detection]) -> int:
    return sum(
        any(other.start_s < span.end_s and span.start_s < other.end_s for other in others)
        for span in spans
    )
