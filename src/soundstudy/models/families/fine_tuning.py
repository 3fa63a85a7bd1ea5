"""Decides, from the training clips alone, whether a shipped network does better fine-tuned.

A trial takes a minute, and gains nothing on everyday sound. So it is made only where the frozen
network takes the classes for nearly one and the same sound, and its head then errs.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from soundstudy.inference.frontend import features
from soundstudy.inference.windows import level_dbfs
from soundstudy.models.families.embedding import Embedding
from soundstudy.models.families.keras_family import SpectrogramFamily
from soundstudy.models.family import Advance, Examples, History, Rehearsal, TrainingData
from soundstudy.models.features import tables
from soundstudy.models.training import rehearsing
from soundstudy.models.training.fit import scorer
from soundstudy.models.training.takes import CLEAN_TAKE, FAINTNESS, LEVEL
from soundstudy.tasks.objectives import Objective

GOOD_ENOUGH = 0.95  # the frozen head's merit on clean sound
# The cosine between a class's mean embedding and that of the nearest other, in the median. It is
# about 0.65 to 0.8 for everyday sounds and instruments, and over 0.9 for spoken words.
ALIKE = 0.88
LEAST_GAIN = 0.02  # in merit, without which the frozen network stays


class Tuned(NamedTuple):
    network: Any
    history: History
    rehearsals: dict[str, Rehearsal]


def better_if_tuned(
    whole: SpectrogramFamily,
    head: Embedding,
    data: TrainingData,
    frozen: dict[str, Rehearsal],
    seed: int,
    advance: Advance,
) -> Tuned | None:
    """Returns the fine-tuned network, if it beats the head on a part that neither has learnt."""
    held_out, objective = rehearsing.parts_of(data) == 0, head.objective
    if not (frozen and rehearsing.covers_every_class(data, held_out)):
        return None
    everything = np.ones_like(held_out)
    if _merit(frozen[rehearsing.SOUNDS[CLEAN_TAKE]], everything, data, objective) >= GOOD_ENOUGH:
        return None
    if likeness_of_classes(data.train) < ALIKE:
        return None
    learnt = with_frames(whole, rehearsing.without(data, held_out))
    network, history = whole.fitted(learnt, seed, advance)
    score = scorer(network)
    takes = head.extractors()["takes"]
    scored = {}
    for position in np.flatnonzero(held_out).tolist():
        pcm = rehearsing.features_at(data, "waveform", position)[0][:, 0]
        scored[position] = [
            (score(features(tables(whole.frontend), windows)[..., None]), level_dbfs(windows))
            for windows, _ in takes.judged(pcm)  # type: ignore[attr-defined]
        ]
    tuned = rehearsing.gathered(scored)
    gains = [
        _merit(tuned[sound], held_out, data, objective)
        - _merit(frozen[sound], held_out, data, objective)
        for sound in tuned
    ]
    return Tuned(network, history, tuned) if np.mean(gains) >= LEAST_GAIN else None


def likeness_of_classes(examples: Examples) -> float:
    """Judges by each clip's loudest window. A detector's negatives count as a class."""
    takes = (arrays[CLEAN_TAKE] for arrays in examples.features["takes"])
    loudest = np.array([take[take[:, FAINTNESS].argmin(), :LEVEL] for take in takes])
    labels = examples.labels
    centres = np.array([loudest[labels == label].mean(0) for label in np.unique(labels)])
    centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-12
    cosines = centres @ centres.T
    np.fill_diagonal(cosines, -1)
    return float(np.median(cosines.max(1)))


def with_frames(whole: SpectrogramFamily, data: TrainingData) -> TrainingData:
    """Adds the spectrograms, which are not worth caching for the many studies that stay frozen."""
    extractors = whole.validation_extractors()

    def framed(examples: Examples) -> Examples:
        sounds = [arrays[0][:, 0] for arrays in examples.features.get("waveform", ())]
        added = {name: list(map(extract, sounds)) for name, extract in extractors.items()}
        return replace(examples, features=examples.features | added)

    return replace(data, train=framed(data.train), validation=framed(data.validation))


def _merit(rehearsal: Rehearsal, among: Any, data: TrainingData, objective: Objective) -> float:
    """Judges the training clips that are among these, as an epoch is judged."""
    positions = np.repeat(rehearsal.positions, rehearsal.window_counts)
    counted = among[positions] & (positions < len(data.train.labels))
    clips, clip_of_window = np.unique(positions[counted], return_inverse=True)
    targets = data.train.targets[clips]
    return objective.judge(rehearsal.scores[counted], clip_of_window, targets, True)[0]
