"""Files kept on the device under their SHA-256, so that each is sent once."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def content_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Store:
    """Several agents may share a folder: a file that vanishes or is damaged is just sent again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._wanted: set[str] = set()

    def find(self, digests: Iterable[str]) -> dict[str, bytes]:
        """Those that are here and whole. All of them are spared until the next call."""
        self._wanted = set(digests)
        found = {}
        for digest in self._wanted:
            if not re.fullmatch("[0-9a-f]{64}", digest):
                raise ValueError(f"{digest!r} is not a digest")
            with suppress(FileNotFoundError):
                data = (self._folder / digest).read_bytes()
                if content_digest(data) == digest:
                    self._mark_used(digest)
                    found[digest] = data
        return found

    def put(self, data: bytes, limit_bytes: int) -> None:
        digest = content_digest(data)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._shrink_to(limit_bytes - len(data))
        unfinished = self._folder / f"{digest}.{os.getpid()}"
        with suppress(FileNotFoundError):
            try:
                unfinished.write_bytes(data)
                unfinished.replace(self._folder / digest)
            finally:
                unfinished.unlink(missing_ok=True)
            self._mark_used(digest)

    def _mark_used(self, digest: str) -> None:
        now_ns = time.time_ns()
        os.utime(self._folder / digest, ns=(now_ns, now_ns))

    def _shrink_to(self, limit_bytes: int) -> None:
        """Removes the files that have gone unused the longest."""
        files = []
        for path in self._folder.iterdir():
            # The user chooses the folder, and may have other things in it.
            if re.fullmatch(r"[0-9a-f]{64}(\.\d+)?", path.name):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    files.append((status.st_mtime_ns, status.st_size, path))
        held_bytes = sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if held_bytes > limit_bytes and path.name not in self._wanted:
                path.unlink(missing_ok=True)
                held_bytes -= size
