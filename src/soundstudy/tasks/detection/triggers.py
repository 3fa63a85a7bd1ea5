"""Chooses a class's threshold and smoothing for a rate of false alarms."""

import math
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from soundstudy.records.bundle import MOST_SMOOTHED_WINDOWS, Trigger
from soundstudy.tasks.detection.tracks import ClassTrack

# Even steps of the logit. The highest is just under the highest score of an int8 graph.
_STEP = 0.1
THRESHOLDS = (1 / (1 + np.exp(-np.arange(5.5, -2.05, -_STEP)))).round(4).tolist()
_MOST_CAUTION = 1.5  # of the logit; more would find few events on the strength of a guess
# A longer false alarm counts as several, or an alarm that never stops would keep any rate.
_LONGEST_ALARM_S = 30
SMOOTHING_S = (0, 0.5, 1, 2)  # the time from the first of the averaged windows to the last


def choose_trigger(tracks: Sequence[ClassTrack], hop_ms: float, per_hour: float) -> Trigger:
    """Returns the trigger that finds most events, among those that keep the rate everywhere."""
    if not any(each.absent_hours for each in tracks):
        return Trigger()
    lengths = {min(1 + round(1000 * s / hop_ms), MOST_SMOOTHED_WINDOWS) for s in SMOOTHING_S}
    triggers = [_lowest(tracks, windows, per_hour) for windows in sorted(lengths)]

    def merit(trigger: Trigger) -> tuple[float, int]:
        found = sum(int(each.alarms(trigger).found.sum()) for each in tracks)
        return -_excess(tracks, trigger, per_hour), found

    hours = min(each.absent_hours for each in tracks if each.absent_hours)
    return _with_caution(max(triggers, key=merit), per_hour * hours)


def _with_caution(trigger: Trigger, allowed: float) -> Trigger:
    """Raises a threshold that was chosen on too little sound to allow even one false alarm.

    Such a threshold lies just above the highest false score, so as much new sound would give about
    one false alarm. Each unit of the logit makes them about e times rarer.
    """
    caution = min(max(-math.log(allowed), 0), _MOST_CAUTION)
    position = THRESHOLDS.index(trigger.threshold) - round(caution / _STEP)
    return Trigger(THRESHOLDS[max(position, 0)], trigger.windows)


def _lowest(tracks: Sequence[ClassTrack], windows: int, per_hour: float) -> Trigger:
    """Returns the lowest threshold that keeps the rate, or the highest if none does."""
    triggers = [Trigger(threshold, windows) for threshold in THRESHOLDS]
    kept = takewhile(lambda trigger: not _excess(tracks, trigger, per_hour), triggers)
    return [triggers[0], *kept][-1]


def _excess(tracks: Sequence[ClassTrack], trigger: Trigger, per_hour: float) -> float:
    """Counts the false alarms above the rate. Where n pass here, about n + 1 pass on new sound."""
    excess = 0.0
    for each in tracks:
        lengths_s = np.diff(each.alarms(trigger).false)
        count = np.ceil(lengths_s / _LONGEST_ALARM_S).sum()
        allowed = max(per_hour * each.absent_hours - 1, 0)
        excess += max(count - allowed, 0)
    return excess
