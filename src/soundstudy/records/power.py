"""What a device draws in each of its states, and what that comes to over a day of listening."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from soundstudy.records.measurement import Range

# The share of a current that stays when the clock slows. MLPerf Tiny 1.3 ran one streaming job on
# an STM32H7A3, U575 and L4R5 at two clocks each. What stayed was 0%, 6% and 27% of the current
# while running, which is 0%, 30% and 57% of the current while idle.
STEADY_WHILE_RUNNING = Range(0, 0.1, 0.3)
STEADY_WHILE_IDLE = Range(0, 0.3, 0.6)


class Draw(NamedTuple):
    """The power of one state or part of a device, and where that figure comes from."""

    mw: Range
    source: str

    def at_clock(self, ratio: float, steady: Range) -> Draw:
        """Returns the draw at a clock that is `ratio` times the one at which it was found."""
        factors = sorted(share + (1 - share) * ratio for share in steady)
        return Draw(Range(*(mw * factor for mw, factor in zip(self.mw, factors))), self.source)


@dataclass(frozen=True)
class Supply:
    """All that a listening device takes from its battery."""

    running: Draw  # the processor while it computes
    idle: Draw  # the processor in a mode that can still record
    always: dict[str, Draw]  # by part: the microphone, and any others
    battery_mwh: float
    clock_hz: int | None = None  # None where the clock is not the user's to choose
    lowest_clock_hz: int | None = None
    is_assumed: bool = False  # from other devices, as nothing was found for this one

    def parts(self, load: Range) -> dict[str, Draw]:
        """Returns each part's mean power. A device that cannot keep up never idles."""
        duties = [min(share, 1) for share in load]
        busy_mw = map(max, self.running.mw, self.idle.mw)  # the two may come from different sources
        running_mw = (duty * mw for duty, mw in zip(duties, busy_mw))
        # The low end of the total pairs the lowest load with the most idle time.
        idle_mw = ((1 - duty) * mw for duty, mw in zip(duties, self.idle.mw))
        return {
            "running": Draw(Range(*running_mw), self.running.source),
            "idle": Draw(Range(*idle_mw), self.idle.source),
            **self.always,
        }

    def power_mw(self, load: Range) -> Range:
        parts = [part.mw for part in self.parts(load).values()]
        return Range(*map(sum, zip(*parts)))

    def battery_days(self, load: Range) -> Range:
        days = [self.battery_mwh / mw / 24 for mw in self.power_mw(load)]
        return Range(*reversed(days))

    def at_clock(self, clock_hz: int) -> Supply:
        assert self.clock_hz is not None
        ratio = clock_hz / self.clock_hz
        return replace(
            self,
            running=self.running.at_clock(ratio, STEADY_WHILE_RUNNING),
            idle=self.idle.at_clock(ratio, STEADY_WHILE_IDLE),
            clock_hz=clock_hz,
        )
