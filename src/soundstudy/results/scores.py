"""The scores of a classifier from its counts. They equal scikit-learn's."""

import numpy as np

from soundstudy.results.metrics import Counts, Floats


def share(part: Floats | Counts, whole: Floats | Counts) -> Floats:
    """NaN where there is nothing to take a share of."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)


def defined_mean(values: Floats, axis: int = -1) -> Floats:
    """The mean of the values that are not NaN."""
    return share(np.nansum(values, axis), np.isfinite(values).sum(axis))


def class_f1(hits: Floats | Counts, labelled: Floats | Counts, answered: Floats | Counts) -> Floats:
    """NaN for a class that is neither a label nor an answer, which macro F1 leaves out."""
    return share(2 * hits, labelled + answered)


def summarise(confusion: Counts) -> dict[str, float]:
    hits, labelled = confusion.diagonal(), confusion.sum(1)
    f1 = class_f1(hits, labelled, confusion.sum(0))
    accuracy = float(hits.sum() / labelled.sum())
    return {
        "accuracy": accuracy,
        "f1_micro": accuracy,  # the same thing, when each clip has one label
        "f1_macro": float(defined_mean(f1)),
        "f1_weighted": float(np.nansum(f1 * labelled) / labelled.sum()),
    }
