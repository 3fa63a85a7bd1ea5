"""A platform's currents and battery, as its entry gives them."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from soundstudy.records.measurement import Range
from soundstudy.records.power import STEADY_WHILE_IDLE, STEADY_WHILE_RUNNING, Draw, Supply
from soundstudy.spec.settings import Settings


class Current(Settings):
    """A current in mA. A bare number is taken as exact, at the platform's own clock."""

    typical: float = Field(ge=0)
    low: float | None = Field(default=None, ge=0)
    high: float | None = Field(default=None, ge=0)
    at_hz: int | None = Field(default=None, ge=1000)  # the clock at which it was found
    source: str = "given in the platform's entry"

    @model_validator(mode="after")
    def _lies_in_its_range(self) -> Self:
        low, typical, high = self.range_ma
        if not low <= typical <= high:
            raise ValueError(f"`typical` must lie from `low` to `high`, {low:g} to {high:g}")
        return self

    @property
    def range_ma(self) -> Range:
        low = self.typical if self.low is None else self.low
        high = self.typical if self.high is None else self.high
        return Range(low, self.typical, high)

    def draw(self, supply_v: float) -> Draw:
        low, typical, high = self.range_ma
        spread = "" if low == high else f" ({low:g} to {high:g})"
        clock = f" and {self.at_hz / 1e6:g} MHz" if self.at_hz else ""
        source = f"{typical:g} mA{spread} at {supply_v:g} V{clock}: {self.source}"
        return Draw(self.range_ma.times(supply_v), source)

    def clocked_draw(self, supply_v: float, clock_hz: int | None, steady: Range) -> Draw:
        draw = self.draw(supply_v)
        if clock_hz is None or self.at_hz in (None, clock_hz):
            return draw
        scaled = draw.at_clock(clock_hz / self.at_hz, steady)
        return Draw(scaled.mw, f"{draw.source}; scaled to {clock_hz / 1e6:g} MHz")


def _from_a_number(value: Any) -> Any:
    return value if isinstance(value, dict | Current) else {"typical": value}


Milliamperes = Annotated[Current, BeforeValidator(_from_a_number)]
USUAL_MICROPHONE = Current(
    typical=0.5,
    low=0.23,
    high=0.65,
    source="assumed, from the datasheets of the ICS-43434, SPH0645 and MP34DT05",
)


class ShippedCurrents(Settings):
    """The currents that ship with a platform.

    They have their own key, so that a user's current replaces one whole, and does not inherit its
    range or source.
    """

    of: str  # the chip or board, so that an entry for another does not get them
    assumed: bool = False  # from other devices, as no figure for this one was found
    run_ma: Milliamperes
    sleep_ma: Milliamperes


class Power(Settings):
    """The currents from which power and battery life are estimated."""

    published: ShippedCurrents | None = None
    run_ma: Milliamperes | None = None
    sleep_ma: Milliamperes | None = None  # in a mode that can still record
    microphone_ma: Milliamperes = USUAL_MICROPHONE
    other_ma: Milliamperes = Current(typical=0)  # drawn all the time, as by a radio
    supply_v: float = Field(gt=0)
    battery_mah: float = Field(gt=0)
    battery_v: float | None = Field(default=None, gt=0)  # by default `supply_v`

    @model_validator(mode="after")
    def _running_draws_the_most(self) -> Self:
        run, sleep = self._states(self.published)
        if run is None or sleep is None:
            raise ValueError("give both `run_ma` and `sleep_ma`")
        if run.range_ma.low == 0:
            raise ValueError("`run_ma` must be above 0")
        if sleep.typical > run.typical and run.at_hz == sleep.at_hz:
            raise ValueError("`sleep_ma` must not be above `run_ma`")
        return self

    def _states(self, published: ShippedCurrents | None) -> tuple[Current | None, Current | None]:
        """Returns the running and the sleeping current. The user's come before the shipped ones."""
        if published is None:
            return self.run_ma, self.sleep_ma
        return self.run_ma or published.run_ma, self.sleep_ma or published.sleep_ma

    def supply(
        self,
        device: str | None = None,
        clock_hz: int | None = None,
        lowest_clock_hz: int | None = None,
    ) -> Supply | None:
        """Returns None if the currents are those of another chip or board than `device`."""
        published = self.published
        if published and not (device or "").startswith(published.of):
            published = None
        run, sleep = self._states(published)
        if run is None or sleep is None:
            return None
        are_given = self.run_ma is not None and self.sleep_ma is not None
        volts = self.supply_v
        always = {"microphone": self.microphone_ma.draw(volts)}
        if self.other_ma.range_ma.high:
            always["other"] = self.other_ma.draw(volts)
        return Supply(
            run.clocked_draw(volts, clock_hz, STEADY_WHILE_RUNNING),
            sleep.clocked_draw(volts, clock_hz, STEADY_WHILE_IDLE),
            always,
            self.battery_mah * (self.battery_v or volts),
            clock_hz,
            lowest_clock_hz,
            is_assumed=published is not None and published.assumed and not are_given,
        )
