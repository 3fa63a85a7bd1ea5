"""Worker processes: the driver's handle on each, and the loop that each runs.

A worker runs one job at a time on one thread, so results never depend on how many there are, and a
crash costs one job. It ends when its parent does.
"""

import faulthandler
import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NoReturn

import psutil

from soundstudy.engine.execution.jobs import Call
from soundstudy.errors import Cause, StudyError
from soundstudy.inference.pipeline import keep_freed_memory
from soundstudy.processes import ONE_THREAD, collect_garbage_rarely, kill_descendants

WORKER_BYTES = 2 * 2**30


def default_jobs() -> int:
    """Returns how many workers the cores and the free memory allow."""
    import joblib  # knows of affinity and container limits

    return min(joblib.cpu_count(), _workers_that_fit())


def _workers_that_fit() -> int:
    return max(1, psutil.virtual_memory().available // WORKER_BYTES)


class Worker:
    """Runs calls in another process, which starts on the first call, and again after a crash."""

    def __init__(self, gpu_sharers: int = 1, environment: dict[str, str] | None = None) -> None:
        self._environment = ONE_THREAD | (environment or {})
        if gpu_sharers > 1:
            # Otherwise the first job takes all of the GPU's memory.
            self._environment["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._starting = threading.Lock()

    def run(self, call: Call) -> None:
        # Pickled twice, so that a call which the worker cannot import is not taken for an exit.
        request = pickle.dumps(pickle.dumps(call))
        for _ in range(2):
            process = self._started(call)
            assert process.stdin and process.stdout
            try:
                process.stdin.write(request)
                process.stdin.flush()
                failure = pickle.load(process.stdout)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                self._stop()
                continue
            if failure:
                raise failure
            return
        crashed = f"The worker crashed twice (status {process.returncode})"
        remedy = "If memory ran out, lower --jobs." if process.returncode == -9 else ""
        raise StudyError(Cause(crashed, remedy, detail=f"Its log is {call.entry.log}"))

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _started(self, call: Call) -> subprocess.Popen[bytes]:
        with self._starting:
            if self._closed:
                raise StudyError("The study was stopped.")
            if self._process is None:
                with call.open_log() as log:
                    self._process = subprocess.Popen(
                        [sys.executable, "-P", "-m", __name__],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        stderr=log,
                        env=os.environ | self._environment,
                        # Ctrl-C is the driver's to handle.
                        process_group=0 if os.name == "posix" else None,
                    )
            return self._process

    def _stop(self) -> None:
        with self._starting:
            process, self._process = self._process, None
            if process:
                kill_descendants(process.pid)
                with suppress(OSError), process:
                    process.kill()


class WorkerPool:
    """The lane of this machine's workers."""

    def __init__(self, jobs: int | None = None) -> None:
        """A given number of `jobs` is never exceeded."""
        self.slots = jobs or default_jobs()
        most = jobs or max(self.slots, min(2 * self.slots - 1, _workers_that_fit()))
        self.spare_slots = most - self.slots
        self._workers = [Worker(gpu_sharers=most) for _ in range(most)]
        # The worker used last has its imports done.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(most)

    def submit(self, call: Call) -> Future[None]:
        return self._threads.submit(self._run, call)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._threads.shutdown(cancel_futures=True)

    def _run(self, call: Call) -> None:
        worker = self._idle.get()
        try:
            worker.run(call)
        finally:
            self._idle.put(worker)


def main() -> None:
    """Runs the calls that arrive on standard input."""
    collect_garbage_rarely()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What a library or a user's function prints or reads must stay out of those two pipes.
    os.dup2(2, 1)
    faulthandler.enable()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _allow_many_open_shards()
    keep_freed_memory()
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> NoReturn:
        try:
            while True:
                calls.put(pickle.load(requests))
        finally:
            kill_descendants(os.getpid())
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        failure = None
        try:
            call = pickle.loads(calls.get())
            _print_to_log(call)
            call.run()
        except StudyError as error:
            failure = error
        sys.stdout.flush()
        pickle.dump(failure, replies)
        replies.flush()
        gc.collect(1)  # young objects only; a full collection would walk all of TensorFlow


def _print_to_log(call: Call) -> None:
    with suppress(OSError), call.open_log() as log:
        log.truncate(0)
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _allow_many_open_shards() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if sys.platform == "darwin" else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))


if __name__ == "__main__":
    main()
