"""What the device is. Needs the standard library only, so it is known before any installation."""

from __future__ import annotations

import hashlib
import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from soundstudy.agent.probes import ROOT, command_text, field, file_text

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


@dataclass(frozen=True)
class Hardware:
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
