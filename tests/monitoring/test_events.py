from pathlib import Path

import numpy as np
import pytest

from soundstudy.monitoring.answers import summarise
from soundstudy.monitoring.events import EventCounts, EventMerger, stream_metrics
from soundstudy.records.bundle import Thresholds
from soundstudy.records.manifest import Clip, Event, Recording
from soundstudy.records.outcome import StreamResult
from tests.monitoring.tones import ANSWERS, NAMES, windows


def events(score, gap_s=1.0, **timing):
    merged = summarise(windows(score, **timing), EventMerger(gap_s))
    return [(event.label, event.start_s, event.end_s) for event in merged]


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        ("? .", []),
        ("lll", [("low", 0, 3)]),
        ("?llmm ", [("low", 1, 3), ("mid", 3, 5)]),
        ("l?l l?", [("low", 0, 5)]),
        ("l? l", [("low", 0, 1), ("low", 3, 4)]),
        ("lml", [("low", 0, 1), ("mid", 1, 2), ("low", 2, 3)]),
    ],
)
def test_windows_merge_across_short_pauses_but_not_across_another_class(score, expected):
    assert events(score) == expected


def test_a_hop_longer_than_the_window_does_not_split_an_event():
    assert events("lll", gap_s=0, hop_s=5) == [("low", 0, 11)]


def test_an_event_is_given_as_soon_as_its_pause_is_too_long():
    merger = EventMerger(1.0)
    assert [merger.add(window) is not None for window in windows("l????")] == [0, 0, 0, 1, 0]


def stream(score, *labelled):
    best = np.float32([np.arange(3) == max(ANSWERS[letter], 0) for letter in score])
    scores = best * np.float32([[0.4 if letter == "?" else 0.9] for letter in score])
    levels = np.float32([-80 if letter == " " else -20 for letter in score])
    whole = Clip(Path("street.wav"), "", duration_s=len(score))
    return StreamResult(Recording(whole, tuple(Event(*each) for each in labelled)), scores, levels)


def test_recall_and_false_alarms_equal_a_count_by_hand():
    streams = [
        stream("ll  ??  ll  mm  hh", ("low", 0.5, 1), ("low", 4, 6), ("mid", 14, 15)),
        stream("llllllllll        ", ("low", 0, 2), ("low", 5, 7), ("dropped", 0, 9)),
    ]
    counts = stream_metrics(streams, NAMES, Thresholds(0.5, -60), 1, 1, background_class="high")
    assert counts == {
        "low": EventCounts(events=4, found=3, false_alarms=1, hours=0.01),
        "mid": EventCounts(events=1, found=0, false_alarms=1, hours=0.01),
    }
    assert (counts["low"].recall, counts["low"].false_alarms_per_hour) == (0.75, 100)
    assert (counts["low"] + counts["mid"]).recall == 0.6


def test_rates_without_events_or_recordings_are_undefined():
    assert (EventCounts().recall, EventCounts().false_alarms_per_hour) == (None, None)
