"""The state of the device around a timing: governor, clock, temperature and throttling."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from soundstudy.agent.probes import ROOT, command_text, file_text

# A Pi's firmware sets bit n while the cause holds, and bit 16 + n once it has held.
_PI_CAUSES = ("under-voltage", "capped clock", "throttled clock", "soft temperature limit")
_PI_PAST_SHIFT = 16


@dataclass(frozen=True)
class Conditions:
    governor: str
    clock_mhz: float | None
    temperature_c: float | None
    load_average: float | None
    pi_flags: int | None
    thermal_events: int | None  # Intel's count since boot
    cooling_steps: int | None  # how far the kernel has lowered the clock to shed heat

    def throttling(self, earlier: Conditions | None = None) -> list[str]:
        """The causes that hold now, and those that came and went since `earlier`."""
        earlier = earlier or self
        flags = self.pi_flags or 0
        flags |= (flags & ~(earlier.pi_flags or 0)) >> _PI_PAST_SHIFT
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
