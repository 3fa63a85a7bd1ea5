"""Unpacks zip and tar archives that cannot be trusted."""

import shutil
import tarfile
import zlib
from collections.abc import Iterator
from gzip import BadGzipFile
from lzma import LZMAError
from pathlib import Path, PureWindowsPath
from typing import IO
from zipfile import BadZipFile, ZipFile

from soundstudy.errors import InputError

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


def unpack(archive: Path, folder: Path, place: str) -> Path:
    """Writes plain files only, all inside `folder`. Returns the wrapper folder if there is one."""
    folder.mkdir()
    total_bytes = 0
    try:
        for count, (name, size, source) in enumerate(_members(archive), 1):
            # Windows' rules know both kinds of slash, and drives.
            inside = PureWindowsPath(name)
            if source is None or inside.anchor or ".." in inside.parts or ":" in name:
                raise InputError(f"{place}: '{name}' is a link or leads out of the archive.")
            total_bytes += size
            if total_bytes > MAX_UNPACKED_BYTES or count > MAX_UNPACKED_FILES:
                raise InputError(
                    f"{place}: holds more than {MAX_UNPACKED_BYTES // 10**9} GB or "
                    f"{MAX_UNPACKED_FILES:,} files. Unpack it yourself and give its `path`."
                )
            path = folder.joinpath(*inside.parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            with source, path.open("wb") as file:
                shutil.copyfileobj(source, file)
    except _DAMAGED as error:
        raise InputError(f"{place}: not a whole zip or tar archive. Download it again.") from error
    top = [p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX"))]
    return top[0] if len(top) == 1 and top[0].is_dir() else folder


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Each file's name, size and bytes. Links and devices have no bytes."""
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, zipped.open(info)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if not member.isdir():
                yield member.name, member.size, tar.extractfile(member) if member.isreg() else None
        # tarfile stops quietly at a damaged or missing header, where a whole archive ends in
        # zeros. Reading them also makes gzip check its own sum.
        if set(tar.fileobj.read(1 << 24)) != {0}:
            raise EOFError
