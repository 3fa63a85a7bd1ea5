"""Deals clips out by class, without parting those that belong together."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from soundstudy.records.manifest import Clip

Unit = list[int]  # positions of clips that stay on one side of every split


def connected(clips: Sequence[Clip], ties: Callable[[Clip], Iterable[Hashable]]) -> list[Unit]:
    """Clips that share a tie, directly or through other clips."""
    leaders = list(range(len(clips)))

    def leader(position: int) -> int:
        while leaders[position] != position:
            leaders[position] = leaders[leaders[position]]
            position = leaders[position]
        return position

    first_with: dict[Hashable, int] = {}
    for position, clip in enumerate(clips):
        for tie in ties(clip):
            first = first_with.setdefault(tie, position)
            if first != position:
                leaders[leader(position)] = leader(first)
    members = defaultdict(list)
    for position in range(len(clips)):
        members[leader(position)].append(position)
    return list(members.values())


def _ties(clip: Clip) -> list[Hashable]:
    return [tie for tie in enumerate((clip.source, clip.group, clip.digest)) if tie[1]]


def units_of(clips: Sequence[Clip]) -> list[Unit]:
    return connected(clips, _ties)


def lot(seed: object, name: str) -> bytes:
    """A random place in line that depends on nothing else, not even on NumPy's version."""
    return hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()


def _shuffled(clips: Sequence[Clip], units: Iterable[Unit], seed: object) -> list[Unit]:
    return sorted(units, key=lambda unit: lot(seed, min(clips[at].name for at in unit)))


def class_counts(
    clips: Sequence[Clip], units: Sequence[Unit]
) -> tuple[list[str], NDArray[np.int32]]:
    """The labels, and a (units, labels) table of clips."""
    labels = sorted({clips[at].label for unit in units for at in unit})
    column = {label: number for number, label in enumerate(labels)}
    counts = np.zeros((len(units), len(labels)), np.int32)
    cells = [(row, column[clips[at].label]) for row, unit in enumerate(units) for at in unit]
    np.add.at(counts, tuple(np.array(cells, int).reshape(-1, 2).T), 1)
    return labels, counts


def deal_folds(clips: Sequence[Clip], units: Sequence[Unit], folds: int, seed: int) -> list[int]:
    """Each clip's fold, from 1. The weightiest units go first, each to where it is most lacking."""
    units = _shuffled(clips, units, seed)
    _, counts = class_counts(clips, units)
    shares = counts / counts.sum(axis=0)
    held = np.zeros((folds, counts.shape[1]))
    sizes = np.zeros(folds, int)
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
    """Whole units with about `share` of each class's clips. Every class keeps some."""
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
