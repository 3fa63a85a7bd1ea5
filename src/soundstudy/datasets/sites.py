"""Finds the source and the group of a recording, where no label file states them."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from soundstudy.audio.folders import real_path
from soundstudy.audio.recorders import recorder_of, start_of
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import normalised

_MOST_WORDS_OF_A_GROUP = 8


def required_match(pattern: str | None, name: str, key: str) -> str | None:
    """Applies an entry's own pattern, which must match every one of its files."""
    if pattern is None:
        return None
    if not (match := re.search(pattern, name)) or not match[1]:
        raise InputError(f"`{key}` '{pattern}' does not match '{name}'. Change one of them.")
    return match[1]


def recorder_day(path: Path) -> str | None:
    """Names the recorder and the day, or the day alone, as the header or the name tells them."""
    if not (start := start_of(path)):
        return None
    return f"{recorder_of(path) or ''} {start:%Y-%m-%d}".strip()


class Sites:
    """Places negatives, pooled labels and corrections among a dataset's sources and groups.

    A false match only keeps two recordings in one fold, while a missed one flatters every model.
    """

    def __init__(self, files: Sequence[Clip], root: Path, settings: DatasetSettings) -> None:
        self._root = real_path(root)
        self._settings = settings
        self._sources = {file.source for file in files}
        self._groups = {file.group for file in files if file.group}
        self._group_of_words = {_words(group): group for group in sorted(self._groups)}
        self._groups_in: dict[Path, set[str]] = defaultdict(set)
        for file in files:
            if file.group:
                self._groups_in[real_path(file.path.parent)].add(file.group)

    def placed(self, file: Clip) -> Clip:
        """Fills in the source and the group that the file's own entry did not give."""
        settings = self._settings
        parts = self._parts_of(file.path)
        # The patterns were written for the labelled files, whose names may start at any depth.
        endings = ["/".join(parts[depth:]) for depth in reversed(range(len(parts)))]
        names = [file.name.partition("/")[2], *endings, file.name]
        source = file.source
        if source == file.name:
            source = _best_match(settings.source_pattern, names, self._sources) or source
        group = file.group or _best_match(settings.group_pattern, names, self._groups)
        group = group or self._group_named_in(parts) or self._group_beside(file.path)
        return replace(file, source=source, group=group)

    def _parts_of(self, path: Path) -> list[str]:
        """Returns a path's parts, less the folders above the dataset's, which vary by machine."""
        absolute = real_path(path.parent) / path.name
        shared = os.path.commonprefix([absolute.parent.parts, self._root.parts])  # noqa: RUF071
        return [normalised(part) for part in absolute.parts[len(shared) :]]

    def _group_named_in(self, parts: Sequence[str]) -> str | None:
        """Finds a group whose name is one of the parts or, failing that, within one of them."""
        names = [_words(part) for part in (*parts[:-1], Path(parts[-1]).stem)]
        runs = [
            words[start : start + length]
            for length in range(_MOST_WORDS_OF_A_GROUP, 0, -1)
            for words in names
            for start in range(len(words) - length + 1)
        ]
        return next(filter(None, map(self._group_of_words.get, [*names, *runs])), None)

    def _group_beside(self, path: Path) -> str | None:
        """Returns the group of the other files in the same folder, if they have only one."""
        groups = self._groups_in.get(real_path(path.parent), set())
        return min(groups) if len(groups) == 1 else None


def _best_match(pattern: str | None, names: Iterable[str], known: Collection[str]) -> str | None:
    """Returns what the pattern finds in the names. A known value comes before a new one."""
    if not pattern:
        return None
    found = [match[1] for name in names if (match := re.search(pattern, name)) and match[1]]
    return next((value for value in found if value in known), found[0] if found else None)


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+|\d+", name.casefold())) or (name,)
