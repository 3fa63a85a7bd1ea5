"""A detector's figures: the events that it finds, how soon, and its false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from soundstudy.records.bundle import Bundle, Trigger
from soundstudy.records.outcome import FoldResult, Outcome, TestSet
from soundstudy.tasks.detection import curves
from soundstudy.tasks.detection.hours import hours_to_show
from soundstudy.tasks.detection.tracks import Alarms, ClassTrack
from soundstudy.tasks.intervals import Estimate, Floats, rate_of, share_of
from soundstudy.tasks.scores import FoldScores, Scores, mean


@dataclass(frozen=True)
class ClassAlarms:
    """One class's figures. Folds are pooled, and seeds, which hear the same sound, are averaged."""

    name: str
    events: int
    found: float
    recall: Estimate
    recall_foreground: float | None
    false_alarms: float
    hours: float  # in which the class is known to be absent
    false_alarms_per_hour: Estimate
    delay_s: float | None
    average_precision: float | None
    psds: float | None
    curve: list[list[float]]
    thresholds: list[float]  # of each fold and seed
    smoothing_windows: list[int]


@dataclass(frozen=True)
class FoldAlarms(FoldScores):
    clips: int
    event_recall: float | None
    false_alarms_per_hour: float | None
    validation_recall: float | None
    chosen_epoch: int | None


@dataclass(frozen=True)
class AlarmScores(Scores):
    event_recall: Estimate
    event_recall_foreground: float | None
    event_recall_background: float | None
    false_alarms: float
    hours: float
    false_alarms_per_hour: Estimate  # the sum of the classes' rates
    worst_false_alarms_per_hour: float | None
    false_alarm_limit: float
    keeps_rate: bool | None  # None if it is shown neither to keep nor to break the limit
    hours_needed: float  # without a false alarm, to show that the limit is kept
    delay_s: float | None
    average_precision: float | None
    psds: float | None
    composed: bool
    composed_events: int  # bare clips, which were laid in other sound
    events: list[ClassAlarms]
    recall_curve: list[list[float]]
    folds: Sequence[FoldAlarms]


@dataclass(frozen=True, eq=False)
class Trial:
    """One class of one fold's model, on some streams."""

    result: FoldResult
    track: ClassTrack
    trigger: Trigger

    @cached_property
    def alarms(self) -> Alarms:
        return self.track.alarms(self.trigger)

    @cached_property
    def counts_by_threshold(self) -> Floats:
        """The events found and the false alarms, at each of `CURVE_THRESHOLDS`."""
        triggers = (Trigger(each, self.trigger.windows) for each in curves.CURVE_THRESHOLDS)
        tried = map(self.track.alarms, triggers)
        return np.array([(alarms.found.sum(), len(alarms.false)) for alarms in tried], float)


def trials_of(outcome: Outcome, bundles: Sequence[Bundle], test_set: TestSet) -> list[Trial]:
    return [
        Trial(result, ClassTrack(result.scored[test_set], bundle, position), trigger)
        for result, bundle in zip(outcome.folds, bundles, strict=True)
        for position, trigger in enumerate(bundle.thresholds.triggers)
    ]


def alarm_scores(trials: Sequence[Trial], limit: float) -> AlarmScores:
    """Returns the figures of one kind of sound, for a limit of false alarms an hour."""
    names = dict.fromkeys(trial.track.name for trial in trials)
    by_class = [[trial for trial in trials if trial.track.name == name] for name in names]
    classes = [_class_alarms(own) for own in by_class]
    rates = [each.false_alarms_per_hour.value for each in classes]
    false_alarms = sum(each.false_alarms for each in classes)
    hours = _shared_hours(classes)
    curved = [at for at, each in enumerate(classes) if each.hours and each.events]
    labelled = {pair for trial in trials for pair in trial.track.labelled}
    composed_events = sum(bool(stream.pieces) for stream, _ in labelled)
    results = dict.fromkeys(trial.result for trial in trials)
    return AlarmScores(
        clips=sum(each.events for each in classes),
        sources=len({stream.source for stream, _ in labelled}),
        chance=0.0,
        event_recall=_recall(trials),
        event_recall_foreground=_recall_of("foreground", trials),
        event_recall_background=_recall_of("background", trials),
        false_alarms=false_alarms,
        hours=hours,
        false_alarms_per_hour=rate_of(false_alarms, hours),
        worst_false_alarms_per_hour=max((r for r in rates if r is not None), default=None),
        false_alarm_limit=limit,
        keeps_rate=_keeps_rate([each.false_alarms_per_hour for each in classes], limit),
        hours_needed=hours_to_show(limit),
        delay_s=_median_delay_s(trials),
        average_precision=mean(each.average_precision for each in classes),
        psds=curves.psds([_psds_curve(by_class[at]) for at in curved]),
        composed=bool(composed_events),
        composed_events=composed_events,
        events=classes,
        recall_curve=curves.mean_curve([np.array(classes[at].curve) for at in curved]),
        folds=[_fold_alarms([t for t in trials if t.result is result]) for result in results],
    )


