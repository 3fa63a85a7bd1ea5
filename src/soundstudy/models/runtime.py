"""Settings that TensorFlow reads once, when it is imported."""

import os


def configure(threads: int = 1, gpu_sharers: int = 1) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
    os.environ["TF_NUM_INTEROP_THREADS"] = "1"
