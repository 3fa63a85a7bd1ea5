"""What YAMNet makes of any stretch of a training clip. Fitted on those clips and no others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.models.backbone import FRONTEND, Backbone, Embeddings

EXTRACTOR = Embeddings(Backbone(), hop_samples=8000)
COMPONENTS = 128

_HOP_S = EXTRACTOR.hop_samples / FRONTEND.sample_rate_hz
_WINDOW_S = FRONTEND.window_samples / FRONTEND.sample_rate_hz
_MAX_FITTED_CLIPS = 3000
_MAX_FITTED_WINDOWS_PER_CLIP = 10
# Strong regularisation, so that the teacher's answers on its own training clips stay soft.
_PENALTY = 0.1


class Teacher:
    def __init__(
        self,
        embeddings: Sequence[NDArray[Any]],
        labels: NDArray[np.int64],
        class_count: int,
        rng: np.random.Generator,
    ) -> None:
        fitted = rng.permutation(len(embeddings))[:_MAX_FITTED_CLIPS]
        parts = [embeddings[clip] for clip in fitted]
        parts = [part[:: -(-len(part) // _MAX_FITTED_WINDOWS_PER_CLIP)] for part in parts]
        sample = _compressed(np.concatenate(parts))
        mean, projection = _principal_components(sample)
        sample_labels = np.repeat(labels[fitted], [len(part) for part in parts])
        self._weights, self._bias = _classifier(
            (sample - mean) @ projection, sample_labels, class_count
        )
        self._counts = np.array([len(clip) for clip in embeddings])
        self._firsts = self._counts.cumsum() - self._counts
        self._reduced = np.concatenate(
            [((_compressed(clip) - mean) @ projection).astype(np.float16) for clip in embeddings]
        )

    def __call__(
        self, clips: NDArray[np.int64], starts_s: NDArray[Any], lengths_s: NDArray[Any]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Class probabilities and reduced embeddings, averaged over the windows in each span."""
        slack_s = lengths_s - _WINDOW_S
        points = 1 + int(np.ceil(max(slack_s.max(), 0) / _HOP_S))
        middles_s = (starts_s + slack_s / 2)[:, None]
        times_s = middles_s + np.maximum(slack_s, 0)[:, None] * np.linspace(-0.5, 0.5, points)
        positions = np.clip(times_s / _HOP_S, 0, self._counts[clips, None] - 1)
        before, after = (
            self._reduced[self._firsts[clips, None] + nearest(positions).astype(int)]
            for nearest in (np.floor, np.ceil)
        )
        share = (positions % 1).astype(np.float32)[..., None]
        embeddings = ((1 - share) * before + share * after).mean(1)
        logits = embeddings @ self._weights + self._bias
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True), embeddings


def _compressed(embeddings: NDArray[Any]) -> NDArray[np.float32]:
    """They are sparse and heavy-tailed, and a few large values would fill the whole loss."""
    return np.sqrt(np.maximum(embeddings, 0, dtype=np.float32))


def _principal_components(
    sample: NDArray[np.float32],
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The mean, and a projection that whitens halfway and gives a mean variance of 1."""
    mean = sample.mean(0)
    centred = sample - mean
    variances, directions = np.linalg.eigh(centred.T @ centred / len(sample))
    spreads = np.sqrt(np.maximum(variances[-COMPONENTS:], 1e-4 * variances[-1] + 1e-12))
    return mean, directions[:, -COMPONENTS:] / np.sqrt(spreads * spreads.mean())


def _classifier(
    inputs: NDArray[np.float32], labels: NDArray[np.int64], class_count: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    from sklearn.linear_model import LogisticRegression

    weights = np.zeros((inputs.shape[1], class_count), np.float32)
    bias = np.full(class_count, -100, np.float32)  # for classes without training clips
    present = np.unique(labels)
    bias[present] = 0
    if len(present) > 1:
        # The penalty grows with the sample, so that softness does not depend on its size.
        fitted = LogisticRegression(C=1 / (_PENALTY * len(labels)), max_iter=1000)
        fitted.fit(inputs, labels)
        # Of two classes, only the second gets weights.
        scored = present[-len(fitted.coef_) :]
        weights[:, scored], bias[scored] = fitted.coef_.T, fitted.intercept_
    return weights, bias
