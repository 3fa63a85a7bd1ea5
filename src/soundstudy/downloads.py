"""Finds public files in the data folders, or downloads and unpacks them."""

import glob
import hashlib
import re
import shutil
import sys
import tarfile
import time
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from gzip import BadGzipFile
from http import HTTPStatus
from importlib.metadata import version
from lzma import LZMAError
from pathlib import Path, PureWindowsPath
from typing import IO, TYPE_CHECKING
from urllib.parse import urlsplit
from zipfile import BadZipFile, ZipFile

from soundstudy.errors import InputError
from soundstudy.locations import data_folders, download_folder

if TYPE_CHECKING:
    import requests

TIMEOUT_S = 30
RETRY_PAUSES_S = (1, 2, 4)
_TEMPORARY_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_PROGRESS_EVERY_S = 10
MAX_UNPACKED_BYTES = 200 * 10**9
MAX_UNPACKED_FILES = 2_000_000
# zipfile raises RuntimeError for passwords and unknown compression.
_DAMAGED = (
    BadZipFile,
    tarfile.TarError,
    BadGzipFile,
    LZMAError,
    zlib.error,
    EOFError,
    RuntimeError,
)


class _InterruptedError(InputError):
    """A download failed, but another try may well succeed."""


def find(places: Sequence[str]) -> Path | None:
    """Returns the first of these files, or folders with something in them, in the data folders."""
    for folder in data_folders():
        for place in places:
            path = folder / place
            if path.is_file() or (path.is_dir() and any(path.iterdir())):
                return path
    return None


def find_or_fetch(place: str, urls: str | Sequence[str], checksum: str) -> Path:
    """Returns the file at `place` in a data folder, after downloading it if need be.

    `checksum` is such as `sha256:10c9...`. An address may also give an archive that holds the file.
    """
    urls = [urls] if isinstance(urls, str) else urls
    if found := find([place]):
        if _matches(found, checksum):
            return found
        raise InputError(
            f"{found}: its checksum is not {checksum}, so it is damaged or another file. "
            f"Delete it, or replace it with {urls[0]}"
        )
    target = download_folder() / place

    def keep(download: Path, scratch: Path) -> None:
        files = [download]
        if not _matches(download, checksum):
            with suppress(InputError):
                files = list(filter(Path.is_file, _unpack(download, scratch).rglob("*")))
        for file in files:
            if _matches(file, checksum):
                file.replace(target)
                return
        raise InputError(f"it does not have checksum {checksum}")

    with _locked(target):
        if not target.exists():
            _download(urls, target, keep, place, is_checked=True)
    return target


def find_or_unpack(
    folders: Sequence[str],
    urls: str | Sequence[str],
    checksum: str | None,
    check_contents: Callable[[Path], None] = lambda folder: None,
) -> Path:
    """Returns the first of `folders` that is found, or unpacks a zip or tar archive as the first.

    An archive that the user has put in a data folder is used instead of a download.
    """
    if found := find(folders):
        return found
    urls = [urls] if isinstance(urls, str) else urls
    target = download_folder() / folders[0]
    suffix = re.search(r"\.(zip|tgz|tar(\.\w+)?)$", urlsplit(urls[0]).path)
    name = folders[0] + (suffix[0] if suffix else ".archive")

    def keep(archive: Path, scratch: Path) -> None:
        if not _matches(archive, checksum):
            raise InputError(f"it does not have checksum {checksum}")
        unpacked = _unpack(archive, scratch)
        check_contents(unpacked)
        if target.is_dir():
            target.rmdir()  # empty, or it would have been found
        unpacked.rename(target)

    with _locked(target):
        if found := find(folders):
            return found
        if not (saved := find([name])):
            _download(urls, target, keep, name, is_checked=checksum is not None)
            return target
        try:
            with _scratch(target) as scratch:
                keep(saved, scratch)
        except InputError as error:
            raise InputError(
                f"{saved}: {error}. Delete it, or replace it with {urls[0]}"
            ) from error
    return target


