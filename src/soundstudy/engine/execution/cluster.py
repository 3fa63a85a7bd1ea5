"""Runs jobs on a Dask cluster whose workers share this machine's cache and data folders."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import distributed

from soundstudy.engine.execution.jobs import Call
from soundstudy.engine.execution.workers import Worker
from soundstudy.errors import InputError, StudyError
from soundstudy.hashing import code_digest
from soundstudy.locations import cache_folder, data_folders

_CONNECT_S = 10
_WATCH_S = 1.0
_this_thread = threading.local()


@dataclass(frozen=True)
class Shared:
    """What a cluster's worker must have in common with the driving process."""

    lease: Path  # exists for as long as the study runs
    data: tuple[Path, ...]
    code: str
    environment: dict[str, str]

    def problem(self) -> str | None:
        if not self.lease.exists() or not os.access(self.lease.parent, os.W_OK):
            return (
                f"cannot see or write the cache {self.environment['STUDY_CACHE']}. "
                "Set STUDY_CACHE to a folder that all nodes share"
            )
        for path in self.data:
            if not os.access(path, os.R_OK):
                return f"cannot see {path}. Keep the data in a folder that all nodes share"
        if code_digest("soundstudy") != self.code:
            return "has another version of soundstudy or Python. Install the same on all nodes"
        return None


class Cluster:
    """The lane of a Dask cluster. It checks the workers before any job starts."""

    slots, spare_slots = sys.maxsize, 0  # Dask keeps the queue

    def __init__(
        self, address: str, lease: Path, data: Sequence[Path], say: Callable[[str], None]
    ) -> None:
        folders = {"STUDY_CACHE": str(cache_folder()), "STUDY_DATA": str(data_folders()[0])}
        self._shared = Shared(lease, tuple(data), code_digest("soundstudy"), folders)
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"--cluster {address}: no Dask scheduler answers ({error})."
            ) from error
        self._executor = self._client.get_executor(pure=False)
        try:
            self._check_workers(say)
        except BaseException:
            self.close()
            raise

    def submit(self, call: Call) -> Future[None]:
        return self._executor.submit(_run_on_node, call, self._shared)

    def close(self) -> None:
        self._client.close(timeout=2)

    def _check_workers(self, say: Callable[[str], None]) -> None:
        if not self._client.nthreads():
            say("Waiting for the cluster's first worker.")
            self._client.wait_for_workers(1)
        for worker, problem in self._client.run(self._shared.problem, on_error="return").items():
            if isinstance(problem, BaseException):
                problem = f"cannot run soundstudy: {problem}"
            if problem:
                raise InputError(f"The cluster's worker {worker} {problem}.")


def _run_on_node(call: Call, shared: Shared) -> None:
    """Runs the call in a worker process, as a local run does, so the results are the same."""
    if getattr(_this_thread, "lease", None) != shared.lease:
        # A worker may have joined since the check at the start.
        if problem := shared.problem():
            raise StudyError(f"The cluster's worker {distributed.get_worker().address} {problem}.")
        _this_thread.lease = shared.lease
        _this_thread.worker = Worker(distributed.get_worker().state.nthreads, shared.environment)
        ending = (_this_thread.worker, shared.lease)
        threading.Thread(target=_close_with_study, args=ending, daemon=True).start()
    _this_thread.worker.run(call)


def _close_with_study(worker: Worker, lease: Path) -> None:
    while lease.exists():
        time.sleep(_WATCH_S)
    worker.close()
