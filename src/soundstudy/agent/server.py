"""Answers the host's requests. NumPy and the runtime are imported only by `start`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from soundstudy.agent import environment
from soundstudy.agent.edgetpu import describe_edgetpu
from soundstudy.agent.hardware import describe_hardware
from soundstudy.agent.locks import DeviceLocks
from soundstudy.agent.protocol import ERRORS, Frame, Reader, Writer, read_frame, write_frame
from soundstudy.agent.store import Store
from soundstudy.errors import StudyError, UnavailableError

if TYPE_CHECKING:
    from soundstudy.agent.jobs import Jobs

PULSE_S = 1.0
_Part = TypeVar("_Part")


class Server:
    """Each request gets one reply, after any number of `working` frames that show signs of life.

    `folder` holds the store and the installed packages; the host's own agent has none.
    """

    def __init__(self, requests: Reader, replies: Writer, folder: Path | None) -> None:
        self._requests, self._replies, self._folder = requests, replies, folder
        self._store = Store(folder / "store") if folder else None
        self._locks = DeviceLocks(self._pulse)
        self._jobs: Jobs | None = None
        self._next_pulse = 0.0
        self._handlers: dict[str, Callable[[Frame], Frame]] = {
            "hardware": self._hardware,
            "environment": self._environment,
            "install": self._install,
            "start": self._start,
            "edgetpu": self._edgetpu,
            "delegate": self._delegate,
            "put": self._put,
            "score": self._run,
            "time": self._run,
        }

    def serve(self) -> None:
        """Ends with EOFError when the host has no more to say, or with FrameError."""
        while True:
            request = read_frame(self._requests)
            self._next_pulse = monotonic() + PULSE_S
            write_frame(self._replies, self._answer(request))

    def _answer(self, request: Frame) -> Frame:
        try:
            return self._handlers[request.header["op"]](request)
        except StudyError as error:
            status = next(name for name, kind in ERRORS.items() if isinstance(error, kind))
            return Frame({"error": status, "message": str(error)})
        except Exception as error:
            return Frame({"error": "failed", "message": f"{type(error).__name__}: {error}"})

    def _pulse(self) -> None:
        if monotonic() > self._next_pulse:
            write_frame(self._replies, Frame({"working": True}))
            self._next_pulse = monotonic() + PULSE_S

    def _hardware(self, request: Frame) -> Frame:
        return Frame(asdict(describe_hardware()))

    def _environment(self, request: Frame) -> Frame:
        return Frame({"installed": self._packages().is_dir(), "has_pip": environment.has_pip()})

    def _install(self, request: Frame) -> Frame:
        with self._locks.named("install"), self._locks.working():
            if not self._packages().is_dir():
                environment.install(self._packages(), request.payload, self._pulse)
        return Frame({})

    def _start(self, request: Frame) -> Frame:
        if request.header["own_packages"]:
            environment.activate(self._packages())
        with self._locks.working():
            try:
                from soundstudy.agent.jobs import Jobs
            except ImportError as error:
                raise UnavailableError(
                    f"NumPy 1.21 or later cannot be imported: {error}"
                ) from error
            self._jobs = Jobs(self._locks, self._pulse, request.header["delegate"])
        return Frame(self._jobs.versions())

    def _edgetpu(self, request: Frame) -> Frame:
        with self._locks.working():
            return Frame(asdict(describe_edgetpu(request.header["library"])))

    def _delegate(self, request: Frame) -> Frame:
        _present(self._jobs, "runtime").open_delegate()
        return Frame({})

    def _put(self, request: Frame) -> Frame:
        with self._locks.working():
            _present(self._store, "store").put(request.payload, request.header["limit_bytes"])
        return Frame({})

    def _run(self, request: Frame) -> Frame:
        """Files are named in `stored` by their digests, or in `attached` by their sizes."""
        jobs = _present(self._jobs, "runtime")
        stored = request.header.get("stored")
        if stored:
            with self._locks.working():
                found = _present(self._store, "store").find(stored.values())
            missing = [name for name, digest in stored.items() if digest not in found]
            if missing:
                return Frame({"missing": missing})
            files = {name: found[digest] for name, digest in stored.items()}
            del found
        else:
            files = _split(request.payload, request.header["attached"])
        if request.header["op"] == "time":
            return Frame(jobs.time(files, request.header["threads"]))
        return Frame({}, jobs.score(files, request.header["threads"]))

    def _packages(self) -> Path:
        return environment.packages_folder(_present(self._folder, "folder"))


def _present(part: _Part | None, name: str) -> _Part:
    if part is None:
        raise StudyError(f"the request needs a {name}, and this agent has none")
    return part


def _split(payload: bytes, sizes: dict[str, int]) -> dict[str, bytes]:
    if sum(sizes.values()) != len(payload) or min(sizes.values()) < 0:
        raise ValueError("the payload is not as long as its files")
    files, start = {}, 0
    for name, size in sizes.items():
        files[name] = payload[start : start + size]
        start += size
    return files
