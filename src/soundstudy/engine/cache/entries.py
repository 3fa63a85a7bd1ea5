"""The cache's entries: each is written once and whole, held while in use, and pruned later."""

import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from soundstudy.errors import InputError
from soundstudy.hashing import file_digest
from soundstudy.locations import cache_folder, download_folder

_CONTENTS = ".contents.json"
_PROGRESS = ".progress"
Advance = Callable[[float], None]
_SIDE_FILE_SUFFIXES = (".lock", ".log")  # the files that lie beside entries


def stages_folder() -> Path:
    return cache_folder() / "stages"


@dataclass(frozen=True)
class CacheEntry:
    """The folder of one job's result."""

    folder: Path  # stages/<stage>/<key>

    @property
    def partial(self) -> Path:
        return self.folder.with_suffix(".partial")

    @property
    def log(self) -> Path:
        """Returns the file of what the job printed when it last ran, with any traceback."""
        return self.folder.with_suffix(".log")

    def is_whole(self) -> bool:
        """Says whether the entry is finished and intact. Only files with a new stamp are hashed."""
        try:
            contents = json.loads((self.folder / _CONTENTS).read_bytes())
            return all(
                file_stamp(self.folder / name) == stamp or file_digest(self.folder / name) == sha256
                for name, (stamp, sha256) in contents.items()
            )
        except (OSError, ValueError, TypeError, AttributeError):
            return False

    def build(self, fill: Callable[[Path, Advance], None], replace: bool = False) -> None:
        """Fills the entry, under a lock. A second process waits, and then finds it done."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.with_suffix(".lock")):
            if not replace and self.is_whole():
                return
            shutil.rmtree(self.partial, ignore_errors=True)
            self.partial.mkdir()
            try:
                (self.partial / _PROGRESS).touch()
                fill(self.partial, self._record_progress)
                self._seal()
                shutil.rmtree(self.folder, ignore_errors=True)
                self.partial.rename(self.folder)
            finally:
                shutil.rmtree(self.partial, ignore_errors=True)

    def progress(self) -> float:
        """Returns the share done of a running job, wherever it runs."""
        with suppress(OSError, ValueError):
            return min(1.0, float((self.partial / _PROGRESS).read_bytes()))
        return 0.0

    def _record_progress(self, share: float) -> None:
        # Overwritten in place, so that a reader never finds it empty.
        with (self.partial / _PROGRESS).open("r+b") as stream:
            stream.write(b"%.4f" % share)

    def _seal(self) -> None:
        """Flushes the files to disk, and lists the stamp and hash of each for `is_whole`."""
        (self.partial / _PROGRESS).unlink()
        contents = {}
        for path in filter(Path.is_file, self.partial.rglob("*")):
            with path.open("r+b") as stream:
                os.fsync(stream.fileno())
            name = path.relative_to(self.partial).as_posix()
            contents[name] = (file_stamp(path), file_digest(path))
        (self.partial / _CONTENTS).write_bytes(json.dumps(contents).encode())


def file_stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@dataclass(frozen=True)
class Lease:
    """Lists the entries that one running study needs."""

    file: Path

    def hold(self, entries: Iterable[CacheEntry]) -> None:
        """Protects the entries from pruning, and marks them as recently used."""
        with leases_frozen(), self.file.open("a", encoding="ascii") as stream:
            for entry in entries:
                stream.write(f"{entry.folder.name}\n")
                if entry.folder.is_dir():
                    os.utime(entry.folder)


def leases_frozen() -> FileLock:
    """Returns a lock under which no study can take more entries."""
    return FileLock(cache_folder() / "leases.lock")


@contextmanager
def lease() -> Iterator[Lease]:
    """Opens a lease. The system drops its lock if the process dies, so it holds nothing then."""
    file = cache_folder() / "leases" / f"{uuid.uuid4().hex}.keys"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"The cache {cache_folder()} cannot be written: {error.strerror}. "
            "Set STUDY_CACHE to another folder."
        ) from error
    try:
        with FileLock(file.with_suffix(".lock")):
            file.touch()
            yield Lease(file)
    finally:
        _forget(file)


def live_leases() -> list[set[str]]:
    """Returns the keys held by each running study."""
    held = []
    for file in (cache_folder() / "leases").glob("*.keys"):
        try:
            with FileLock(file.with_suffix(".lock"), blocking=False):
                pass
            _forget(file)
        except Timeout:
            held.append(set(file.read_text(encoding="ascii").split()))
    return held


def _forget(file: Path) -> None:
    file.unlink(missing_ok=True)
    file.with_suffix(".lock").unlink(missing_ok=True)


@dataclass(frozen=True)
class Usage:
    entries: int
    size_bytes: int


def usage() -> dict[str, Usage]:
    """Returns the size of each stage, of the builds and of the downloads."""
    parts = {stage.name: stage for stage in sorted(stages_folder().glob("*"))}
    parts |= {"builds": _builds_folder(), "downloads": download_folder()}
    return {
        name: _usage_of(
            [entry for entry in folder.glob("*") if entry.suffix not in _SIDE_FILE_SUFFIXES]
        )
        for name, folder in parts.items()
    }


def prune(unused_for_days: float) -> Usage:
    """Removes stage results and builds. Downloads stay, since they may be hard to get again."""
    if not cache_folder().is_dir():
        return Usage(0, 0)
    cutoff = time.time() - unused_for_days * 86_400
    with leases_frozen():
        leases = live_leases()
        held = set().union(*leases)
        spare = [entry for entry in stages_folder().glob("*/*") if entry.stem not in held]
        if not leases:  # a study does not say which builds it needs
            spare += _builds_folder().glob("*")
        old = [entry for entry in spare if entry.stat().st_mtime <= cutoff]
        freed = _usage_of([entry for entry in old if entry.suffix not in _SIDE_FILE_SUFFIXES])
        for entry in old:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
    return freed


def _builds_folder() -> Path:
    return cache_folder() / "builds"


def _usage_of(entries: list[Path]) -> Usage:
    files = (path for entry in entries for path in (entry, *entry.rglob("*")) if path.is_file())
    return Usage(len(entries), sum(path.stat().st_size for path in files))
