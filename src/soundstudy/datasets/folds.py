"""Makes folds for clips that have none, and checks those that are given."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from soundstudy.datasets.grouping import class_counts, connected, deal_folds, units_of
from soundstudy.datasets.listing import some
from soundstudy.datasets.probes import Probe
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings

DEFAULT_FOLDS = 5
_MIN_RECORDINGS = 3  # one each to train, validate and test on


def join_identical(clips: Sequence[Clip], probes: Mapping[Path, Probe]) -> list[Clip]:
    """Gives copies of a recording one source, so that splits and intervals count it once."""
    joined = list(clips)
    for unit in connected(clips, lambda clip: [("source", clip.source), probes[clip.path].content]):
        source = min(clips[at].source for at in unit)
        for at in unit:
            if clips[at].source != source:
                joined[at] = replace(clips[at], source=source)
    return joined


def make_folds(clips: Sequence[Clip], settings: DatasetSettings) -> tuple[list[Clip], list[str]]:
    units = units_of(clips)
    count = settings.folds or max(2, min(DEFAULT_FOLDS, len(units)))
    kind = "groups" if any(clip.group for clip in clips) else "separate recordings"
    labels, counts = class_counts(clips, units)
    have = dict(zip(labels, (counts > 0).sum(axis=0), strict=True))
    needed = min(count, _MIN_RECORDINGS)
    if scarce := [f"'{label}' has {n}" for label, n in have.items() if n < needed]:
        raise InputError(
            f"Dataset '{settings.name}' has classes with too few recordings: {some(scarce, 20)}. "
            f"Each needs {needed} {kind}, so that it is tested on sound that it was not trained "
            "on; clips of one recording, and copies of it, count once. Add recordings, or merge "
            "or drop the class with `classes`."
        )
    if len(units) < count:
        raise InputError(
            f"Dataset '{settings.name}' has {len(units)} {kind}, too few for {count} folds. "
            "Lower its `folds`."
        )
    notes = []
    if not settings.folds and count < DEFAULT_FOLDS:
        notes.append(f"Made {count} folds, as there are only {count} {kind}.")
    dealt = deal_folds(clips, units, count, settings.seed)
    return [replace(clip, fold=fold) for clip, fold in zip(clips, dealt, strict=True)], notes


def check_folds(clips: Sequence[Clip], name: str) -> Iterator[str]:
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
            f"{some(alone, 20)}. That fold would test a class that was never trained. Add "
            "recordings to another fold, or merge or drop the class with `classes`."
        )
    if patchy := sorted(label for label, held in folds_of.items() if held != folds):
        yield f"Some folds have no clips of: {some(patchy, 10)}."


def leak_notes(clips: Sequence[Clip]) -> Iterator[str]:
    """What given folds put on both sides of a split."""
    if sources := _in_several_folds(clips, lambda clip: clip.source):
        yield f"Source recordings in more than one fold ({len(sources)}): {some(sources, 5)}."
    if groups := _in_several_folds(clips, lambda clip: clip.group):
        yield f"Groups in more than one fold ({len(groups)}): {some(groups, 5)}."


def _in_several_folds(clips: Sequence[Clip], key: Callable[[Clip], str | None]) -> list[str]:
    folds_of = defaultdict(set)
    for clip in clips:
        if value := key(clip):
            folds_of[value].add(clip.fold)
    return sorted(value for value, folds in folds_of.items() if len(folds) > 1)


def identical_notes(
    clips: Sequence[Clip], probes: Mapping[Path, Probe], names: Mapping[Path, str]
) -> Iterator[str]:
    with_content = defaultdict(list)
    for clip in clips:
        with_content[probes[clip.path].content].append(clip)
    found = defaultdict(list)
    for same in with_content.values():
        files = sorted({names[clip.path] for clip in same})
        listed_twice = len({(c.digest, c.fold) for c in same}) > len({c.digest for c in same})
        if len(files) > 1 or listed_twice:
            copies = " = ".join(files[:4]) + (" = ..." if len(files) > 4 else "")
            parted = len({clip.fold for clip in same}) > 1
            found["on both sides of a split" if parted else "kept in one fold"].append(copies)
            if len({(c.digest, c.label) for c in same}) > len({c.digest for c in same}):
                found["under different labels"].append(copies)
    for how, cases in sorted(found.items()):
        yield f"Identical audio {how} ({len(cases)}): {some(sorted(cases), 5)}."
