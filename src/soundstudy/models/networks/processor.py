"""What the processor that trains is fast at."""

from functools import cache
from pathlib import Path
from typing import Any

from soundstudy.models.networks.backend import tf


def compute_type(mixed_precision: bool) -> Any:
    halved = mixed_precision and runs_on_onednn() and _cpu_has_bfloat16()
    return tf.bfloat16 if halved else tf.float32


@cache
def runs_on_onednn() -> bool:
    from tensorflow.python.util._pywrap_util_port import IsMklEnabled

    return IsMklEnabled() and not tf.config.list_logical_devices("GPU")


def _cpu_has_bfloat16() -> bool:
    """Without the instructions it is far slower than float32. Only Linux tells."""
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and "avx512_bf16" in cpu.read_text()
