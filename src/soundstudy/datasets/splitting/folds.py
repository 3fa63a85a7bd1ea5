"""Deals clips into folds without parting those that belong together, and checks the result."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip, Unit
from soundstudy.text import first_few


def shuffle_key(seed: object, name: str) -> bytes:
    """Returns a key to sort by, which is random but depends on nothing else, not even NumPy."""
    return hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()


def _shuffled(clips: Sequence[Clip], units: Iterable[Unit], seed: object) -> list[Unit]:
    return sorted(units, key=lambda unit: shuffle_key(seed, min(clips[at].name for at in unit)))


def class_counts(
    clips: Sequence[Clip], units: Sequence[Unit]
) -> tuple[list[str], NDArray[np.int32]]:
    """Returns the labels, and a (units, labels) table of clips."""
    labels = sorted({clips[at].label for unit in units for at in unit})
    column = {label: number for number, label in enumerate(labels)}
    counts = np.zeros((len(units), len(labels)), np.int32)
    cells = [(row, column[clips[at].label]) for row, unit in enumerate(units) for at in unit]
    np.add.at(counts, tuple(np.array(cells, int).reshape(-1, 2).T), 1)
    return labels, counts


def deal_folds(
    clips: Sequence[Clip],
    units: Sequence[Unit],
    folds: int,
    seed: int,
    placed: Mapping[tuple[str, int], int] | None = None,
) -> list[int]:
    """Returns each clip's fold, from 1, so that classes are spread evenly and units stay whole.

    The units that hold the largest share of a class go first, each to the fold that needs it most.
    `placed` counts the clips of each label and fold that are there already.
    """
    units = _shuffled(clips, units, seed)
    labels, counts = class_counts(clips, units)
    placed = placed or {}
    before = np.array(
        [[placed.get((label, fold), 0) for label in labels] for fold in range(1, folds + 1)]
    )
    totals = counts.sum(axis=0) + before.sum(axis=0)
    shares = counts / totals  # of each class, in each unit
    held = before / totals  # of each class, in each fold
    sizes = before.sum(axis=1)
    dealt = [0] * len(clips)
    for row in np.argsort(-shares.max(axis=1), kind="stable"):
        # Reaching a fold that lacks a class counts for more than balance does.
        repeats = ((held > 0) & (counts[row] > 0)).sum(axis=1)
        crowding = (held * shares[row]).sum(axis=1).round(12)
        fold = int(np.lexsort((sizes, crowding, repeats))[0])
        held[fold] += shares[row]
        sizes[fold] += len(units[row])
        for at in units[row]:
            dealt[at] = fold + 1
    return dealt


def hold_out(clips: Sequence[Clip], units: Sequence[Unit], share: float, seed: object) -> set[int]:
    """Picks whole units with about `share` of each class's clips. Every class keeps some."""
    units = _shuffled(clips, units, seed)
    _, counts = class_counts(clips, units)
    totals = counts.sum(axis=0)
    taken = np.zeros_like(totals)
    chosen = set()
    for row, count in enumerate(counts):
        nearer = ((taken + count / 2) / totals - share) @ (count / totals) < 0
        if nearer and (taken + count < totals).all():
            taken += count
            chosen.add(row)
    # A small class is still validated, if that leaves at least half of it for training.
    for row in np.argsort(counts.sum(axis=1), kind="stable"):
        present = counts[row] > 0
        if not taken[present].all() and (2 * (taken + counts[row]) <= totals)[present].all():
            taken += counts[row]
            chosen.add(int(row))
    return {at for row in chosen for at in units[row]}


def check_folds(clips: Sequence[Clip], name: str) -> list[str]:
    """Stops unless every class can be tested unseen. Notes classes that some folds lack."""
    folds = {clip.fold for clip in clips}
    if len(folds) < 2:
        raise InputError(
            f"Dataset '{name}' has fold {clips[0].fold} only. It needs two: one to train on and "
            "one to test on. Add another fold."
        )
    folds_of = defaultdict(set)
    for clip in clips:
        folds_of[clip.label].add(clip.fold)
    if alone := sorted(f"'{label}'" for label, held in folds_of.items() if len(held) < 2):
        raise InputError(
            f"Dataset '{name}' has classes with too few recordings, all in one fold: "
            f"{first_few(alone, 20)}. That fold would test a class that was never trained. Add "
            "recordings to another fold, or merge or drop the class with `classes`."
        )
    if patchy := sorted(label for label, held in folds_of.items() if held != folds):
        return [f"Some folds have no clips of: {first_few(patchy, 10)}."]
    return []
