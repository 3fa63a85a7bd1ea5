"""A dataset's audio files: finding them by their names, and checking each by decoding it once."""

import hashlib
import json
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from soundstudy.atomic_writes import replacing_file
from soundstudy.audio.containers import AudioError
from soundstudy.audio.folders import AUDIO_SUFFIXES, is_audio
from soundstudy.audio.mono import Samples
from soundstudy.errors import InputError
from soundstudy.hashing import code_digest, digest
from soundstudy.locations import cache_folder
from soundstudy.text import first_few, normalised

OnProgress = Callable[[int, int], None]
Stretches = Sequence[Sequence[float]]  # the start and end of each, in seconds

_FRAME_S = 0.05
_MAX_SILENT_PEAK = 2 / 32768
# A sine wave at full scale has 13% of its samples above this level.
_CLIPPED_LEVEL, _MIN_CLIPPED_SHARE = 0.98, 0.25


def stem_of(path: Path) -> Path:
    """Returns the path without its extension, with one spelling for accents."""
    return path.parent / unicodedata.normalize("NFC", path.stem)


def recordings_by_stem(paths: Iterable[Path]) -> dict[Path, Path]:
    """Picks one audio file for each name without its extension, such as a WAV before its M4A."""
    audio = sorted(filter(is_audio, paths), key=lambda p: -AUDIO_SUFFIXES.index(p.suffix.lower()))
    return dict(sorted({stem_of(path): path for path in audio}.items()))


def passed_over(paths: Sequence[Path], root: Path, why: str) -> list[str]:
    """Returns a note on files that are not used, if there are any."""
    names = [path.relative_to(root).as_posix() for path in paths]
    return [f"Not used, {why}: {first_few(names)}."] if names else []


class NamesOnDisk:
    """Finds files whose names were typed on one system and stored by another."""

    def __init__(self) -> None:
        self._names_in = cache(self._list)

    def find(self, path: Path, any_case: bool = False) -> Path | None:
        """Returns the file whose path differs at most in its Unicode form, or also in case."""
        if os.path.lexists(path):
            return path
        if path.parent == path or not (folder := self.find(path.parent, any_case)):
            return None
        name = self._names_in(folder, any_case).get(self._spelling(path.name, any_case))
        return folder / name if name else None

    def _list(self, folder: Path, any_case: bool) -> dict[str, str]:
        with suppress(OSError):
            return {self._spelling(path.name, any_case): path.name for path in folder.iterdir()}
        return {}

    @staticmethod
    def _spelling(name: str, any_case: bool) -> str:
        return normalised(name).casefold() if any_case else normalised(name)


