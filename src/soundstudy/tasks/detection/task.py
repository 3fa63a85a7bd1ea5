"""Gives each class a score of its own, and judges it by its events in streams of sound."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from soundstudy.records.bundle import Bundle, Thresholds, Trigger
from soundstudy.records.manifest import Clip, Dataset, Manifest
from soundstudy.records.outcome import CLEAN_CLIPS, Outcome, ScoredClips, TestSet, Voting
from soundstudy.spec.evaluation import Evaluation, Monitoring
from soundstudy.tasks.detection import alarms, hours, mistakes
from soundstudy.tasks.detection.examples import detection_examples
from soundstudy.tasks.detection.streams import as_stream, in_stretches, streams_of
from soundstudy.tasks.detection.tracks import ClassTrack
from soundstudy.tasks.detection.triggers import choose_trigger
from soundstudy.tasks.held_out import AUDIBLE_DBFS, VALIDATION_STREET, Sides, Sound, Validation
from soundstudy.tasks.objectives import EachAlone
from soundstudy.tasks.scores import mean
from soundstudy.tasks.task import Line, Mistake, Targets, Task

_WINDOWS_IN_ALL = 200_000


class DetectionTask(Task):
    keys = ("false_alarms_per_hour", "not_reviewed")
    # A short event that falls on the edge of one window then lies well inside the next.
    window_overlap = 0.5
    needs_validation = True
    dataset_defaults: ClassVar[Mapping[str, Any]] = {"tags": True, "other_classes": "negatives"}
    model_defaults: ClassVar[Mapping[str, Any]] = {
        "training": {
            "environments": 0.7,
            "quiet_db": 25,
            "reuse": 16,
            "shift_semitones": 2,
            "invented": 0.1,
            # Hours of negatives would otherwise make each epoch long.
            "windows_per_epoch": lambda recipe: max(_WINDOWS_IN_ALL // recipe.epochs, 2),
        },
        "fine_tune": True,  # in a street it finds twice the events that a frozen network does
        "fine_tune_share": 0.6,
    }
    objective = EachAlone()
    trains_as = "detection"
    report = "soundstudy.results.report.tasks.detection"
    mistakes_table = "mistakes.csv"

    def examples(self, dataset: Dataset) -> Manifest:
        return detection_examples(dataset)

    def obstacle(self, manifest: Manifest) -> str | None:
        if len(manifest.class_names) > 1 or manifest.negatives:
            return None
        return (
            f"Dataset '{manifest.name}' has only sound of '{manifest.class_names[0]}'. Give it "
            "`negatives`, which are recordings without that sound, or `unlabelled: background` if "
            "every event in its recordings is labelled."
        )

    def advice(
        self, manifest: Manifest, monitoring: Monitoring, folds: Sequence[int] | None = None
    ) -> list[str]:
        folds = folds or manifest.folds
        tested = [clip for clip in (*manifest.clips, *manifest.negatives) if clip.fold in folds]
        streams = streams_of(tested, manifest.recordings)
        said = hours.advice(streams, manifest.class_names, monitoring.false_alarms_per_hour)
        return [self.obstacle(manifest) or said]

    def for_training(self, sides: Sides) -> Sides:
        """Adds the negatives to the clips, as examples in which every class is absent."""
        train = sides.train + sides.train_negatives
        validation = sides.validation + sides.validation_negatives
        return Sides(train, validation, sides.test + sides.test_negatives, [], [], [])

    def targets(self, clips: Sequence[Clip], class_names: Sequence[str]) -> Targets:
        position = {name: at for at, name in enumerate(class_names)}
        scores = np.zeros((len(clips), len(class_names)), np.float32)
        for row, clip in zip(scores, clips, strict=True):
            row[[position[name] for name in clip.unsure if name in position]] = np.nan
            row[[position[name] for name in (clip.label, *clip.also) if name in position]] = 1
        return Targets([position.get(clip.label, len(position)) for clip in clips], scores)

    def bundle_fields(self, class_count: int) -> dict[str, Any]:
        thresholds = Thresholds(triggers=(Trigger(),) * class_count)
        return super().bundle_fields(class_count) | {"thresholds": thresholds}

    def validation_sound(self, manifest: Manifest, sides: Sides) -> dict[TestSet, Sound]:
        streams = streams_of(self.for_training(sides).validation, manifest.recordings)
        return {
            CLEAN_CLIPS: Sound(streams, is_stream=True),
            VALIDATION_STREET: Sound(in_stretches(streams), is_stream=True),
        }

    def as_tested(self, clip: Clip) -> Clip:
        return as_stream(clip)

    def thresholds(
        self, bundle: Bundle, validation: Validation, monitoring: Monitoring
    ) -> Thresholds:
        # A faint event matters, and a dataset cannot say how faint the sensor will hear one.
        level_dbfs = monitoring.level_threshold(auto_dbfs=AUDIBLE_DBFS)
        gated = replace(bundle.thresholds, level_dbfs=level_dbfs)
        if monitoring.confidence == "none":
            return gated
        if monitoring.confidence != "auto":
            return gated.with_confidence(monitoring.confidence)
        bundle = replace(bundle, thresholds=gated)
        triggers = []
        for position in range(len(bundle.class_names)):
            tracks = [ClassTrack(each, bundle, position) for each in validation.scored.values()]
            triggers.append(choose_trigger(tracks, bundle.hop_ms, monitoring.false_alarms_per_hour))
        return replace(gated, triggers=tuple(triggers))

    def merit(self, bundle: Bundle, scored: ScoredClips, voting: Voting) -> float | None:
        found = []
        for position, trigger in enumerate(bundle.thresholds.triggers):
            found += ClassTrack(scored, bundle, position).alarms(trigger).found.tolist()
        return mean(found)

    def test_sound(
        self, manifest: Manifest, sides: Sides, environments: Sequence[str], evaluation: Evaluation
    ) -> dict[TestSet, Sound]:
        streams = streams_of(self.for_training(sides).test, manifest.recordings)
        second = streams_of(manifest.test_on, manifest.recordings)
        sound = {
            CLEAN_CLIPS: Sound(streams, is_stream=True),
            TestSet("test_on"): Sound(second, is_stream=True),
        }
        for name in environments:
            sound[TestSet("clips", name)] = Sound(in_stretches(streams), is_stream=True)
        return sound

    def ranking_metric(self, manifest: Manifest) -> str:
        return "event_recall"

    def scores(
        self, outcome: Outcome, bundles: Sequence[Bundle], test_set: TestSet
    ) -> alarms.AlarmScores:
        limit = outcome.settings["monitoring"]["false_alarms_per_hour"]
        return alarms.alarm_scores(alarms.trials_of(outcome, bundles, test_set), limit)

    def details(self, outcome: Outcome, bundles: Sequence[Bundle]) -> hours.Shortages:
        return hours.shortages(outcome)

    def tables(self, outcome: Outcome) -> dict[str, Iterable[Sequence[object]]]:
        return {self.mistakes_table: mistakes.mistake_lines(outcome)}

    def mistakes(self, lines: Sequence[Line], manifest: Manifest) -> Iterator[Mistake | None]:
        return mistakes.alarm_errors(lines, manifest)
