"""Finds clips that hold the same sound, which a split must not part."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from soundstudy.datasets.grouping import connected
from soundstudy.datasets.listing import is_audio, stem_of
from soundstudy.datasets.probes import Probe
from soundstudy.datasets.text import some
from soundstudy.records.manifest import Clip


def join_copies(clips: Sequence[Clip], probes: Mapping[Path, Probe]) -> list[Clip]:
    """Gives copies of a recording one source, so that splits and intervals count it once."""

    def ties(clip: Clip) -> list[Hashable]:
        return [("source", clip.source), probes[clip.path].content, _in_any_format(clip.path)]

    joined = list(clips)
    for unit in connected(clips, ties):
        source = min(clips[at].source for at in unit)
        for at in unit:
            if clips[at].source != source:
                joined[at] = replace(clips[at], source=source)
    return joined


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
            found[_placing(same)].append(copies)
            if len({(c.digest, c.label) for c in same}) > len({c.digest for c in same}):
                found["under different labels"].append(copies)
    for how, cases in sorted(found.items()):
        yield f"Identical audio {how} ({len(cases)}): {some(sorted(cases), 5)}."


def namesake_notes(clips: Sequence[Clip], names: Mapping[Path, str]) -> Iterator[str]:
    with_stem = defaultdict(list)
    for clip in clips:
        with_stem[_in_any_format(clip.path)].append(clip)
    found = defaultdict(list)
    for same in with_stem.values():
        if len(files := sorted({names[clip.path] for clip in same})) > 1:
            found[_placing(same)].append(" = ".join(files))
    for how, cases in sorted(found.items()):
        yield f"One recording in several formats, {how} ({len(cases)}): {some(sorted(cases), 5)}."


def _placing(same: Sequence[Clip]) -> str:
    parted = len({clip.fold for clip in same}) > 1
    return "on both sides of a split" if parted else "kept in one fold"


def _in_any_format(path: Path) -> Path:
    """A lossy copy has other samples, but as a rule it keeps the name: take.wav, take.mp3."""
    return stem_of(path) if is_audio(path) else path
