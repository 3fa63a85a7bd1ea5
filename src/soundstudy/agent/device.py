"""What the device is, and the state that it is in: clock, heat, memory and its Edge TPU.

This needs the standard library only, so it is known before anything is installed.
"""

from __future__ import annotations

import ctypes
import gc
import hashlib
import importlib
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from soundstudy.agent.shared_files import content_digest
from soundstudy.errors import UnavailableError

ROOT = Path("/")
_ARM_LTD = "0x41"
_ARM_CORES = {
    "0xc07": "Cortex-A7",
    "0xd03": "Cortex-A53",
    "0xd04": "Cortex-A35",
    "0xd05": "Cortex-A55",
    "0xd07": "Cortex-A57",
    "0xd08": "Cortex-A72",
    "0xd09": "Cortex-A73",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse N1",
    "0xd41": "Cortex-A78",
    "0xd42": "Cortex-A78AE",
}
# A Pi's firmware sets bit n while the cause holds, and bit 16 + n once it has held.
_PI_CAUSES = ("under-voltage", "capped clock", "throttled clock", "soft temperature limit")
_PI_PAST_SHIFT = 16
LIBRARY = "libedgetpu.so.1"
# Vendor and product, before and after the accelerator has been given its firmware.
_USB_IDS = {("1a6e", "089a"), ("18d1", "9302")}


def file_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def command_text(*command: str) -> str:
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if result.returncode else result.stdout.decode(errors="replace").strip()


def field(text: str, name: str) -> str:
    """Returns the value in the first line of the form `name: value` or `name=value`."""
    found = re.search(rf"^{name}[ \t]*[:=](.*)$", text, re.MULTILINE)
    return " ".join(found[1].split()).strip('"') if found else ""


@dataclass(frozen=True)
class Hardware:
    """What a device is. All of it keys the cache of the device's results."""

    board: str  # empty for a PC
    cpu: str
    cores: int
    architecture: str
    max_khz: str
    governor: str
    emulator: str  # empty on real hardware
    unit: str  # tells two devices of one kind apart, without giving away their serial numbers
    system: str
    python: str

    @property
    def description(self) -> str:
        processor = f"{self.cpu}, {self.cores} core{'s' if self.cores != 1 else ''}"
        text = f"{self.board} ({processor})" if self.board else processor
        return f"{text}, emulated by {self.emulator}" if self.emulator else text


def describe_hardware(root: Path = ROOT) -> Hardware:
    cpuinfo = file_text(root / "proc/cpuinfo")
    cpufreq = root / "sys/devices/system/cpu/cpu0/cpufreq"
    serials = file_text(root / "etc/machine-id") + field(cpuinfo, "Serial")
    return Hardware(
        board=file_text(root / "proc/device-tree/model") or field(cpuinfo, "Model"),
        cpu=_cpu_name(cpuinfo),
        cores=os.cpu_count() or 1,
        architecture=f"{platform.machine()}, {sys.maxsize.bit_length() + 1}-bit",
        max_khz=file_text(cpufreq / "cpuinfo_max_freq"),
        governor=file_text(cpufreq / "scaling_governor"),
        emulator=_emulator(),
        unit=hashlib.sha256(f"soundstudy {serials}".encode()).hexdigest()[:12],
        system=field(file_text(root / "etc/os-release"), "PRETTY_NAME") or platform.system(),
        python=platform.python_version(),
    )


