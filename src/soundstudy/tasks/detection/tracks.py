"""Follows one class through scored streams, so that its alarms can be tried with many triggers."""

import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.decisions import STEPS, rule_of
from soundstudy.inference.events import Alarm, gap_windows
from soundstudy.inference.gate import gated_levels
from soundstudy.records.bundle import Bundle, Trigger
from soundstudy.records.manifest import Clip, Span, Stream
from soundstudy.records.outcome import ScoredClips
from soundstudy.tasks.matching import (
    SHORTEST_LABEL_S,
    Spans,
    as_spans,
    covered,
    match,
    seconds_under,
    unjudged,
    widened,
)


class Alarms(NamedTuple):
    """Says what one class's alarms did on a track, with one trigger."""

    found: NDArray[np.bool_]  # for each labelled event
    delays_s: NDArray[np.float64]  # from its onset to its alarm; NaN if it was not found
    false: Spans


def absent_seconds(stream: Stream, name: str, window_s: float = 0) -> float:
    """Returns the time in which an alarm of this class would be false."""
    if name in stream.unsure:
        return 0.0
    if not stream.events and not stream.unknown:
        return stream.sound_s
    own = as_spans(event for event in stream.events if event.label == name)
    unknown = unjudged(stream.unknown, stream.duration_s, window_s)
    left_s = stream.sound_s - seconds_under(np.vstack([own, unknown]))
    return left_s if left_s > 1e-6 else 0.0


class ClassTrack:
    """One class's scores and labels on a single time axis, with a pause between two streams."""

    def __init__(self, scored: ScoredClips, bundle: Bundle, position: int) -> None:
        self.name = bundle.class_names[position]
        self.streams = cast(tuple[Stream, ...], scored.clips)
        self._hop_s, self._window_s = bundle.hop_ms / 1000, bundle.window_ms / 1000
        self._gap_windows = gap_windows(bundle)
        # No event, and no widened label, then reaches from one stream into the next.
        pause = self._gap_windows + math.ceil((SHORTEST_LABEL_S + 4 * self._window_s) / self._hop_s)
        self._counts = counts = scored.window_counts
        pauses_before = pause * np.arange(len(counts))
        self._starts_s = (counts.cumsum() - counts + pauses_before) * self._hop_s
        self._windows = np.arange(counts.sum()) + pauses_before.repeat(counts)
        levels_dbfs = gated_levels(bundle, scored.levels_dbfs, counts)
        self._steps = rule_of(bundle).steps(scored.scores, levels_dbfs)[:, position]

        self.labelled: list[tuple[Stream, Span]] = []
        events = [np.zeros((0, 2))]
        unknown = [np.zeros((0, 2))]
        for stream, start_s in zip(self.streams, self._starts_s, strict=True):
            if own := [event for event in stream.events if event.label == self.name]:
                self.labelled += [(stream, event) for event in own]
                events.append(as_spans(own) + start_s)
            if stream.unknown and self.name not in stream.unsure:
                spans = unjudged(stream.unknown, stream.duration_s, self._window_s)
                unknown.append(spans + start_s)
        self.events, self._unknown = np.vstack(events), np.vstack(unknown)
        self._widened = widened(self.events, self._window_s)
        self._is_reviewed = np.array([self.name not in each.unsure for each in self.streams], bool)
        reviewed_s = sum(each.sound_s for each in self.streams if self.name not in each.unsure)
        self.hours = max(reviewed_s - seconds_under(self._unknown), 0) / 3600
        absent_s = (absent_seconds(each, self.name, self._window_s) for each in self.streams)
        self.absent_hours = sum(absent_s) / 3600

    def alarms(self, trigger: Trigger) -> Alarms:
        spans, raised_s = self._detections(trigger)
        right, false, found = match(spans, self._widened, self._unknown)
        # The first right detection that ends after an event has begun is the one that finds it.
        first = np.searchsorted(spans[right, 1], self._widened[:, 0], "right")
        delays_s = np.append(raised_s[right], np.nan)[first] - self.events[:, 0]
        false &= self._is_reviewed[self._stream_at(spans[:, 0])]
        return Alarms(found, np.where(found, delays_s.clip(0), np.nan), spans[false])

    def _detections(self, trigger: Trigger) -> tuple[Spans, NDArray[np.float64]]:
        """Returns the spans of the detected events, and the times of their alarms."""
        alarm = Alarm(trigger, self._gap_windows)
        holding = self._steps >= alarm.holding_steps
        heard = zip(self._windows[holding].tolist(), self._steps[holding].tolist(), strict=True)
        ended = [alarm.hear(window, steps) for window, steps in heard]
        ended.append(alarm.close())
        windows = [(run.first, run.last, run.raised) for run in ended if run]
        times_s = np.array(windows, float).reshape(-1, 3) * self._hop_s
        times_s[:, 1:] += self._window_s
        return times_s[:, :2], times_s[:, 2]

    def average_precision(self) -> float | None:
        """Returns the average precision over windows, or None if none holds the class.

        A window holds it if a label covers half of the window, or has its middle within it.
        """
        from sklearn.metrics import average_precision_score

        spans = (self._windows * self._hop_s)[:, None] + [0, self._window_s]
        short = self.events[np.diff(self.events).ravel() < self._window_s]
        middles = np.searchsorted(np.sort(short.mean(1)), spans)
        holds = (covered(spans, self.events) >= 0.5) | (middles[:, 1] > middles[:, 0])
        is_known = self._is_reviewed.repeat(self._counts) & (covered(spans, self._unknown) < 0.01)
        counted = holds | is_known
        if not holds.any():
            return None
        return float(average_precision_score(holds[counted], self._steps[counted]))

    def best_score(self, span: NDArray[np.float64]) -> float:
        """Returns the highest score among the windows that reach into a span."""
        first, end = np.searchsorted(self._windows, (span - [self._window_s, 0]) / self._hop_s)
        return round(int(self._steps[first:end].max(initial=0)) / STEPS, 4)

    def place_of(self, span: NDArray[np.float64]) -> tuple[Clip, float, float]:
        """Returns the recording or clip under the middle of a span, and its times in that file."""
        at = self._stream_at(span[:1])[0]
        stream = self.streams[at]
        span = span - self._starts_s[at] - stream.lead_s
        pieces = stream.pieces or (stream,)
        for clip in pieces:
            if clip is pieces[-1] or span.mean() < clip.duration_s:
                break
            span = span - clip.duration_s
        start_s, end_s = (clip.start_s + span.clip(0, clip.duration_s)).tolist()
        return clip, start_s, end_s

    def _stream_at(self, times_s: NDArray[np.float64]) -> NDArray[np.intp]:
        return np.searchsorted(self._starts_s, times_s + 1e-6, "right") - 1
