"""From the scores of windows to an answer for each clip."""

import numpy as np
from numpy.typing import NDArray

from soundstudy.records.outcome import Voting

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]


def mean_scores(scores: NDArray[np.float32], window_counts: Counts) -> Floats:
    """(windows, classes) to (clips, classes). Every clip has at least one window."""
    if not len(window_counts):
        return np.zeros((0, scores.shape[-1]))
    starts = np.cumsum(window_counts) - window_counts
    return np.add.reduceat(scores, starts, dtype=np.float64) / np.reshape(window_counts, (-1, 1))


def vote(scores: NDArray[np.float32], window_counts: Counts, voting: Voting) -> Counts:
    """Each clip's class position. A tie of votes goes to the higher mean score."""
    means = mean_scores(scores, window_counts)
    if voting == "mean":
        return means.argmax(-1)
    clip_of_window = np.repeat(np.arange(len(means)), window_counts)
    votes = count_pairs(clip_of_window, scores.argmax(-1), means.shape)
    return np.where(votes == votes.max(-1, keepdims=True), means, -np.inf).argmax(-1)


def count_pairs(rows: Counts, columns: Counts, shape: tuple[int, ...]) -> Counts:
    """How often each pair occurs: a confusion matrix, when given labels and answers."""
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape)
