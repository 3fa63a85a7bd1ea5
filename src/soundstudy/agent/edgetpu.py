"""The Edge TPU's library, its delegate, and how the accelerator is plugged in."""

from __future__ import annotations

import ctypes
import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from soundstudy.agent.probes import ROOT, command_text, file_text
from soundstudy.agent.store import content_digest
from soundstudy.errors import UnavailableError

LIBRARY = "libedgetpu.so.1"
# Vendor and product, before and after the accelerator has been given its firmware.
_USB_IDS = {("1a6e", "089a"), ("18d1", "9302")}


@dataclass(frozen=True)
class EdgeTpu:
    version: str
    library_digest: str  # the two clock speeds are two libraries of one version
    usb_mbit_s: int | None
    pcie: bool


def describe_edgetpu(library: str, root: Path = ROOT) -> EdgeTpu:
    try:
        loaded = ctypes.CDLL(library)
    except OSError as error:
        raise UnavailableError(f"the Edge TPU library cannot be loaded: {error}") from error
    versions = [_package_version()] if library == LIBRARY else []
    if hasattr(loaded, "edgetpu_version"):
        loaded.edgetpu_version.restype = ctypes.c_char_p
        versions.append(loaded.edgetpu_version().decode(errors="replace"))
    return EdgeTpu(
        version=", ".join(filter(None, versions)) or "unknown version",
        library_digest=_mapped_digest(library),
        usb_mbit_s=usb_speed_mbit_s(root),
        pcie=(root / "dev/apex_0").exists(),
    )


def usb_speed_mbit_s(root: Path = ROOT) -> int | None:
    """Of the slowest accelerator, since the library chooses among them."""
    speeds = [
        int(float(file_text(device / "speed") or 0))
        for device in (root / "sys/bus/usb/devices").glob("*")
        if (file_text(device / "idVendor"), file_text(device / "idProduct")) in _USB_IDS
    ]
    return min(speeds, default=None)


def load_delegate(library: str, module: ModuleType) -> Any:
    # pycoral's delegate belongs to tflite-runtime, and always comes from the usual library.
    suits_pycoral = library == LIBRARY and module.__name__.startswith("tflite_runtime")
    pycoral = _pycoral() if suits_pycoral else None
    try:
        return pycoral.load_edgetpu_delegate() if pycoral else module.load_delegate(library)
    except (OSError, ValueError, AttributeError) as error:
        cause = " ".join(str(error).split())
        raise UnavailableError(f"no Edge TPU could be opened: {cause}") from error


def _pycoral() -> ModuleType | None:
    try:
        return importlib.import_module("pycoral.utils.edgetpu")
    except ImportError:
        return None


def _package_version() -> str:
    form = "--showformat=${db:Status-Status} ${Package} ${Version}\n"
    lines = command_text("dpkg-query", "--show", form, "libedgetpu1-*").splitlines()
    return ", ".join(line.partition(" ")[2] for line in lines if line.startswith("installed "))


def _mapped_digest(library: str) -> str:
    stem = Path(library).resolve().name.partition(".")[0]
    for line in file_text(Path("/proc/self/maps")).splitlines():
        path = Path(line.split(maxsplit=5)[-1])
        if path.name.partition(".")[0] == stem and path.is_file():
            return content_digest(path.read_bytes())
    return ""
