"""Writes a classifier's answer for each test clip as a table, and reads its mistakes back."""

from collections.abc import Iterator, Sequence

import numpy as np

from soundstudy.inference.decisions import mean_scores, vote_weights
from soundstudy.records.manifest import Manifest
from soundstudy.records.outcome import Voting
from soundstudy.tasks.classification.accuracy import Predictions
from soundstudy.tasks.task import Line, Mistake

_SCORE = "score "  # starts the name of each class's column


def prediction_lines(folds: Sequence[Predictions], voting: Voting) -> Iterator[list[object]]:
    """Yields a header, then one line for each clip and seed."""
    scores_header = [_SCORE + name for name in folds[0].class_names]
    yield ["clip", "source", "fold", "seed", "label", "answer", *scores_header]
    for fold in folds:
        scored = fold.scored
        weights = vote_weights(scored.levels_dbfs, voting)
        scores = mean_scores(scored.scores, scored.window_counts, weights).round(6).tolist()
        for clip, answer, clip_scores in zip(scored.clips, fold.answers, scores, strict=True):
            place = [clip.name, clip.source, fold.result.split.fold, fold.result.seed]
            yield [*place, clip.label, fold.class_names[answer], *clip_scores]


def confusion_lines(folds: Sequence[Predictions]) -> Iterator[list[object]]:
    names = folds[0].class_names
    counts = np.sum([fold.confusion for fold in folds], axis=0).tolist()
    yield ["label \\ answer", *names]
    for name, line in zip(names, counts, strict=True):
        yield [name, *line]


def confusions(lines: Sequence[Line], manifest: Manifest) -> Iterator[Mistake | None]:
    """Yields each wrong answer. The worst is the one whose score leads its label's by most."""
    clips = {(clip.name, clip.label): clip for clip in manifest.clips}
    for line in lines:
        label, answer = line["label"], line["answer"]
        if label == answer:
            continue
        if not (clip := clips.get((line["clip"], label))):
            yield None
            continue
        columns = [key for key in line if key.startswith(_SCORE)]
        scores = {key.removeprefix(_SCORE): float(line[key]) for key in columns}
        yield Mistake(
            kind="",
            order=(False, scores[label] - scores[answer]),
            clip=clip,
            start_s=clip.start_s,
            end_s=clip.start_s + clip.duration_s,
            label=label,
            title=f"Labelled {label}, heard as {answer}",
            details=f"Fold {line['fold']}.",
            scores=scores,
        )
