"""The agent's process, which answers requests on standard input until its host has gone.

NumPy and the runtime are imported only by the request `start`.
"""

from __future__ import annotations

import io
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from soundstudy.agent import shared_files
from soundstudy.agent.device import describe_edgetpu, describe_hardware
from soundstudy.agent.protocol import (
    ERRORS,
    ByteSink,
    Message,
    ProtocolError,
    Reader,
    read_message,
    write_message,
)
from soundstudy.agent.shared_files import DeviceLocks, Store
from soundstudy.errors import StudyError, UnavailableError
from soundstudy.inference.packages import runtime_packages
from soundstudy.processes import ONE_THREAD

_STDIN, _STDOUT, _STDERR = 0, 1, 2


if TYPE_CHECKING:
    from soundstudy.agent.jobs import Jobs

PULSE_S = 1.0
# ONNX Runtime needs only the NumPy that is there, which a newer one must not hide.
_ONNX_REQUIREMENTS = ["onnxruntime", "--no-deps"]
_Part = TypeVar("_Part")


class Server:
    """Each request gets one reply, after any number of `working` messages that show signs of life.

    `folder` holds the store and the installed packages; the host's own agent has none.
    """

    def __init__(self, requests: Reader, replies: ByteSink, folder: Path | None) -> None:
        self._requests = requests
        self._replies = replies
        self._folder = folder
        self._store = Store(folder / "store") if folder else None
        self._locks = DeviceLocks(self._pulse)
        self._jobs: Jobs | None = None
        self._onnx_packages: Path | None = None  # where the agent installs its own packages
        self._next_pulse = 0.0
        self._handlers: dict[str, Callable[[Message], Message]] = {
            "hardware": self._hardware,
            "environment": self._environment,
            "install": self._install,
            "start": self._start,
            "edgetpu": self._edgetpu,
            "delegate": self._delegate,
            "put": self._put,
            "onnx": self._run,
            "score": self._run,
            "time": self._run,
        }

    def serve(self) -> None:
        """Ends with EOFError when the host has no more to say, or with ProtocolError."""
        while True:
            request = read_message(self._requests)
            self._next_pulse = monotonic() + PULSE_S
            write_message(self._replies, self._answer(request))

    def _answer(self, request: Message) -> Message:
        try:
            return self._handlers[request.header["op"]](request)
        except StudyError as error:
            status = next(name for name, kind in ERRORS.items() if isinstance(error, kind))
            return Message({"error": status, "message": str(error)})
        except Exception as error:
            return Message({"error": "failed", "message": f"{type(error).__name__}: {error}"})

    def _pulse(self) -> None:
        if monotonic() > self._next_pulse:
            write_message(self._replies, Message({"working": True}))
            self._next_pulse = monotonic() + PULSE_S

    def _hardware(self, request: Message) -> Message:
        return Message(asdict(describe_hardware()))

    def _environment(self, request: Message) -> Message:
        return Message({"installed": self._packages().is_dir(), "has_pip": shared_files.has_pip()})

    def _install(self, request: Message) -> Message:
        with self._locks.named("install"), self._locks.working():
            if not self._packages().is_dir():
                wanted = runtime_packages()
                shared_files.install(self._packages(), wanted, request.payload, self._pulse)
        return Message({})

    def _start(self, request: Message) -> Message:
        if request.header["own_packages"]:
            self._onnx_packages = self._packages().with_name(f"onnx-{self._packages().name}")
            shared_files.activate(self._onnx_packages)
            shared_files.activate(self._packages())
        with self._locks.working():
            try:
                from soundstudy.agent.jobs import Jobs
            except ImportError as error:
                raise UnavailableError(
                    f"NumPy 1.21 or later cannot be imported: {error}"
                ) from error
            self._jobs = Jobs(self._locks, self._pulse, request.header["delegate"])
        return Message(self._jobs.versions())

    def _edgetpu(self, request: Message) -> Message:
        with self._locks.working():
            return Message(asdict(describe_edgetpu(request.header["library"])))

    def _delegate(self, request: Message) -> Message:
        _present(self._jobs, "runtime").open_delegate()
        return Message({})

    def _put(self, request: Message) -> Message:
        with self._locks.working():
            _present(self._store, "store").put(request.payload, request.header["limit_bytes"])
        return Message({})

    def _run(self, request: Message) -> Message:
        """Files are named in `stored` by their digests, or in `attached` by their sizes."""
        jobs = _present(self._jobs, "runtime")
        stored = request.header.get("stored")
        if stored:
            with self._locks.working():
                found = _present(self._store, "store").find(stored.values())
            missing = [name for name, digest in stored.items() if digest not in found]
            if missing:
                return Message({"missing": missing})
            files = {name: found[digest] for name, digest in stored.items()}
            del found
        else:
            files = _split(request.payload, request.header["attached"])
        if request.header["op"] == "onnx":
            return self._install_onnx(files["pip.whl"])
        if request.header["op"] == "time":
            return Message(jobs.time(files, request.header["threads"]))
        restart = request.header.get("restart", False)
        return Message({}, jobs.score(files, request.header["threads"], restart))

    def _install_onnx(self, pip_wheel: bytes) -> Message:
        """Only a device that is given an ONNX model gets ONNX Runtime."""
        packages = self._onnx_packages
        wheel = b"" if shared_files.has_pip() else pip_wheel
        with self._locks.named("install"), self._locks.working():
            if packages and not packages.is_dir():
                try:
                    shared_files.install(packages, _ONNX_REQUIREMENTS, wheel, self._pulse)
                except UnavailableError as error:  # The device is still there for other models.
                    raise StudyError(
                        f"{error}. ONNX needs a 64-bit system and, this once, access to PyPI."
                    ) from error
        if packages:
            shared_files.activate(packages)
        return Message({})

    def _packages(self) -> Path:
        return shared_files.packages_folder(_present(self._folder, "folder"))


def _present(part: _Part | None, name: str) -> _Part:
    if part is None:
        raise StudyError(f"the request needs a {name}, and this agent has none")
    return part


def _split(payload: bytes, sizes: dict[str, int]) -> dict[str, bytes]:
    if sum(sizes.values()) != len(payload) or min(sizes.values()) < 0:
        raise ValueError("the payload is not as long as its files")
    files = {}
    start = 0
    for name, size in sizes.items():
        files[name] = payload[start : start + size]
        start += size
    return files


def main(folder: Path | None = None) -> None:
    # `threads` is the runtime's; NumPy's libraries would otherwise take every core.
    os.environ.update(ONE_THREAD)
    replies = io.FileIO(os.dup(_STDOUT), "w")
    # Whatever a library prints must not land among the messages.
    os.dup2(_STDERR, _STDOUT)
    if sys.platform == "linux":
        threading.Thread(target=_end_with_host, args=(replies.fileno(),), daemon=True).start()
    try:
        with suppress(EOFError, ConnectionError):
            Server(io.FileIO(_STDIN, "r"), replies, folder).serve()
    except ProtocolError as error:
        sys.exit(f"refused: {error}")


def _end_with_host(descriptor: int) -> None:
    """Ends an agent that hangs after its host has gone. Any other notices by itself."""
    watcher = select.poll()
    watcher.register(descriptor, 0)
    watcher.poll()
    time.sleep(3 * PULSE_S)
    os._exit(1)


if __name__ == "__main__":
    main()
