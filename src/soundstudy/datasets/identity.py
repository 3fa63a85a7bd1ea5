"""Says which files are the same recording, and which must stay in one fold."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from soundstudy.audio.folders import is_audio, real_path
from soundstudy.records.manifest import Clip, Recording, connected
from soundstudy.text import first_few, normalised


def marks_of(path: Path, identity: str) -> set[Hashable]:
    """Returns keys for a file. Two files that share one are the same recording.

    `identity` is the digest of the file's sound, with its channels mixed. A lossy copy has other
    samples, but as a rule it keeps the name: take.wav, take.mp3.
    """
    name = normalised(path.stem) if is_audio(path) else path.name
    return {identity, (_real_folder(path.parent.absolute()), name)}


# Following the links of every file again would double the time that a large dataset takes to load.
_real_folder = lru_cache(maxsize=1024)(real_path)


def _file_marks(file: Clip) -> set[Hashable]:
    """Adds the digest of the chosen channel, which may also have been saved as a file."""
    return marks_of(file.path, file.identity) | {file.digest}


def origin_of(file: Clip) -> set[Hashable]:
    """Returns the keys that are shared by copies, and by cuts, of one recording."""
    return _file_marks(file) | {("source", file.source)}


def kinship_of(file: Clip) -> set[Hashable]:
    """Returns the keys that are shared by files which must lie in one fold."""
    return origin_of(file) | ({("group", file.group)} if file.group else set())


def joined_sources(files: Sequence[Clip]) -> list[str]:
    """Returns a source for each file. Copies share one, so splits and intervals count them once."""
    sources = [""] * len(files)
    for unit in connected(files, origin_of):
        source = min(files[at].source for at in unit)
        for at in unit:
            sources[at] = source
    return sources


def same_recordings(files: Sequence[Clip], others: Iterable[Clip]) -> dict[str, str]:
    """Maps the name of each of `files` that is a copy of one of `others` to that one's name."""
    if not files:
        return {}
    known = {mark: other.name for other in others for mark in _file_marks(other)}
    pairs = {}
    for file in files:
        if names := [known[mark] for mark in _file_marks(file) if mark in known]:
            pairs[file.name] = min(names)
    return pairs


def copy_notes(recordings: Sequence[Recording]) -> Iterator[str]:
    """Notes the files that are the same recording."""
    found = defaultdict(list)
    for unit in connected([recording.file for recording in recordings], _file_marks):
        same = [recordings[at] for at in unit]
        names = sorted({each.file.name for each in same})
        if len(names) == 1:
            continue
        copies = " = ".join(names[:4]) + (" = ..." if len(names) > 4 else "")
        is_identical = len({each.file.digest for each in same}) == 1
        what = "Identical audio" if is_identical else "One recording in several formats,"
        is_parted = len({each.file.fold for each in same}) > 1
        found[what, "on both sides of a split" if is_parted else "kept in one fold"].append(copies)
        if is_identical and len({each.events for each in same}) > 1:
            found[what, "under different labels"].append(copies)
    for (what, how), cases in sorted(found.items()):
        yield f"{what} {how} ({len(cases)}): {first_few(sorted(cases), 5)}."


def leak_notes(recordings: Sequence[Recording]) -> Iterator[str]:
    """Notes the sources and groups that given folds put on both sides of a split."""
    sources, groups = defaultdict(set), defaultdict(set)
    for file in (recording.file for recording in recordings):
        sources[file.source].add(file.fold)
        if file.group:
            groups[file.group].add(file.fold)
    for what, folds_of in (("Source recordings", sources), ("Groups", groups)):
        if parted := sorted(name for name, folds in folds_of.items() if len(folds) > 1):
            yield f"{what} in more than one fold ({len(parted)}): {first_few(parted, 5)}."
