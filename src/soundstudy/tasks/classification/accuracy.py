"""What a classifier answered for each test clip, and the figures that come from those answers.

The scores equal scikit-learn's.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from soundstudy.inference.decisions import Counts, count_pairs, decide, vote
from soundstudy.inference.gate import gated_levels
from soundstudy.records.bundle import Bundle
from soundstudy.records.manifest import Clip, Manifest
from soundstudy.records.outcome import CLEAN_CLIPS, FoldResult, Outcome, ScoredClips, TestSet
from soundstudy.tasks.intervals import (
    Estimate,
    Evidence,
    Floats,
    estimate,
    jackknife,
    jackknife_parts,
    unit_numbers,
)
from soundstudy.tasks.scores import FoldScores, Scores, mean


@dataclass(frozen=True)
class FoldAccuracy(FoldScores):
    clips: int
    accuracy: float
    f1_micro: float
    f1_macro: float
    f1_weighted: float
    window_accuracy: float
    accuracy_foreground: float | None
    accuracy_background: float | None
    majority_baseline: float
    validation_accuracy: float | None
    chosen_epoch: int | None
    checked_windows: int | None


@dataclass(frozen=True)
class ClassAccuracy:
    """One class's figures, from the confusion matrix summed over folds and seeds."""

    name: str
    clips: int
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class ClipScores(Scores):
    """A classifier's figures on one kind of sound, as means over folds and seeds."""

    accuracy: Estimate
    accuracy_std: float | None
    accuracy_seed_std: float | None
    f1_macro: Estimate
    window_accuracy: float | None
    coverage: float  # the share of windows that reach the confidence threshold
    covered_accuracy: float | None
    named_rate: float  # the share that reach the level threshold too
    classes: list[ClassAccuracy]
    folds: Sequence[FoldAccuracy]


# A tally's last two axes hold these three counts for each class.
_HITS, _LABELS, _ANSWERS = range(3)


@dataclass(frozen=True, eq=False)
class Predictions:
    """One fold's answers for some clips, and their labels, both as positions of classes."""

    result: FoldResult
    scored: ScoredClips
    class_names: tuple[str, ...]
    labels: Counts
    answers: Counts
    # F1 leaves out the classes that a second dataset lacks. Such an answer is still a mistake.
    judged: NDArray[np.bool_] | bool = True

    @property
    def hits(self) -> NDArray[np.bool_]:
        return self.labels == self.answers

    @property
    def confusion(self) -> Counts:
        return count_pairs(self.labels, self.answers, (len(self.class_names),) * 2)

    @property
    def window_hits(self) -> Counts:
        labels = np.repeat(self.labels, self.scored.window_counts)
        return (self.scored.scores.argmax(-1) == labels).astype(np.int64)


def predict(outcome: Outcome, test_set: TestSet = CLEAN_CLIPS) -> list[Predictions]:
    """Lets the windows of each clip vote, in every fold that was scored on these clips."""
    class_names = outcome.manifest.class_names
    position = {name: index for index, name in enumerate(class_names)}
    judged: NDArray[np.bool_] | bool = True
    if test_set.kind == "test_on":
        judged = np.isin(class_names, [clip.label for clip in outcome.manifest.test_on])
    folds = []
    for result in outcome.folds:
        if test_set not in result.scored:
            continue
        scored = result.scored[test_set]
        labels = np.array([position[clip.label] for clip in scored.clips], np.int64)
        answers = vote(scored.scores, scored.levels_dbfs, scored.window_counts, outcome.voting)
        folds.append(Predictions(result, scored, class_names, labels, answers, judged))
    return folds


def clip_scores(
    folds: Sequence[Predictions], manifest: Manifest, bundles: Sequence[Bundle], ranked_by: str
) -> ClipScores:
    by_fold = [fold_scores(fold, manifest) for fold in folds]
    clips = {clip for fold in folds for clip in fold.scored.clips}
    is_sure, is_named = [], []
    for fold, bundle in zip(folds, bundles, strict=True):
        scored = fold.scored
        thresholds = bundle.thresholds
        is_sure.append(scored.scores.max(-1) >= np.float32(thresholds.confidence))
        levels_dbfs = gated_levels(bundle, scored.levels_dbfs, scored.window_counts)
        is_named.append(decide(scored.scores, levels_dbfs, thresholds) >= 0)
    sure_hits = np.hstack([fold.window_hits for fold in folds])[np.hstack(is_sure)]
    if ranked_by == "f1_macro":
        chance = 1 / len({clip.label for clip in clips})  # by guessing in proportion
    else:
        chance = float(np.mean([fold.majority_baseline for fold in by_fold]))
    accuracy, f1_macro = accuracy_and_f1(folds, by_fold)
    return ClipScores(
        clips=len(clips),
        sources=len({clip.source or clip.name for clip in clips}),
        chance=chance,
        accuracy=accuracy,
        accuracy_std=_spread([(fold.fold, fold.accuracy) for fold in by_fold]),
        accuracy_seed_std=_spread([(fold.seed, fold.accuracy) for fold in by_fold]),
        f1_macro=f1_macro,
        window_accuracy=mean(fold.window_accuracy for fold in by_fold),
        coverage=float(np.hstack(is_sure).mean()),
        covered_accuracy=float(sure_hits.mean()) if len(sure_hits) else None,
        named_rate=float(np.hstack(is_named).mean()),
        classes=_class_scores(folds, Counter(clip.label for clip in clips)),
        folds=by_fold,
    )


