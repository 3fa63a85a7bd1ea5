"""Merging windows into events, and comparing those with a recording's labelled events."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

from soundstudy.monitoring.answers import Span, Window, answer_windows, summarise
from soundstudy.records.bundle import Thresholds
from soundstudy.records.manifest import Event
from soundstudy.records.outcome import StreamResult

# Bridges the pauses between barks or hammer blows.
DEFAULT_GAP_S = 1.0


@dataclass(frozen=True, eq=False)
class Detection(Span):
    """A run of windows that gave one class."""

    score: float  # the highest of its windows
    level_dbfs: float  # likewise


class EventMerger:
    """Another class ends an event, and so do unknown or quiet windows for more than `gap_s`."""

    def __init__(self, gap_s: float = DEFAULT_GAP_S) -> None:
        self._gap_s = gap_s
        self._event: Detection | None = None
        self._paused = False

    def add(self, window: Window) -> Detection | None:
        ended = self.finish() if self._ends_event(window) else None
        self._paused = window.label is None
        if not self._paused:
            so_far = self._event or window
            self._event = Detection(
                so_far.start_s,
                window.end_s,
                window.answer,
                window.label,
                max(so_far.score, window.score),
                max(so_far.level_dbfs, window.level_dbfs),
            )
        return ended

    def finish(self) -> Detection | None:
        ended, self._event = self._event, None
        return ended

    def begins_event(self, window: Window) -> bool:
        """Whether adding `window` would."""
        return window.label is not None and (self._event is None or self._ends_event(window))

    def _ends_event(self, window: Window) -> bool:
        if self._event is None:
            return False
        other_class = window.label is not None and window.answer != self._event.answer
        # A hop longer than the window leaves unheard time, which alone is no pause.
        return other_class or (self._paused and window.start_s - self._event.end_s > self._gap_s)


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
        spans_s = ((step * hop_s, step * hop_s + window_s) for step in range(len(stream.scores)))
        windows = answer_windows(
            stream.scores, stream.levels_dbfs, spans_s, class_names, thresholds
        )
        detections = summarise(windows, EventMerger())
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


def _overlapped(spans: Sequence[Event | Detection], others: Sequence[Event | Detection]) -> int:
    return sum(
        any(other.start_s < span.end_s and span.start_s < other.end_s for other in others)
        for span in spans
    )
