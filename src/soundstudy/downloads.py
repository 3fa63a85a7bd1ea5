"""Finds public files in the data folders, or downloads them."""

import hashlib
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

from soundstudy.archives import unpack
from soundstudy.errors import InputError
from soundstudy.locations import data_folders, download_folder

_TIMEOUT_S = 30
_PROGRESS_EVERY_S = 10


def find(places: Sequence[str]) -> Path | None:
    """The first of these files, or folders with something in them, in the data folders."""
    paths = (folder / place for folder in data_folders() for place in places)
    return next((p for p in paths if p.is_file() or (p.is_dir() and any(p.iterdir()))), None)


def find_or_fetch(place: str, url: str, checksum: str) -> Path:
    """The file at `place` in a data folder. `checksum` is such as `sha256:10c9...`."""
    if found := _find_checked(place, url, checksum):
        return found
    target = download_folder() / place
    with _workspace(target) as scratch:
        if not target.exists():
            _download(url, checksum, scratch, data_folders()[0] / place).replace(target)
    return target


def find_or_unpack(
    folders: Sequence[str],
    url: str,
    checksum: str | None,
    check_contents: Callable[[Path], None] = lambda folder: None,
) -> Path:
    """The first of `folders` that is found, or else the zip or tar archive unpacked as the first.

    An archive that the user has put in a data folder is used instead of a download.
    """
    if found := find(folders):
        return found
    target = download_folder() / folders[0]
    suffix = re.search(r"\.(zip|tgz|tar(\.\w+)?)$", urlsplit(url).path)
    name = folders[0] + (suffix[0] if suffix else ".archive")
    with _workspace(target) as scratch:
        if found := find(folders):
            return found
        saved = _find_checked(name, url, checksum)
        archive = saved or _download(url, checksum, scratch, data_folders()[0] / name)
        unpacked = unpack(archive, scratch / "unpacked", place=str(saved or url))
        check_contents(unpacked)
        if target.is_dir():
            target.rmdir()  # empty, or it would have been found
        unpacked.rename(target)
    return target


def _find_checked(place: str, url: str, checksum: str | None) -> Path | None:
    found = find([place])
    if found and not _matches(found, checksum):
        raise InputError(
            f"{found}: its checksum is not {checksum}, so it is damaged or another file. "
            f"Delete it, or replace it with {url}"
        )
    return found


def _matches(path: Path, checksum: str | None) -> bool:
    if checksum is None:
        return True
    algorithm, _, expected = checksum.lower().partition(":")
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest() == expected
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error


@contextmanager
def _workspace(target: Path) -> Iterator[Path]:
    """A scratch folder beside the target, held by one process at a time."""
    from filelock import FileLock

    prefix = f".{target.name}.part-"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / f".{target.name}.lock"):
            for left in target.parent.iterdir():
                if left.name.startswith(prefix):  # from a process that was killed
                    shutil.rmtree(left, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as scratch:
                yield Path(scratch)
    except OSError as error:
        raise InputError(
            f"{target}: cannot be written: {error.strerror or error}. "
            "Free some space, or set STUDY_CACHE to another folder."
        ) from error


class _Progress:
    """What pooch asks of a progress bar. Prints a line every few seconds."""

    def __init__(self) -> None:
        self.total = self._done = 0
        self._started = self._shown = time.monotonic()

    def update(self, received_bytes: int) -> None:
        self._done += received_bytes
        now = time.monotonic()
        if now - self._shown < _PROGRESS_EVERY_S:
            return
        self._shown, line = now, f"  {self._done / 1e6:,.0f} MB"
        if 0 < self._done < self.total:
            left_s = (now - self._started) * (self.total / self._done - 1)
            line += f" of {self.total / 1e6:,.0f}, {timedelta(seconds=round(left_s))} left"
        print(line, file=sys.stderr)

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        """There is no bar to take down."""


def _download(url: str, checksum: str | None, scratch: Path, by_hand: Path) -> Path:
    import pooch
    import requests

    way_out = f"Try again, or download it yourself and save it as {by_hand}"
    path = scratch / "download"
    print(f"Downloading {url}", file=sys.stderr)
    try:
        pooch.HTTPDownloader(progressbar=_Progress(), timeout=_TIMEOUT_S)(url, str(path), None)
    except requests.RequestException as error:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            cause = f"the server answered {error.response.status_code}"
        elif isinstance(error, requests.exceptions.ChunkedEncodingError):
            cause = "the download broke off"
        else:
            cause = "the server cannot be reached"
        raise InputError(f"Cannot download {url}: {cause}. {way_out}") from error
    if not _matches(path, checksum):
        raise InputError(f"The download from {url} does not have checksum {checksum}. {way_out}")
    return path
