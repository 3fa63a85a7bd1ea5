"""The files that all agents on a device share: locks, the store, and installed packages."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from soundstudy.errors import UnavailableError

# TMPDIR differs between users and logins, who must all find the same files.
SHARED_FOLDER = Path(tempfile.gettempdir() if sys.platform == "win32" else "/tmp")
POLL_S = 0.05
LONGEST_WAIT_S = 1800
LONGEST_INSTALL_S = 1200


class DeviceLocks:
    """Locks that every agent respects. Take `named` locks before the device itself."""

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
        """Takes the device for a timing, once all other work on it has ended."""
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


def content_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Store:
    """Keeps files under their SHA-256. One that vanishes or is damaged is just sent again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._wanted: set[str] = set()

    def find(self, digests: Iterable[str]) -> dict[str, bytes]:
        """Returns the files that are here and whole. They are not evicted until the next call."""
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


def has_pip() -> bool:
    return importlib.util.find_spec("pip") is not None


def packages_folder(folder: Path) -> Path:
    """Returns where packages go. An upgrade of the system's Python gets a new folder."""
    return folder / f"packages-{sysconfig.get_config_var('SOABI')}"


def activate(packages: Path) -> None:
    sys.path.insert(0, str(packages))
    importlib.invalidate_caches()


def install(packages: Path, wanted: list[str], pip_wheel: bytes, pulse: Callable[[], None]) -> None:
    """`packages` appears only when it is complete. `pip_wheel` serves a Python without pip."""
    # A folder of its own, since the pip of an agent that was killed may still be writing.
    prefix = f"{packages.name}.unfinished-"
    for abandoned in packages.parent.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=packages.parent))
    pip = ["-m", "pip"]
    if pip_wheel:
        (scratch / "pip.whl").write_bytes(pip_wheel)
        pip = [str(scratch / "pip.whl" / "pip")]
    options = ["--quiet", "--disable-pip-version-check", "--no-input", "--no-user"]
    options += ["--no-cache-dir", "--only-binary=:all:", "--target", str(scratch / "packages")]
    try:
        _run_pip([sys.executable, *pip, "install", *options], wanted, scratch, pulse)
        (scratch / "packages").rename(packages)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _run_pip(
    command: list[str], wanted: list[str], scratch: Path, pulse: Callable[[], None]
) -> None:
    # /tmp may be a small RAM disk.
    environment = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0", "TMPDIR": str(scratch)}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        pip = subprocess.Popen(
            [*command, *wanted],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=scratch,
            env=environment,
        )
        try:
            for _ in range(LONGEST_INSTALL_S):
                try:
                    pip.wait(1)
                    break
                except subprocess.TimeoutExpired:
                    pulse()
        finally:
            pip.kill()
        if pip.wait():
            log.seek(0)
            last_line = (log.read().strip().splitlines() or ["it did not finish"])[-1]
            raise UnavailableError(f"pip could not install {' '.join(wanted)}: {last_line}")
