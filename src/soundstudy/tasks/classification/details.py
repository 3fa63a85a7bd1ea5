"""The figures that a classifier's row has only once, such as its curves and its events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.decisions import decide
from soundstudy.inference.events import EventFinder, FoundEvent
from soundstudy.inference.gate import Gate
from soundstudy.records.bundle import Bundle
from soundstudy.records.manifest import Manifest
from soundstudy.records.outcome import CURVE_STEPS, Outcome, ScoredClips, TestSet
from soundstudy.tasks.classification.accuracy import Predictions, fold_scores, predict
from soundstudy.tasks.intervals import Estimate, share_of
from soundstudy.tasks.matching import as_spans, match, seconds_under, unjudged, widened
from soundstudy.tasks.scores import mean

COVERAGE_STEPS = 40
Scored = Sequence[tuple[ScoredClips, Bundle]]  # for each fold and seed


@dataclass(frozen=True)
class EventCounts:
    """Says how a class's events were found in whole recordings. Seeds are pooled."""

    name: str
    events: int
    found: int
    false_alarms: int
    hours: float
    recall: float | None
    false_alarms_per_hour: float


@dataclass(frozen=True)
class ClassifierDetails:
    f1_micro: float | None
    f1_weighted: float | None
    accuracy_foreground: float | None
    accuracy_background: float | None
    majority_baseline: float | None
    validation_accuracy: float | None
    confusion: list[list[int]]
    coverage_curve: list[dict[str, float]]
    curves: dict[str, Any] | None
    unknown_rate: Estimate
    events: list[EventCounts] | None
    event_recall: float | None
    false_alarms_per_hour: float | None


def classifier_details(outcome: Outcome, bundles: Sequence[Bundle]) -> ClassifierDetails:
    def scored(test_set: TestSet) -> Scored:
        pairs = zip(outcome.folds, bundles, strict=True)
        return [(fold.scored[test_set], own) for fold, own in pairs if test_set in fold.scored]

    manifest = outcome.manifest
    folds = predict(outcome)
    by_fold = [fold_scores(fold, manifest) for fold in folds]
    events = event_counts(scored(TestSet("recordings")), manifest)
    labelled = sum(each.events for each in events)
    return ClassifierDetails(
        f1_micro=mean(fold.f1_micro for fold in by_fold),
        f1_weighted=mean(fold.f1_weighted for fold in by_fold),
        accuracy_foreground=mean(fold.accuracy_foreground for fold in by_fold),
        accuracy_background=mean(fold.accuracy_background for fold in by_fold),
        majority_baseline=mean(fold.majority_baseline for fold in by_fold),
        validation_accuracy=mean(fold.validation_accuracy for fold in by_fold),
        confusion=np.sum([fold.confusion for fold in folds], axis=0).tolist(),
        coverage_curve=_coverage_curve(folds),
        curves=_level_and_noise_curves(outcome),
        unknown_rate=_unknown_rate(scored(TestSet("negatives")), manifest),
        events=events or None,
        event_recall=sum(each.found for each in events) / labelled if labelled else None,
        false_alarms_per_hour=sum(e.false_alarms_per_hour for e in events) if events else None,
    )


def _coverage_curve(folds: Sequence[Predictions]) -> list[dict[str, float]]:
    """Returns how often test windows are right, among those that reach a confidence threshold."""
    confidence = np.concatenate([fold.scored.scores.max(-1) for fold in folds])
    hits = np.concatenate([fold.window_hits for fold in folds])
    shares = np.arange(COVERAGE_STEPS) / COVERAGE_STEPS
    return [
        {
            "confidence": float(threshold),
            "coverage": float((confidence >= threshold).mean()),
            "accuracy": float(hits[confidence >= threshold].mean()),
        }
        for threshold in np.unique(np.quantile(confidence, shares, method="lower"))
    ]


def _level_and_noise_curves(outcome: Outcome) -> dict[str, Any] | None:
    """Returns the accuracy of one sample of clips when clean, and at each level and SNR."""
    if not (folds := predict(outcome, TestSet("curves"))):
        return None
    hits = np.hstack([fold.hits.reshape(len(CURVE_STEPS), -1) for fold in folds])
    sample = {(fold.result, clip) for fold in folds for clip in fold.scored.clips}
    clean = [
        hit
        for fold in predict(outcome)
        for clip, hit in zip(fold.scored.clips, fold.hits, strict=True)
        if (fold.result, clip) in sample
    ]
    curves: dict[str, Any] = {"clips": hits.shape[1], "clean": float(np.mean(clean))}
    for (key, value), accuracy in zip(CURVE_STEPS, hits.mean(1).tolist(), strict=True):
        curves.setdefault(key, []).append([value, accuracy])
    return curves


def event_counts(streams: Scored, manifest: Manifest) -> list[EventCounts]:
    """Scores held-out recordings by the events that `study classify` gives."""
    names = [name for name in manifest.class_names if name != manifest.background_class]
    recordings = {recording.whole: recording for recording in manifest.recordings}
    counts = np.zeros((len(names), 3), int)  # labelled events, those found, and false alarms
    hours = 0.0
    for scored, bundle in streams:
        window_s = bundle.window_ms / 1000
        for whole, scores, levels_dbfs in scored.by_clip():
            detections = _detections(bundle, scores, levels_dbfs)
            recording = recordings[whole]
            events = recording.events
            unknown = unjudged(recording.stretches("unknown"), whole.duration_s, window_s)
            hours += (whole.duration_s - seconds_under(unknown)) / 3600
            for name, count in zip(names, counts, strict=True):
                position = bundle.class_names.index(name)
                detected = as_spans(each for each in detections if each.position == position)
                labelled = as_spans(each for each in events if each.label == name)
                matched = match(detected, widened(labelled, window_s), unknown)
                count += len(labelled), matched.found.sum(), matched.false.sum()
    if not hours:
        return []
    return [
        EventCounts(
            name, events, found, false, hours, found / events if events else None, false / hours
        )
        for name, (events, found, false) in zip(names, counts.tolist(), strict=True)
    ]


def _detections(
    bundle: Bundle, scores: NDArray[np.float32], levels_dbfs: NDArray[np.float32]
) -> list[FoundEvent]:
    finder = EventFinder(bundle)
    gated_dbfs = Gate(bundle).levels(levels_dbfs).tolist()
    detections = []
    for window_scores, level_dbfs in zip(scores, gated_dbfs, strict=True):
        detections += finder.add(window_scores, level_dbfs)
    return detections + finder.finish()


def _unknown_rate(negatives: Scored, manifest: Manifest) -> Estimate:
    """Returns the share of negative windows that get no class, or the background class."""
    is_named = np.array([name != manifest.background_class for name in manifest.class_names])
    counts = []
    for scored, bundle in negatives:
        for clip, scores, levels_dbfs in scored.by_clip():
            answers = decide(scores, Gate(bundle).levels(levels_dbfs), bundle.thresholds)
            named = is_named[answers[answers >= 0]].sum()
            counts.append((clip, len(answers) - named, len(answers)))
    return share_of(counts)
