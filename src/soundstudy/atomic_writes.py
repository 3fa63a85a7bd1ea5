"""Replaces files and folders atomically, so that an interrupted write leaves the old ones whole.

New contents are drafted in a hidden folder beside their place, and then renamed. A writer that is
killed cannot remove its draft, so the next writer in the same folder does.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

DRAFT_PREFIX = ".draft-"
# The mark is made once the lock is held. It also tells our drafts from a user's own folders.
_LOCK, _MARK = ".soundstudy-lock", ".soundstudy-draft"
_NEW, _OLD = ".soundstudy-new", ".soundstudy-old"


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """Yields a scratch folder in `parent`, and removes those that killed writers left there."""
    parent.mkdir(parents=True, exist_ok=True)
    for mark in list(parent.glob(f"{DRAFT_PREFIX}*/{_MARK}")):
        with suppress(Timeout, OSError):
            with FileLock(mark.with_name(_LOCK), blocking=False):
                _put_back(mark.parent)
            shutil.rmtree(mark.parent)
    draft = Path(tempfile.mkdtemp(prefix=DRAFT_PREFIX, dir=parent))
    try:
        with FileLock(draft / _LOCK):
            (draft / _MARK).touch()
            yield draft
    finally:
        with suppress(OSError):
            _put_back(draft)
            shutil.rmtree(draft)


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yields a path in a scratch folder. That file replaces `path` if no error is raised."""
    with draft_folder(path.parent) as folder:
        draft = folder / path.name
        yield draft
        _flush(draft)
        draft.replace(path)


@contextmanager
def replacing_folders(parent: Path) -> Iterator[Path]:
    """Yields an empty folder. Its subfolders replace those of their names in `parent`, together."""
    with draft_folder(parent) as draft:
        new, old = draft / _NEW, draft / _OLD
        new.mkdir()
        yield new
        for path in new.rglob("*"):
            is_fresh = path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1
            if is_fresh and os.access(path, os.W_OK):
                _flush(path)
        old.mkdir()
        names = [path.name for path in new.iterdir()]
        # All the old ones leave before a new one comes, so that no moment shows some of each.
        moves = [(parent / name, old / name) for name in names if (parent / name).exists()]
        moves += [(new / name, parent / name) for name in names]
        try:
            for source, target in moves:
                source.rename(target)
        except BaseException:
            for source, target in reversed(moves):
                if target.exists() and not source.exists():
                    target.rename(source)
            raise


def _put_back(draft: Path) -> None:
    """Restores each folder that was moved away but never replaced. Fails if its place is taken."""
    for folder in list(draft.glob(f"{_OLD}/*")):
        if (draft / _NEW / folder.name).exists():
            folder.rename(draft.parent / folder.name)


def _flush(path: Path) -> None:
    # After a power cut, the new name could otherwise stand for an empty file.
    with path.open("r+b") as stream:
        os.fsync(stream.fileno())
