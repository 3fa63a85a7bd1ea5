"""A Cortex-M4F chip as data: its clock, memory map and flash timing."""

from itertools import combinations
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from soundstudy.spec.settings import Settings

PERIPHERALS_START = 0x4000_0000
_PAGE_BYTES = 1024
# An STM32L4 leaves reset on a 4 MHz oscillator, and its flash needs a wait state per 16 MHz.
_L4_RESET_HZ, _L4_MAX_HZ, _L4_HZ_PER_WAIT_STATE = 4_000_000, 80_000_000, 16_000_000


def _in_any_base(value: Any) -> Any:
    is_hexadecimal = isinstance(value, str) and value.lower().startswith("0x")
    return int(value, 16) if is_hexadecimal else value


Pages = Annotated[int, Field(ge=0, multiple_of=_PAGE_BYTES), BeforeValidator(_in_any_base)]


class Region(Settings):
    name: str
    address: Pages
    size_bytes: Pages = Field(gt=0)

    @property
    def end(self) -> int:
        return self.address + self.size_bytes


class Flash(Region):
    name: str = "flash"
    wait_states: int = Field(ge=0, le=15)
    word_bytes: int = Field(8, ge=4, le=64)  # what one access reads
    line_bytes: int = Field(32, ge=4, le=256)
    instruction_cache_bytes: int = Field(0, ge=0)
    data_cache_bytes: int = Field(0, ge=0)
    prefetch: bool = True

    @model_validator(mode="after")
    def _lines_hold_whole_words(self) -> Self:
        if self.word_bytes.bit_count() > 1 or self.line_bytes.bit_count() > 1:
            raise ValueError("word_bytes and line_bytes must be powers of two")
        if self.line_bytes < self.word_bytes:
            raise ValueError("line_bytes must be at least word_bytes")
        return self


class Chip(Settings):
    chip: str = "Cortex-M4F"
    clock_hz: int = Field(ge=1000)
    clock_setup: Literal["stm32l4", "none"] = "none"
    flash: Flash
    ram: tuple[Region, ...] = Field(min_length=1)
    stack_bytes: int = Field(1024, ge=256, multiple_of=8)  # reserved in the first RAM region
    timeout_s: float = Field(10, gt=0)  # of the chip's own time, for one frame or one inference

    @model_validator(mode="after")
    def _memory_map_is_possible(self) -> Self:
        regions = (self.flash, *self.ram)
        for one, other in combinations(regions, 2):
            if one.address < other.end and other.address < one.end:
                raise ValueError(f"{one.name} and {other.name} overlap")
        for region in regions:
            if region.end > PERIPHERALS_START:
                raise ValueError(f"{region.name} must end below {PERIPHERALS_START:#x}")
        if self.stack_bytes >= self.ram[0].size_bytes:
            raise ValueError(f"stack_bytes leaves no room in {self.ram[0].name}")
        return self

    @property
    def ram_bytes(self) -> int:
        return sum(region.size_bytes for region in self.ram)

    @property
    def pll(self) -> tuple[int, int] | None:
        """The multiplier and divisor that give the clock, or None if start-up cannot set it."""
        top_hz = min(_L4_MAX_HZ, (self.flash.wait_states + 1) * _L4_HZ_PER_WAIT_STATE)
        if self.clock_setup == "none" or self.clock_hz > top_hz or self.flash.wait_states > 4:
            return None
        for divisor in (2, 4, 6, 8):
            multiplier, rest = divmod(self.clock_hz * divisor, _L4_RESET_HZ)
            if not rest and 16 <= multiplier <= 86:  # the oscillator runs from 64 to 344 MHz
                return multiplier, divisor
        return None

    def milliseconds(self, cycles: float) -> float:
        return 1000 * cycles / self.clock_hz
