"""Marks the cache entries that a running study needs, so that pruning spares them."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from soundstudy.engine.cache import CacheEntry
from soundstudy.errors import InputError
from soundstudy.locations import cache_folder


@dataclass(frozen=True)
class Lease:
    file: Path

    def hold(self, entries: Iterable[CacheEntry]) -> None:
        """Also counts as a use of each entry, for pruning by age."""
        with leases_frozen(), self.file.open("a", encoding="ascii") as stream:
            for entry in entries:
                stream.write(f"{entry.folder.name}\n")
                if entry.folder.is_dir():
                    os.utime(entry.folder)


def leases_frozen() -> FileLock:
    """While this is held, no study starts or takes more entries."""
    return FileLock(cache_folder() / "leases.lock")


@contextmanager
def lease() -> Iterator[Lease]:
    """The system drops the lock when a process dies, so a killed study holds nothing."""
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
    """The keys held by each running study."""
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
