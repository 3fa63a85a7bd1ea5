"""The bootstrap over source recordings. Clips of one recording are not independent evidence."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from soundstudy.records.manifest import Clip
from soundstudy.results.metrics import Floats, count_pairs
from soundstudy.results.predictions import Predictions
from soundstudy.results.scores import class_f1, defined_mean, share

RESAMPLES = 2000
INTERVAL_QUANTILES = (0.025, 0.975)


def resample(folds: Sequence[Predictions]) -> dict[str, list[float]]:
    """Accuracy and macro F1, as means over folds and seeds, for each draw of the recordings.

    The draws depend on the test clips alone. Rows with the same test clips are therefore paired,
    and the difference of their lists is the bootstrap of their difference.
    """
    sources = sorted({source_of(clip) for fold in folds for clip in fold.clips})
    position = {source: index for index, source in enumerate(sources)}
    times_drawn = _draw(len(sources))
    accuracies, f1_macros = [], []
    for fold in folds:
        present, source_of_clip = np.unique(
            [position[source_of(clip)] for clip in fold.clips], return_inverse=True
        )
        weights = times_drawn[:, present].astype(np.float32)
        shape = (len(present), len(fold.class_names))
        hit = fold.labels == fold.answers
        hits, labelled, answered = (
            (weights @ counts.astype(np.float32)).astype(np.float64)
            for counts in (
                count_pairs(source_of_clip[hit], fold.labels[hit], shape),
                count_pairs(source_of_clip, fold.labels, shape),
                count_pairs(source_of_clip, fold.answers, shape),
            )
        )
        accuracies.append(share(hits.sum(1), labelled.sum(1)))
        f1_macros.append(defined_mean(class_f1(hits, labelled, answered)))
    return {
        "accuracy": defined_mean(np.array(accuracies), 0).round(6).tolist(),
        "f1_macro": defined_mean(np.array(f1_macros), 0).round(6).tolist(),
    }


def interval(resamples: Floats | Sequence[float]) -> Floats:
    """The low and high end of the 95% percentile interval, along the last axis."""
    return np.quantile(resamples, INTERVAL_QUANTILES, axis=-1)


def source_of(clip: Clip) -> str:
    return clip.source or clip.name


def _draw(source_count: int) -> NDArray[np.uint8]:
    # RandomState's stream is frozen, so rows made under different NumPy versions stay paired.
    random = np.random.RandomState(0)
    times_drawn = np.empty((RESAMPLES, source_count), np.uint8)
    for draw in times_drawn:
        drawn = random.randint(source_count, size=source_count, dtype=np.int64)
        draw[:] = np.bincount(drawn, minlength=source_count)
    return times_drawn
