"""Gives each window one class, and lets the windows of a clip vote for its answer."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from soundstudy.inference.decisions import UNKNOWN, vote
from soundstudy.records.bundle import Bundle, Thresholds
from soundstudy.records.manifest import Clip, Dataset, Manifest
from soundstudy.records.outcome import CLEAN_CLIPS, Outcome, ScoredClips, TestSet, Voting
from soundstudy.spec.evaluation import Evaluation, Monitoring
from soundstudy.tasks.classification import accuracy, details, mistakes
from soundstudy.tasks.classification.examples import classification_examples
from soundstudy.tasks.classification.thresholds import Windows, choose_thresholds
from soundstudy.tasks.held_out import VALIDATION_STREET, Sides, Sound, Validation
from soundstudy.tasks.objectives import OneOfMany
from soundstudy.tasks.task import Line, Mistake, Targets, Task

# From this ratio of the largest class to the smallest, accuracy hides the small classes.
UNEQUAL_RATIO = 5
_LONGEST_CURVE_CLIP_S = 60
_NEGATIVES = TestSet("negatives")


class ClassificationTask(Task):
    keys = ("voting", "protocol", "keep_overall", "keep_correct", "target_accuracy")
    objective = OneOfMany()
    trains_as = "classification"
    report = "soundstudy.results.report.tasks.classification"
    mistakes_table = "predictions.csv"

    def examples(self, dataset: Dataset) -> Manifest:
        return classification_examples(dataset)

    def targets(self, clips: Sequence[Clip], class_names: Sequence[str]) -> Targets:
        labels = _positions(clips, class_names)
        is_own = np.reshape(labels, (-1, 1)) == np.arange(len(class_names))
        return Targets(labels, is_own.astype(np.float32))

    def validation_sound(self, manifest: Manifest, sides: Sides) -> dict[TestSet, Sound]:
        return {
            CLEAN_CLIPS: Sound(sides.validation),
            _NEGATIVES: Sound(sides.validation_negatives, is_stream=True),
        }

    def thresholds(
        self, bundle: Bundle, validation: Validation, monitoring: Monitoring
    ) -> Thresholds:
        # Scores are lower in a street, and enough right answers must still pass there.
        in_street = validation.scored.get(VALIDATION_STREET)
        sounds = [in_street] if in_street else list(validation.scored.values())
        labels = [
            np.repeat(_positions(each.clips, bundle.class_names), each.window_counts)
            for each in sounds
        ]
        windows = Windows(
            np.concatenate([each.scores for each in sounds]),
            np.concatenate([each.levels_dbfs for each in sounds]),
            np.concatenate(labels).astype(np.int64),
            trained_on=validation.origin == "trained on",
        )
        return choose_thresholds(windows, monitoring)

    def merit(self, bundle: Bundle, scored: ScoredClips, voting: Voting) -> float | None:
        labels = np.array(_positions(scored.clips, bundle.class_names))
        if not (labelled := labels != UNKNOWN).any():
            return None
        hits = vote(scored.scores, scored.levels_dbfs, scored.window_counts, voting) == labels
        return float(hits[labelled].mean())

    def test_sound(
        self, manifest: Manifest, sides: Sides, environments: Sequence[str], evaluation: Evaluation
    ) -> dict[TestSet, Sound]:
        tested = {(clip.path, clip.fold) for clip in sides.test}
        tested -= {(clip.path, clip.fold) for clip in sides.seen}
        wholes = [each.whole for each in manifest.recordings]
        wholes = [whole for whole in wholes if (whole.path, whole.fold) in tested]
        sound = {
            CLEAN_CLIPS: Sound(sides.test),
            TestSet("recordings"): Sound(wholes, is_stream=True),
            _NEGATIVES: Sound(sides.test_negatives, is_stream=True),
            TestSet("test_on"): Sound(manifest.test_on),
        }
        for name in environments:
            sound[TestSet("clips", name)] = Sound(sides.test)
        if environments:
            folds = manifest.folds if evaluation.folds == "all" else evaluation.folds
            count = math.ceil(evaluation.curve_clips / len(folds))
            sound[TestSet("curves")] = Sound(_from_each_class_in_turn(sides.test)[:count])
        return sound

    def ranking_metric(self, manifest: Manifest) -> str:
        sizes = Counter(clip.label for clip in manifest.clips).values()
        return "f1_macro" if sizes and max(sizes) >= UNEQUAL_RATIO * min(sizes) else "accuracy"

    def chief_metric(self, ranked_by: str) -> str:
        return "accuracy" if ranked_by == "f1_macro" else ranked_by

    def scores(
        self, outcome: Outcome, bundles: Sequence[Bundle], test_set: TestSet
    ) -> accuracy.ClipScores:
        folds = accuracy.predict(outcome, test_set)
        metric = self.ranking_metric(outcome.manifest)
        return accuracy.clip_scores(folds, outcome.manifest, bundles, metric)

    def details(self, outcome: Outcome, bundles: Sequence[Bundle]) -> details.ClassifierDetails:
        return details.classifier_details(outcome, bundles)

    def tables(self, outcome: Outcome) -> dict[str, Iterable[Sequence[object]]]:
        folds = accuracy.predict(outcome)
        return {
            self.mistakes_table: mistakes.prediction_lines(folds, outcome.voting),
            "confusion.csv": mistakes.confusion_lines(folds),
        }

    def mistakes(self, lines: Sequence[Line], manifest: Manifest) -> Iterator[Mistake | None]:
        return mistakes.confusions(lines, manifest)


def _positions(clips: Sequence[Clip], class_names: Sequence[str]) -> list[int]:
    position = {name: at for at, name in enumerate(class_names)}
    return [position.get(clip.label, UNKNOWN) for clip in clips]


def _from_each_class_in_turn(clips: Sequence[Clip]) -> list[Clip]:
    """Orders the clips so that any first few are balanced over the classes."""
    turns = {}
    taken = Counter[str]()
    for clip in sorted(clips, key=lambda clip: clip.digest):
        if clip.duration_s <= _LONGEST_CURVE_CLIP_S:
            turns[clip] = taken[clip.label]
            taken[clip.label] += 1
    return sorted(turns, key=turns.__getitem__)