def accuracy_and_f1(
    folds: Sequence[Predictions], by_fold: Sequence[FoldAccuracy]
) -> tuple[Estimate, Estimate]:
    of_accuracy, of_f1 = _evidence(folds)
    accuracy = float(np.mean([fold.accuracy for fold in by_fold]))
    f1_macro = float(np.mean([fold.f1_macro for fold in by_fold]))
    return estimate(accuracy, of_accuracy), estimate(f1_macro, of_f1)


def _ratio(part: Floats | Counts, whole: Floats | Counts) -> Floats:
    """Divides, and gives NaN where the whole is 0."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 1e-12)


def _tally(confusion: Counts) -> Floats:
    return np.array([confusion.diagonal(), confusion.sum(1), confusion.sum(0)], np.float64)


def _accuracy(tally: Floats) -> Floats:
    return _ratio(tally[..., _HITS, :].sum(-1), tally[..., _LABELS, :].sum(-1))


def _class_f1(tally: Floats) -> Floats:
    """Gives NaN for a class that is neither a label nor an answer, which macro F1 leaves out."""
    return _ratio(2 * tally[..., _HITS, :], tally[..., _LABELS, :] + tally[..., _ANSWERS, :])


def _f1_macro(tally: Floats) -> Floats:
    f1 = _class_f1(tally)
    return _ratio(np.nansum(f1, -1), np.isfinite(f1).sum(-1))


def _evidence(folds: Sequence[Predictions]) -> tuple[Evidence | None, Evidence | None]:
    """Returns the jackknife's evidence for accuracy and for macro F1.

    Each fold weighs the same, as it does in the mean, and seeds share their clips' weight.
    """
    clips: list[Clip] = list(dict.fromkeys(clip for fold in folds for clip in fold.scored.clips))
    position = {clip: at for at, clip in enumerate(clips)}
    units = unit_numbers(clips)
    parts = jackknife_parts(units)
    shape = parts.max() + 1, len(folds[0].class_names)
    tallies = np.zeros((shape[0], 3, shape[1]))
    labels = np.zeros(len(clips), int)
    weights = np.zeros(len(clips))
    for fold in folds:
        at = [position[clip] for clip in fold.scored.clips]
        weight = 1 / len(at)
        weights[at] += weight
        labels[at] = fold.labels
        hit_pairs = parts[at][fold.hits], fold.labels[fold.hits]
        tallies[:, _HITS] += weight * count_pairs(*hit_pairs, shape)
        tallies[:, _LABELS] += weight * count_pairs(parts[at], fold.labels, shape)
        tallies[:, _ANSWERS] += weight * count_pairs(parts[at], fold.answers, shape)
    tallies[:, _ANSWERS] *= folds[0].judged
    weights_in_class = weights / np.bincount(labels, weights)[labels]
    return (
        jackknife(_accuracy, tallies, units, weights),
        jackknife(_f1_macro, tallies, units, weights_in_class),
    )


def fold_scores(fold: Predictions, manifest: Manifest) -> FoldAccuracy:
    result, clips = fold.result, fold.scored.clips
    hits = list(zip(fold.hits, clips, strict=True))
    tally = _tally(fold.confusion)
    tally[_ANSWERS] *= fold.judged
    trained_on = Counter(manifest.clips[index].label for index in result.split.train)
    commonest = max(manifest.class_names, key=trained_on.__getitem__)
    return FoldAccuracy(
        fold=result.split.fold,
        seed=result.seed,
        clips=len(clips),
        accuracy=float(_accuracy(tally)),
        f1_micro=float(_accuracy(tally)),  # the same, when each clip has one label
        f1_macro=float(_f1_macro(tally)),
        f1_weighted=float(np.nansum(_class_f1(tally) * tally[_LABELS]) / len(clips)),
        window_accuracy=float(fold.window_hits.mean()),
        accuracy_foreground=mean(hit for hit, clip in hits if clip.salience == "foreground"),
        accuracy_background=mean(hit for hit, clip in hits if clip.salience == "background"),
        majority_baseline=float(np.mean([clip.label == commonest for clip in clips])),
        validation_accuracy=result.validation_accuracy,
        chosen_epoch=result.training.chosen_epoch if result.training else None,
        checked_windows=fold.scored.checked_windows or None,
    )


def _class_scores(folds: Sequence[Predictions], sizes: Counter[str]) -> list[ClassAccuracy]:
    tally = _tally(np.sum([fold.confusion for fold in folds], axis=0))
    hits, labelled, answered = tally
    by_class = np.transpose([_ratio(hits, answered), _ratio(hits, labelled), _class_f1(tally)])
    classes = []
    for name, scores in zip(folds[0].class_names, by_class, strict=True):
        precision, recall, f1 = (None if np.isnan(score) else float(score) for score in scores)
        classes.append(ClassAccuracy(name, sizes[name], precision, recall, f1))
    return classes


def _spread(accuracies: Sequence[tuple[int | None, float]]) -> float | None:
    """Returns the sample standard deviation of the mean accuracy of each fold, or of each seed."""
    numbers = dict.fromkeys(number for number, _ in accuracies)
    means = [np.mean([value for at, value in accuracies if at == number]) for number in numbers]
    return float(np.std(means, ddof=1)) if len(means) > 1 else None
