"""What a model answered for the test clips of one fold, beside their labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from soundstudy.records.manifest import Clip
from soundstudy.records.outcome import FoldResult, Outcome
from soundstudy.results.metrics import Counts, count_pairs, mean_scores, vote


@dataclass(frozen=True, eq=False)
class Predictions:
    result: FoldResult
    clips: list[Clip]
    class_names: tuple[str, ...]
    labels: Counts
    answers: Counts

    @property
    def confusion(self) -> Counts:
        return count_pairs(self.labels, self.answers, (len(self.class_names),) * 2)

    @property
    def window_hits(self) -> Counts:
        labels = np.repeat(self.labels, self.result.window_counts)
        return (self.result.scoring.scores.argmax(-1) == labels).astype(np.int64)


def predict(outcome: Outcome) -> list[Predictions]:
    class_names = outcome.manifest.class_names
    position = {name: index for index, name in enumerate(class_names)}
    folds = []
    for result in outcome.folds:
        clips = [outcome.manifest.clips[index] for index in result.split.test]
        labels = np.array([position[clip.label] for clip in clips], np.int64)
        answers = vote(result.scoring.scores, result.window_counts, outcome.voting)
        folds.append(Predictions(result, clips, class_names, labels, answers))
    return folds


def prediction_lines(folds: Sequence[Predictions]) -> Iterator[list[object]]:
    """A header, then one line for each clip and seed."""
    scores_header = [f"score {name}" for name in folds[0].class_names]
    yield ["clip", "source", "fold", "seed", "label", "answer", *scores_header]
    for fold in folds:
        result = fold.result
        scores = mean_scores(result.scoring.scores, result.window_counts).round(6).tolist()
        for clip, answer, clip_scores in zip(fold.clips, fold.answers, scores, strict=True):
            place = [clip.name, clip.source, result.split.fold, result.seed]
            yield [*place, clip.label, fold.class_names[answer], *clip_scores]
