"""What commands print and write for the user."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

from soundstudy.atomic_writes import replacing_file
from soundstudy.audio.folders import real_path
from soundstudy.errors import InputError, StudyError
from soundstudy.locations import expanded
from soundstudy.text import aligned, escaped

STDOUT = "-"


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], force: bool
) -> None:
    """Refuses a path that cannot or must not be written, before any work is done."""
    used = [real_path(expanded(path)) for path in filter(None, inputs)]
    for path in filter(None, outputs):
        if real_path(path) in used:
            raise InputError(f"{path} is named twice. Give each output a name of its own.")
        used.append(real_path(path))
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file.")
        if path.is_file() and not force:
            raise InputError(f"{path} exists. Choose another name, or replace it with --force.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(exist_ok=False)
                path.unlink()
        except OSError as error:
            raise _unwritable(path, error) from error


def write_file(path: Path, content: bytes) -> None:
    """Replaces a file whole or not at all, and keeps its permissions."""
    try:
        with drafted(path) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise _unwritable(path, error) from error


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yields a path to write to, whose file takes the place of `path` if no error is raised."""
    if path.exists() and not path.is_file():  # a pipe or a device
        yield path
        return
    with replacing_file(real_path(path)) as draft:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)


def text_stream(path: Path | None) -> AbstractContextManager[TextIO]:
    """Opens a file, or else standard output, for lines that are read while they are written."""
    if path:
        return path.open("w", encoding="utf-8", newline="")
    if isinstance(sys.stdout, TextIOWrapper) and not sys.stdout.isatty():
        # A pipe then gets the bytes that a file would, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return nullcontext(sys.stdout)


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path} cannot be written: {error.strerror}.")


def print_columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints plain aligned columns, which read the same on a terminal and in a pipe."""
    print(aligned(header, ([escaped(str(cell)) for cell in row] for row in rows)))


def say(message: str) -> None:
    """Prints a message on standard error, so that it stays out of a command's results."""
    print(escaped(message), file=sys.stderr, flush=True)


def report_left_out(faults: Sequence[str]) -> None:
    """Fails a command that has finished its work, if it had to skip some recordings."""
    if faults:
        raise StudyError("\n  ".join([f"Left out ({len(faults):,}):", *faults]))