def _matches(path: Path, checksum: str | None) -> bool:
    if checksum is None:
        return True
    algorithm, _, expected = checksum.lower().partition(":")
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest() == expected
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error


def _beside(target: Path, ending: str) -> Path:
    return target.with_name(f".{target.name}.{ending}")


@contextmanager
def _locked(target: Path) -> Iterator[None]:
    """Lets one process at a time make the target. Partial downloads stay until one succeeds."""
    from filelock import FileLock

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(_beside(target, "lock")):
            yield
            for left in target.parent.glob(glob.escape(_beside(target, "part").name) + "*"):
                shutil.rmtree(left, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"{target}: cannot be written: {error.strerror or error}. "
            "Free some space, or set STUDY_CACHE to another folder."
        ) from error


@contextmanager
def _scratch(target: Path) -> Iterator[Path]:
    folder = _beside(target, "part") / "unpacked"
    shutil.rmtree(folder, ignore_errors=True)  # from a process that was killed
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _download(
    urls: Sequence[str],
    target: Path,
    keep: Callable[[Path, Path], None],
    name: str,
    is_checked: bool,
) -> None:
    """Tries the addresses in turn until `keep` accepts what one of them gave."""
    causes: dict[str, InputError] = {}
    waiting = list(urls)
    for pause_s in (0, *RETRY_PAUSES_S):
        time.sleep(pause_s if waiting else 0)
        for url in list(waiting):
            folder = _beside(target, "part") / hashlib.sha256(url.encode()).hexdigest()[:16]
            transfer = _Transfer(url, folder, is_checked)
            try:
                transfer.finish()
                with _scratch(target) as scratch:
                    return keep(transfer.path, scratch)
            except _InterruptedError as error:
                causes[url] = error
            except InputError as error:
                causes[url] = error
                if transfer.is_whole:
                    shutil.rmtree(folder, ignore_errors=True)
                # A resumed file may mix two versions, so its address is tried once more.
                if not (transfer.is_whole and transfer.was_resumed):
                    waiting.remove(url)
    raise InputError(
        f"Cannot download {name}.\n"
        + "".join(f"  {url}: {cause}.\n" for url, cause in causes.items())
        + "Try again, which goes on from what has arrived. Or download it yourself and save it "
        f"as {data_folders()[0] / name}"
    )