def _cpu_name(cpuinfo: str) -> str:
    if sys.platform == "darwin":
        return command_text("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    maker, part = field(cpuinfo, "CPU implementer"), field(cpuinfo, "CPU part")
    if maker == _ARM_LTD and part in _ARM_CORES:
        return _ARM_CORES[part]
    if maker:
        return f"Arm core {part} by maker {maker}"
    return field(cpuinfo, "model name") or platform.processor() or platform.machine()


def _emulator() -> str:
    if sys.platform == "darwin":
        return "Rosetta" if command_text("sysctl", "-n", "sysctl.proc_translated") == "1" else ""
    # qemu-user answers for /proc/self/exe, but leaves each thread's entry to the kernel.
    try:
        claimed = Path("/proc/self/exe").readlink()
        running = Path(f"/proc/self/task/{os.getpid()}/exe").readlink()
    except OSError:
        return ""
    return "" if claimed == running else running.name


@dataclass(frozen=True)
class Conditions:
    """The state of the device at one moment. A figure that it does not show is None."""

    governor: str
    clock_mhz: float | None
    temperature_c: float | None
    load_average: float | None
    pi_flags: int | None
    thermal_events: int | None  # Intel's count since boot
    cooling_steps: int | None  # how far the kernel has lowered the clock to shed heat

    def throttling(self, earlier: Conditions | None = None) -> list[str]:
        """Returns the causes that hold now, and those that came and went since `earlier`."""
        earlier = earlier or self
        flags = self.pi_flags or 0
        newly_set = flags & ~(earlier.pi_flags or 0)
        flags |= newly_set >> _PI_PAST_SHIFT
        causes = [cause for bit, cause in enumerate(_PI_CAUSES) if flags >> bit & 1]
        heated = self.cooling_steps or self.thermal_events != earlier.thermal_events
        return [*causes, "heat"] if heated else causes

    def as_text(self, earlier: Conditions | None = None) -> dict[str, str]:
        """Says `unknown` for throttling that cannot be seen; leaves out other missing figures."""
        visible = (self.pi_flags, self.thermal_events, self.cooling_steps) != (None, None, None)
        figures = {
            "clock_mhz": self.clock_mhz,
            "temperature_c": self.temperature_c,
            "load_average": self.load_average,
        }
        return {
            "governor": self.governor or "unknown",
            "throttling": ", ".join(self.throttling(earlier)) or ("none" if visible else "unknown"),
            **{name: f"{value:.1f}" for name, value in figures.items() if value is not None},
        }


def read_conditions(root: Path = ROOT) -> Conditions:
    cpus, thermal = root / "sys/devices/system/cpu", root / "sys/class/thermal"
    clocks_khz = _numbers(*cpus.glob("cpu*/cpufreq/scaling_cur_freq"))
    millidegrees = _numbers(*thermal.glob("thermal_zone*/temp"))
    events = _numbers(*cpus.glob("cpu*/thermal_throttle/*_throttle_count"))
    coolers = [c for c in thermal.glob("cooling_device*") if "cpufreq" in file_text(c / "type")]
    return Conditions(
        governor=file_text(cpus / "cpu0/cpufreq/scaling_governor"),
        clock_mhz=max(clocks_khz) / 1000 if clocks_khz else None,
        temperature_c=max(millidegrees) / 1000 if millidegrees else None,
        load_average=os.getloadavg()[0] if hasattr(os, "getloadavg") else None,
        pi_flags=_pi_flags(root),
        thermal_events=sum(events) if events else None,
        cooling_steps=max(_numbers(*(cooler / "cur_state" for cooler in coolers)), default=None),
    )


def _pi_flags(root: Path) -> int | None:
    # The command needs the `video` group; the file does not, but is deprecated.
    text = command_text("vcgencmd", "get_throttled") or file_text(
        root / "sys/devices/platform/soc/soc:firmware/get_throttled"
    )
    found = re.fullmatch("(?:throttled=0x)?([0-9a-fA-F]+)", text)
    return int(found[1], 16) if found else None


def _numbers(*paths: Path) -> list[int]:
    return [int(text) for text in map(file_text, paths) if re.fullmatch(r"-?\d+", text)]


def restart_peak() -> int:
    """Resets the peak of resident memory, where the system can, and returns the bytes in use."""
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


@dataclass(frozen=True)
class EdgeTpu:
    """The accelerator's library, and how the accelerator is plugged in."""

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
    """Returns the slowest accelerator's speed, since the library chooses among them."""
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
    """Hashes the file from which this process has loaded the library."""
    stem = Path(library).resolve().name.partition(".")[0]
    for line in file_text(Path("/proc/self/maps")).splitlines():
        path = Path(line.split(maxsplit=5)[-1])
        if path.name.partition(".")[0] == stem and path.is_file():
            return content_digest(path.read_bytes())
    return ""
