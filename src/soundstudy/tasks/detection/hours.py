"""Says how many hours of sound a rate of false alarms needs, and where a study has too few."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from soundstudy.records.manifest import Clip, Manifest, Stream
from soundstudy.records.outcome import CLEAN_CLIPS, FoldResult, Outcome
from soundstudy.tasks.detection.tracks import absent_seconds
from soundstudy.tasks.held_out import Sides
from soundstudy.tasks.intervals import rate_interval

_REMEDY = (
    "Add sound to `negatives`, or write `unlabelled: background` for recordings in which every "
    "event is labelled."
)


@dataclass(frozen=True)
class Shortages:
    """The notes of a row whose test or validation sound is too short for its rate."""

    notes: list[str]


def hours_to_show(per_hour: float) -> float:
    """Returns the hours without a false alarm after which the whole interval is under the rate."""
    return rate_interval(0, 1)[1] / per_hour


def _tested_hours(streams: Iterable[Stream], class_names: Sequence[str]) -> float:
    """Returns the hours in which false alarms can be counted, for the class that has fewest."""
    streams = list(streams)
    return min(sum(absent_seconds(s, name) for s in streams) for name in class_names) / 3600


def advice(streams: Iterable[Stream], class_names: Sequence[str], per_hour: float) -> str:
    """Compares the hours that the rate needs with those that will be tested."""
    return _sentences(per_hour, _tested_hours(streams, class_names))


def _sentences(per_hour: float, hours: float) -> str:
    needed = hours_to_show(per_hour)
    said = (
        f"To show at most {_rate(per_hour)} takes {_hours(needed)} without a class and without a "
        f"false alarm, and the test sound has {_hours(hours)}."
    )
    return said if hours >= needed else f"{said} That is too little. {_REMEDY}"


def shortages(outcome: Outcome) -> Shortages:
    monitoring = outcome.settings["monitoring"]
    per_hour = monitoring["false_alarms_per_hour"]
    names = outcome.manifest.class_names
    notes = []
    clips = {clip for fold in outcome.folds for clip in fold.scored[CLEAN_CLIPS].clips}
    streams = [clip for clip in clips if isinstance(clip, Stream)]
    if (tested := _tested_hours(streams, names)) < hours_to_show(per_hour):
        notes.append(_sentences(per_hour, tested))
    if any(stream.unknown for stream in streams):
        notes.append(
            "Some time in the recordings is unlabelled or left out. It counts as no hours, and "
            "alarms there count as neither right nor false."
        )
    if monitoring["confidence"] != "auto":
        return Shortages(notes)
    chosen_on = min(
        _absent_hours(_threshold_clips(outcome.manifest, fold), name)
        for fold in outcome.folds
        for name in names
    )
    if not chosen_on:
        notes.append("No validation sound was free of a class, so its threshold was not chosen.")
    elif chosen_on * per_hour < 1:
        notes.append(
            f"The thresholds were chosen on as little as {_hours(chosen_on)} of sound, in which "
            f"{_rate(per_hour)} would not give one, so they are a guess."
        )
    return Shortages(notes)


def _threshold_clips(manifest: Manifest, fold: FoldResult) -> list[Clip]:
    """Returns the clips on which a fold's thresholds were chosen."""
    sides = Sides.of(manifest, fold.split)
    if fold.rehearsed_on:
        return [clip for clip in sides.seen if clip.digest in fold.rehearsed_on]
    return [*sides.validation, *sides.validation_negatives]


def _absent_hours(clips: Iterable[Clip], name: str) -> float:
    absent = (clip for clip in clips if name not in (clip.label, *clip.also, *clip.unsure))
    return sum({clip.digest: clip.duration_s for clip in absent}.values()) / 3600


def _rate(per_hour: float) -> str:
    return f"{per_hour:g} false alarm{'' if per_hour == 1 else 's'} an hour"


def _hours(hours: float) -> str:
    rounded = float(f"{hours:.2g}")
    return f"{rounded:g} hour{'' if rounded == 1 else 's'}"
