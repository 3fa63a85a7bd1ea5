"""A head's batches, drawn from the takes that were embedded once for all folds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.models.family import Examples
from soundstudy.models.pretrained.backbone import Backbone
from soundstudy.models.recipe import HeadRecipe
from soundstudy.models.training.sampling import Batch, Positions, Sampler, arrays_of
from soundstudy.models.training.takes import CLEAN_TAKE, FAINTNESS, LEVEL
from soundstudy.tasks.objectives import Objective

Floats = NDArray[np.float32]

# These are shares of a batch, where there is such sound. The rest has a class.
SHARES = {  # by an objective's `scenes`
    "classes": {"negative": 0.15, "faint": 0.08, "unrelated": 0.45},
    # Between an event's loud parts a detector may or may not hear it, so those teach nothing.
    "events": {"negative": 0.4, "unrelated": 0.4},
}
# An int8 score ends at 255/256. A head that is taught certainty puts its mistakes there too, where
# no threshold can part them from right answers.
SUREST = 0.9
_UNSURE_DB = 10  # a window that is this much fainter than `quiet_db` still may hold its class
_HALF_ODDS_DB = 9  # a window that is this much fainter than another is drawn half as often
_LIKELY_SHARE = 0.03  # of the unrelated sounds, which are too like a class to be called none
_SAMPLED_WINDOWS = 2000


class TakeSampler(Sampler):
    """Validation and calibration get a clip's clean windows, and training gets all its takes."""

    recipe: HeadRecipe

    def __init__(self, examples: Examples, backbone: Backbone, objective: Objective) -> None:
        super().__init__(examples, "takes")
        self._backbone, self._objective = backbone, objective

    def inputs(self, windows: Positions) -> Floats:
        return super().inputs(windows)[:, :LEVEL]

    def batches(self, size: int, steps: int, rng: np.random.Generator) -> Iterator[Batch]:
        class_count = self.targets.shape[1]
        no_class = self._objective.scores(np.full(class_count, -30, np.float32))
        negatives = arrays_of(self.negatives, "takes") if self.negatives else []
        windows = _Windows(self._arrays + negatives)
        targets = np.vstack([self.targets, np.tile(no_class, (len(negatives), 1))])
        pools = self._pools(windows, len(negatives))
        unrelated = self._unrelated(windows, pools["labelled"], rng)
        shares = SHARES[self._objective.scenes]
        counts: dict[str, int] = {
            name: int(shares[name] * size)
            for name in ("negative", "faint")
            if name in shares and pools[name].any()
        }
        unrelated_count = int(shares["unrelated"] * size) if len(unrelated) else 0
        counts["labelled"] = size - unrelated_count - sum(counts.values())
        totals = {name: pools[name].cumsum() for name in counts}
        for _ in range(steps):
            drawn = {name: _draw(totals[name], count, rng) for name, count in counts.items()}
            faint = drawn.pop("faint", np.zeros(0, np.int64))
            known = np.concatenate(list(drawn.values()))
            own = windows.embeddings(np.concatenate([known, faint]))
            inputs = np.vstack([own, rng.choice(unrelated, unrelated_count)])
            wanted = np.tile(no_class, (size, 1))
            wanted[: len(known)] += SUREST * (targets[windows.clips[known]] - no_class)
            if self.recipe.mixup:
                blend = rng.beta(self.recipe.mixup, self.recipe.mixup, (size, 1)).astype(np.float32)
                others = rng.permutation(size)
                inputs += blend * (inputs[others] - inputs)
                wanted += blend * (wanted[others] - wanted)
            yield Batch(inputs, wanted)

    def _pools(self, windows: "_Windows", negative_count: int) -> dict[str, NDArray[np.float64]]:
        """Returns each window's odds of being drawn for each part of a batch."""
        recipe, class_count = self.recipe, self.targets.shape[1]
        labels = np.concatenate([self.labels, np.full(negative_count, class_count)])
        has_class = labels[windows.clips] < class_count
        quiet_db = recipe.quiet_db or np.inf
        labelled = (has_class & (windows.faintness_db <= quiet_db)).astype(np.float64)
        labelled *= 0.5 ** (windows.faintness_db / _HALF_ODDS_DB)
        # Every take counts alike, however many of its windows are loud.
        labelled /= np.maximum(np.bincount(windows.takes, labelled), 1)[windows.takes]
        with_class = self.labels[self.labels < class_count]
        if recipe.balances(with_class):
            labelled /= np.bincount(labels)[labels[windows.clips]]
        faint = has_class & (windows.faintness_db > quiet_db + _UNSURE_DB)
        pools = {"labelled": labelled, "negative": 1.0 * ~has_class, "faint": 1.0 * faint}
        shares = np.array([recipe.environments, 1 - recipe.environments])
        for odds in pools.values():
            is_clean = windows.is_clean.astype(np.int64)
            odds *= (shares / np.maximum(np.bincount(is_clean, odds, 2), 1e-9))[is_clean]
        return pools

    def _unrelated(
        self, windows: "_Windows", odds: NDArray[np.float64], rng: np.random.Generator
    ) -> Floats:
        """Returns embeddings of other sounds, less those that are most like a class."""
        drawn = _draw(odds.cumsum(), _SAMPLED_WINDOWS, rng)
        sample, labels = windows.embeddings(drawn), self.labels[windows.clips[drawn]]
        others = self._backbone.varied_embeddings()
        middle = others.mean(0)
        centres = np.array([sample[labels == label].mean(0) for label in np.unique(labels)])
        likeness = (_directions(others - middle) @ _directions(centres - middle).T).max(1)
        return others[likeness < np.quantile(likeness, 1 - _LIKELY_SHARE)]


class _Windows:
    """Finds any window of any take, while the embeddings stay in their memory-mapped files."""

    def __init__(self, takes_of_clips: list[list[NDArray[Any]]]) -> None:
        self._arrays = [array for takes in takes_of_clips for array in takes]
        take_counts = [len(takes) for takes in takes_of_clips]
        counts = np.array([len(array) for array in self._arrays])
        self.takes = np.repeat(np.arange(len(counts)), counts)
        self.clips = np.repeat(np.arange(len(take_counts)), take_counts)[self.takes]
        self.is_clean = np.concatenate(list(map(np.arange, take_counts)))[self.takes] == CLEAN_TAKE
        self.faintness_db = np.concatenate([array[:, FAINTNESS] for array in self._arrays])
        self._places = np.arange(counts.sum()) - (counts.cumsum() - counts)[self.takes]

    def embeddings(self, windows: Positions) -> Floats:
        places = zip(self.takes[windows].tolist(), self._places[windows].tolist(), strict=True)
        return np.array([self._arrays[take][place] for take, place in places])[:, :LEVEL]


def _draw(totals: NDArray[np.float64], count: int, rng: np.random.Generator) -> Positions:
    """Takes the running sum of the odds."""
    return np.searchsorted(totals, rng.random(count) * totals[-1], side="right")


def _directions(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
