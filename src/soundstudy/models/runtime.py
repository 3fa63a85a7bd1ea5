"""Settings that TensorFlow reads once, when it is imported."""

import os

from soundstudy.agent.allocator import keep_freed_memory


def configure(threads: int = 1, gpu_sharers: int = 1) -> None:
    """Call before TensorFlow is imported. `gpu_sharers` counts the jobs on this machine."""
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
    os.environ["TF_NUM_INTEROP_THREADS"] = "1"
    os.environ["OMP_NUM_THREADS"] = str(threads)
    if gpu_sharers > 1:
        # Otherwise the first job takes all of the GPU's memory.
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    keep_freed_memory()