class MovedFiles:
    """Finds files by paths that were written on another machine, or before a folder was moved."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_name = defaultdict(list)
        for path in paths:
            self._by_name[normalised(path.name)].append(path)

    def find(self, written: Path, error: Callable[[str], InputError] = InputError) -> Path:
        """Returns the path if it exists, or else the known file whose path ends most like it."""
        alike = self._by_name.get(normalised(written.name))
        if not alike or os.path.lexists(written):
            return written

        def shared_parts(path: Path) -> int:
            pairs = zip(reversed(path.parts), reversed(written.parts), strict=False)
            return len(list(takewhile(lambda pair: _same_name(*pair), pairs)))

        best, *others = sorted(alike, key=shared_parts, reverse=True)
        if others and shared_parts(others[0]) == shared_parts(best):
            raise error(f"'{written.name}' could be {best} or {others[0]}. Give its whole path.")
        return best


def _same_name(one: str, other: str) -> bool:
    return normalised(one) == normalised(other)


class FileCheck(NamedTuple):
    """Holds what decoding a whole file showed. A file with a `problem` cannot be used."""

    content: str = ""  # a digest of the decoded sound: the same for a WAV and its FLAC
    duration_s: float = 0.0
    notes: Sequence[str] = ()
    silent: Stretches = ()
    clipped: Stretches = ()
    problem: str = ""

    @property
    def wants_a_channel_of_mono(self) -> bool:
        return self.problem.endswith("but only channel 1")


def check_file(path: Path, channel: int | None) -> FileCheck:
    """Decodes the file in constant memory."""
    from soundstudy.audio.decode import mono_by_rate

    content = hashlib.sha256()
    duration_s = 0.0
    notes: list[str] = []
    silent: list[list[float]] = []
    clipped: list[list[float]] = []
    try:
        for rate_hz, blocks in mono_by_rate(path, 0, None, channel, notes.append):
            content.update(str(rate_hz).encode())
            frames = 0
            for block in blocks:
                content.update(block.tobytes())
                edges = np.append(np.arange(0, len(block), round(_FRAME_S * rate_hz)), len(block))
                edges_s = duration_s + (frames + edges) / rate_hz
                is_silent, is_clipped = _faults(block, edges)
                _extend(silent, is_silent, edges_s)
                _extend(clipped, is_clipped, edges_s)
                frames += len(block)
            duration_s += frames / rate_hz
    except AudioError as error:
        return FileCheck(problem=error.cause)
    if not duration_s:
        return FileCheck(problem="holds no samples")
    return FileCheck(content.hexdigest(), duration_s, notes, silent, clipped)


def _faults(block: Samples, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns which of the frames between the edges are silent, and which are clipped."""
    sizes = np.abs(block)
    peaks = np.maximum.reduceat(sizes, edges[:-1])
    if (clipped := peaks >= _CLIPPED_LEVEL).any():
        counts = np.add.reduceat(sizes >= _CLIPPED_LEVEL, edges[:-1], dtype=int)
        clipped = counts >= _MIN_CLIPPED_SHARE * np.diff(edges)
    return peaks <= _MAX_SILENT_PEAK, clipped


def _extend(stretches: list[list[float]], marked: np.ndarray, edges_s: np.ndarray) -> None:
    """Adds each run of marked frames, and joins it to a stretch that ends where it starts."""
    changes = np.diff(marked, prepend=False, append=False)
    for start_s, end_s in edges_s[changes].reshape(-1, 2).tolist():
        if stretches and stretches[-1][1] == start_s:
            stretches[-1][1] = end_s
        else:
            stretches.append([start_s, end_s])


def check_files(
    paths: Iterable[Path], root: Path, channel: int | None, on_progress: OnProgress | None
) -> dict[Path, FileCheck]:
    """Checks the files, and decodes only the new or changed. A failed check is never cached."""
    key = digest(os.fsencode(root).hex(), channel, code_digest(__name__))
    store = cache_folder() / "files" / f"{key}.json"
    known = _load(store)
    stamps = {path: _stamp(path) for path in paths}
    checks = {path: known[stamp] for path, stamp in stamps.items() if stamp in known}
    pending = [path for path in stamps if path not in checks]
    if not pending:
        return checks
    # The decoders and hashlib release the interpreter's lock.
    pool = ThreadPoolExecutor(os.cpu_count())
    names = NamesOnDisk()
    try:
        results = pool.map(partial(check_file, channel=channel), pending)
        for done, (path, check) in enumerate(zip(pending, results, strict=True), 1):
            checks[path] = check if stamps[path] else _misspelt(path, names) or check
            if on_progress:
                on_progress(done, len(pending))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        usable = {stamps[path]: check for path, check in checks.items() if not check.problem}
        if usable.keys() - known.keys():
            _save(store, _load(store) | usable)
    return checks


def _misspelt(path: Path, names: NamesOnDisk) -> FileCheck | None:
    """Returns the problem of a missing file, if another's name differs from it only in case."""
    other = names.find(path, any_case=True)
    if other is None or other == path:
        return None
    shown = os.path.relpath(other, os.path.commonpath([path, other]))
    return FileCheck(problem=f"is missing, but '{shown}' differs only in case")


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path}"


def _load(store: Path) -> dict[str, FileCheck]:
    try:
        return {stamp: FileCheck(*found) for stamp, found in json.loads(store.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _save(store: Path, checks: dict[str, FileCheck]) -> None:
    """Of two studies that save at once, the last wins; that costs the other a second decoding."""
    with suppress(OSError), replacing_file(store) as draft:
        draft.write_text(json.dumps(checks), encoding="ascii")
