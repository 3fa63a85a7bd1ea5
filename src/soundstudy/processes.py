"""Settings for our own processes, and the way to end their children."""

import atexit
import gc
import os
from contextlib import suppress

# The environment that keeps the numeric libraries of a new process to one thread.
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
}


def usable_cores() -> int:
    """Counts the cores for threads. joblib also knows a container's share, but is slow to load."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def kill_descendants(pid: int) -> None:
    import psutil  # not at the top, since devices read ONE_THREAD and have no psutil

    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()


def collect_garbage_rarely() -> None:
    """Saves a quarter of the time that importing MLflow or TensorFlow takes, and more at exit."""
    gc.set_threshold(100_000, 10, 10)
    atexit.register(gc.freeze)
