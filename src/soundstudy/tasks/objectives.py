"""What each task asks of a network: its last activation, its loss, and when an epoch is better.

`ops` is TensorFlow's module, which only `models` may import.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Positions = NDArray[np.int64]

_TINY = 1e-20
_SURE_MARGIN = 0.05  # from the score at which the answer would change


class Objective(Protocol):
    """What a network is trained for. Each class has a target, which is NaN if it is not known."""

    @property
    def activation(self) -> str:
        """Keras's name for the function that turns logits into scores."""

    @property
    def scenes(self) -> str:
        """The way in which training mixes sounds: `classes` or `events`."""

    @property
    def whole_clip_labels(self) -> bool:
        """Whether a clip's label holds for each of its windows."""

    def scores(self, logits: Floats) -> Floats:
        """Applies the activation."""

    def loss(self, ops: Any, targets: Any, scores: Any) -> Any: ...

    def hits(self, ops: Any, targets: Any, scores: Any) -> Any:
        """Says for each window whether its answer is right."""

    def judge(
        self, scores: Floats, clip_of_window: Positions, targets: Floats, balanced: bool
    ) -> tuple[float, dict[str, float]]:
        """Returns an epoch's score on the validation windows, and its training curves' points."""

    def agree(self, found: Floats, wanted: Floats) -> NDArray[np.bool_]:
        """Says for each window whether both give one answer, or `wanted` is too near to call."""

    def suits(self, scores: Floats) -> bool:
        """Says whether some windows' outputs could come from the task's activation."""


class OneOfMany:
    """A classifier shares a probability of 1 among the classes."""

    activation = "softmax"
    scenes = "classes"
    whole_clip_labels = True

    def scores(self, logits: Floats) -> Floats:
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def loss(self, ops: Any, targets: Any, scores: Any) -> Any:
        return -ops.reduce_mean(ops.reduce_sum(targets * ops.math.log(scores + _TINY), -1))

    def hits(self, ops: Any, targets: Any, scores: Any) -> Any:
        return ops.argmax(scores, -1) == ops.argmax(targets, -1)

    def judge(
        self, scores: Floats, clip_of_window: Positions, targets: Floats, balanced: bool
    ) -> tuple[float, dict[str, float]]:
        labels = targets.argmax(-1)
        votes = np.zeros(targets.shape)
        np.add.at(votes, clip_of_window, scores)
        # Without weights, the epoch that best knows the largest class would win.
        weights = 1 / np.bincount(labels)[labels] if balanced else None
        accuracy = float(np.average(votes.argmax(-1) == labels, weights=weights))
        labels = labels[clip_of_window]
        return accuracy, {
            "val_loss": -np.log(scores[np.arange(len(scores)), labels] + _TINY).mean(),
            "val_accuracy": accuracy,
            "val_window_accuracy": (scores.argmax(-1) == labels).mean(),
        }

    def agree(self, found: Floats, wanted: Floats) -> NDArray[np.bool_]:
        runner_up, best = np.sort(wanted)[:, -2:].T
        return (found.argmax(1) == wanted.argmax(1)) | (best - runner_up < _SURE_MARGIN)

    def suits(self, scores: Floats) -> bool:
        return bool((scores >= 0).all() and np.allclose(scores.sum(-1), 1, atol=0.02))


class EachAlone:
    """A detector gives each class a probability of its own."""

    activation = "sigmoid"
    scenes = "events"
    whole_clip_labels = False

    def scores(self, logits: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, -logits))

    def loss(self, ops: Any, targets: Any, scores: Any) -> Any:
        # Where nothing is known, the target is the score itself, which has no gradient.
        targets = ops.where(ops.math.is_nan(targets), ops.stop_gradient(scores), targets)
        present, absent = (ops.math.log(ops.maximum(p, _TINY)) for p in (scores, 1 - scores))
        return -ops.reduce_mean(ops.reduce_sum(targets * present + (1 - targets) * absent, -1))

    def hits(self, ops: Any, targets: Any, scores: Any) -> Any:
        return ~ops.reduce_any((scores - 0.5) * (targets - 0.5) < 0, -1)

    def judge(
        self, scores: Floats, clip_of_window: Positions, targets: Floats, balanced: bool
    ) -> tuple[float, dict[str, float]]:
        from sklearn.metrics import average_precision_score

        peaks = np.zeros_like(targets)
        np.maximum.at(peaks, clip_of_window, scores)
        precisions = [
            average_precision_score(wanted[np.isfinite(wanted)], peak[np.isfinite(wanted)])
            for wanted, peak in zip(targets.T, peaks.T, strict=True)
            if (wanted == 1).any()
        ]
        merit = float(np.mean(precisions or 0))
        loss = -np.nanmean(np.log(1 - np.abs(targets - peaks) + _TINY)) * targets.shape[1]
        return merit, {"val_loss": float(loss), "val_average_precision": merit}

    def agree(self, found: Floats, wanted: Floats) -> NDArray[np.bool_]:
        is_same = (found < 0.5) == (wanted < 0.5)
        is_close_call = abs(wanted - 0.5) < _SURE_MARGIN
        return np.all(is_same | is_close_call, -1)

    def suits(self, scores: Floats) -> bool:
        is_softmax = scores.shape[-1] > 1 and np.allclose(scores.sum(-1), 1, atol=1e-4)
        return bool(((scores >= 0) & (scores <= 1)).all() and not is_softmax)