class _Transfer:
    """Downloads one address into a folder, and resumes what an earlier try has left there."""

    def __init__(self, url: str, folder: Path, is_checked: bool) -> None:
        self.path = folder / "download"
        self.is_whole = self.was_resumed = False
        self._url, self._is_checked = url, is_checked
        self._version = folder / "version"  # the server's ETag or date for what has arrived

    def finish(self) -> None:
        """Tries again at once for as long as each try gets further than the last."""
        print(f"Downloading {self._url}", file=sys.stderr)
        while not self.is_whole:
            held_bytes = self._held_bytes()
            try:
                self._request(held_bytes)
                self.is_whole = True
            except _InterruptedError:
                if self._held_bytes() <= held_bytes:
                    raise

    def _held_bytes(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def _request(self, held_bytes: int) -> None:
        import requests
        import urllib3

        # Zenodo refuses the User-Agent of `requests`.
        headers = {
            "User-Agent": f"soundstudy/{version('soundstudy')}",
            "Accept-Encoding": "identity",
        }
        known = self._version.read_text("utf-8") if self._version.exists() else ""
        # Without a version or a checksum, nothing would show that the file has changed meanwhile.
        if held_bytes and (known or self._is_checked):
            headers["Range"] = f"bytes={held_bytes}-"
            if known:
                headers["If-Range"] = known
        try:
            with requests.get(self._url, headers=headers, stream=True, timeout=TIMEOUT_S) as reply:
                self._receive(reply, held_bytes if "Range" in headers else 0)
        except (requests.ConnectionError, requests.Timeout) as error:
            raise _InterruptedError("the server cannot be reached") from error
        except requests.RequestException as error:
            raise InputError(str(error).rstrip(".")) from error
        except urllib3.exceptions.HTTPError as error:
            raise _InterruptedError("the download broke off") from error

    def _receive(self, reply: "requests.Response", held_bytes: int) -> None:
        status = reply.status_code
        if held_bytes and status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            self.was_resumed = True  # nothing is left to send, and the checks will tell
            return
        if not reply.ok:
            is_temporary = status in _TEMPORARY_STATUSES or status >= 500
            raise (_InterruptedError if is_temporary else InputError)(
                f"the server answered {status}"
            )
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.headers.get("Content-Range", ""))
        start = min(int(span[1]), held_bytes) if span else 0
        total = span[2] if span else reply.headers.get("Content-Length", "")
        self.was_resumed = start > 0
        self._save(reply, start, int(total) if total.isdecimal() else 0)

    def _save(self, reply: "requests.Response", start: int, total_bytes: int) -> None:
        """Writes the reply's body from byte `start` on. A total of 0 is an unknown one."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.truncate(start)
            tag = reply.headers.get("ETag", "W/")  # a weak ETag does not identify the bytes
            date = reply.headers.get("Last-Modified", "")
            self._version.write_text(date if tag.startswith("W/") else tag, "utf-8")
            started = shown = time.monotonic()
            done = start
            while data := reply.raw.read1(1 << 20, decode_content=True):
                done += file.write(data)
                if (now := time.monotonic()) - shown >= _PROGRESS_EVERY_S:
                    shown = now
                    bytes_per_s = (done - start) / (now - started)
                    print(_progress(done, total_bytes, bytes_per_s), file=sys.stderr)
        if done < total_bytes and "Content-Encoding" not in reply.headers:
            raise _InterruptedError("the download broke off")


def _progress(done_bytes: int, total_bytes: int, bytes_per_s: float) -> str:
    line = f"  {done_bytes / 1e6:,.0f} MB"
    if done_bytes >= total_bytes:
        return line
    left = timedelta(seconds=round((total_bytes - done_bytes) / bytes_per_s))
    return f"{line} of {total_bytes / 1e6:,.0f}, {left} left"


def _unpack(archive: Path, folder: Path) -> Path:
    """Writes plain files only, all inside `folder`. Returns the wrapper folder if there is one."""
    total_bytes = 0
    members = _members(archive)
    try:
        for count, (name, size, source) in enumerate(members, 1):
            # Windows' rules know both kinds of slash, and drives.
            inside = PureWindowsPath(name)
            if source is None or inside.anchor or ".." in inside.parts or ":" in name:
                raise InputError(f"'{name}' is a link or leads out of the archive")
            total_bytes += size
            if total_bytes > MAX_UNPACKED_BYTES or count > MAX_UNPACKED_FILES:
                raise InputError(
                    f"it holds more than {MAX_UNPACKED_BYTES // 10**9} GB or "
                    f"{MAX_UNPACKED_FILES:,} files; unpack it yourself and give its `path`"
                )
            path = folder.joinpath(*inside.parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            with source, path.open("wb") as file:
                shutil.copyfileobj(source, file)
    except _DAMAGED as error:
        raise InputError("it is not a whole zip or tar archive") from error
    finally:
        members.close()
    top = [p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX"))]
    return top[0] if len(top) == 1 and top[0].is_dir() else folder


def _members(archive: Path) -> Generator[tuple[str, int, IO[bytes] | None], None, None]:
    """Yields each file's name, size and bytes. Links and devices have no bytes."""
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    with zipped.open(info) as source:
                        yield info.filename, info.file_size, source
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if not member.isdir():
                yield member.name, member.size, tar.extractfile(member) if member.isreg() else None
        # tarfile stops quietly at a damaged or missing header, where a whole archive ends in
        # zeros. Reading them also makes gzip check its own sum.
        if set(tar.fileobj.read(1 << 24)) != {0}:
            raise EOFError
