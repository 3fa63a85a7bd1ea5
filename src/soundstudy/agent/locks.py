"""Locks that every agent on a device respects, whoever started it. They end with the process."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from soundstudy.errors import UnavailableError

# TMPDIR differs between users and logins, who must all find the same files.
SHARED_FOLDER = Path(tempfile.gettempdir() if sys.platform == "win32" else "/tmp")
POLL_S = 0.05
LONGEST_WAIT_S = 1800


class DeviceLocks:
    """`pulse` is called while waiting. Take `named` locks before the device itself."""

    def __init__(self, pulse: Callable[[], None], folder: Path = SHARED_FOLDER) -> None:
        self._pulse = pulse
        self._folder = folder

    @contextmanager
    def working(self) -> Iterator[None]:
        """Shares the device with other work, but not with a timing."""
        with ExitStack() as held:
            with self.named("queue"):
                held.enter_context(self._hold("device", shared=True))
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        # Holding the queue stops new work from overtaking a timing that waits.
        with self.named("queue"), self.named("device"):
            yield

    def named(self, name: str) -> AbstractContextManager[None]:
        return self._hold(name, shared=False)

    @contextmanager
    def _hold(self, name: str, shared: bool) -> Iterator[None]:
        path = self._folder / f"soundstudy-{name}.lock"
        descriptor = _open_for_everyone(path)
        try:
            give_up_at = time.monotonic() + LONGEST_WAIT_S
            while not _try_lock(descriptor, shared):
                if time.monotonic() > give_up_at:
                    raise UnavailableError(
                        f"another process has held {path} for {LONGEST_WAIT_S // 60} minutes. "
                        "End the study that it belongs to, and run again."
                    )
                self._pulse()
                time.sleep(POLL_S)
            yield
        finally:
            os.close(descriptor)


def _open_for_everyone(path: Path) -> int:
    # Linux refuses a plain O_CREAT on another user's file in /tmp.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o644))
        path.chmod(0o644)
    return os.open(path, os.O_RDONLY)


if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int, shared: bool) -> bool:
        # There is no shared lock here, so only work that has not begun waits for a timing.
        try:
            if not shared:
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

else:
    import fcntl

    def _try_lock(descriptor: int, shared: bool) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