def _keeps_rate(rates: Sequence[Estimate], limit: float) -> bool | None:
    """Gives a verdict only if whole intervals support it. A class without hours has no interval."""
    if any(rate.low is not None and rate.low > limit for rate in rates):
        return False
    if all(rate.high is not None and rate.high <= limit for rate in rates):
        return True
    return None


def _shared_hours(classes: Sequence[ClassAlarms]) -> float:
    """Returns the hours in which all the false alarms would give the sum of the classes' rates."""
    rated = [each for each in classes if each.hours]
    if rate := sum(each.false_alarms / each.hours for each in rated):
        return sum(each.false_alarms for each in rated) / rate
    return min((each.hours for each in rated), default=0)


def _class_alarms(trials: Sequence[Trial]) -> ClassAlarms:
    # The same sound comes again for each seed and, if it is a second dataset, for each fold.
    repeats = len(trials) / len({trial.track.streams for trial in trials})
    found = np.concatenate([trial.alarms.found for trial in trials])
    hours = sum(trial.track.absent_hours for trial in trials)
    false_alarms = sum(len(trial.alarms.false) for trial in trials)
    return ClassAlarms(
        name=trials[0].track.name,
        events=round(len(found) / repeats),
        found=int(found.sum()) / repeats,
        recall=_recall(trials),
        recall_foreground=_recall_of("foreground", trials),
        false_alarms=false_alarms / repeats,
        hours=hours / repeats,
        false_alarms_per_hour=rate_of(false_alarms / repeats, hours / repeats),
        delay_s=_median_delay_s(trials),
        average_precision=mean(trial.track.average_precision() for trial in trials),
        psds=curves.psds([_psds_curve(trials)]) if hours and len(found) else None,
        curve=_curve(trials, hours).round(4).tolist(),
        thresholds=[trial.trigger.threshold for trial in trials],
        smoothing_windows=[trial.trigger.windows for trial in trials],
    )


def _fold_alarms(trials: Sequence[Trial]) -> FoldAlarms:
    result = trials[0].result
    found = [hit for trial in trials for hit in trial.alarms.found]
    rated = [trial for trial in trials if trial.track.absent_hours]
    rates = [len(trial.alarms.false) / trial.track.absent_hours for trial in rated]
    return FoldAlarms(
        fold=result.split.fold,
        seed=result.seed,
        clips=len(found),
        event_recall=mean(found),
        false_alarms_per_hour=sum(rates) if rates else None,
        validation_recall=result.validation_accuracy,
        chosen_epoch=result.training.chosen_epoch if result.training else None,
    )


def _recall(trials: Sequence[Trial]) -> Estimate:
    counts = []
    for trial in trials:
        for (stream, _), found in zip(trial.track.labelled, trial.alarms.found, strict=True):
            counts.append((stream, int(found), 1))
    return share_of(counts)


def _recall_of(salience: str, trials: Sequence[Trial]) -> float | None:
    return mean(
        found
        for trial in trials
        for (_, event), found in zip(trial.track.labelled, trial.alarms.found, strict=True)
        if event.salience == salience
    )


def _curve(trials: Sequence[Trial], hours: float) -> Floats:
    found, false = np.sum([trial.counts_by_threshold for trial in trials], 0).T
    events = sum(len(trial.track.labelled) for trial in trials)
    return curves.curve_points(false, hours, found / max(events, 1))


def _psds_curve(trials: Sequence[Trial]) -> Floats:
    """Returns the curve for PSDS, which counts false alarms against all hours of sound."""
    return _curve(trials, sum(trial.track.hours for trial in trials))


def _median_delay_s(trials: Sequence[Trial]) -> float | None:
    delays_s = np.concatenate([trial.alarms.delays_s[trial.alarms.found] for trial in trials])
    return float(np.median(delays_s)) if len(delays_s) else None
