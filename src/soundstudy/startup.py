"""Makes our own processes start and end sooner."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """A quarter of importing MLflow or TensorFlow goes on looking for garbage, and more at exit."""
    gc.set_threshold(100_000, 10, 10)
    atexit.register(gc.freeze)
