"""This process's resident memory."""

from __future__ import annotations

import ctypes
import gc
import sys
from contextlib import suppress
from pathlib import Path

from soundstudy.agent.probes import field, file_text


def restart_peak() -> int:
    """Lowers the peak to what is in use now, where the system can, and returns it."""
    gc.collect()
    if sys.platform == "linux":
        # Freed memory that stays resident would be used again without raising the peak.
        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        return _status_bytes("VmRSS")
    return peak_bytes()


def peak_bytes() -> int:
    if sys.platform == "linux":
        # getrusage would include the parent's memory from before this program started.
        return _status_bytes("VmHWM") or _status_bytes("VmRSS")
    if sys.platform == "win32":
        import psutil  # Windows is only ever the host, which has it.

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes


def _status_bytes(name: str) -> int:
    return 1024 * int(field(file_text(Path("/proc/self/status")), name).removesuffix("kB") or 0)
