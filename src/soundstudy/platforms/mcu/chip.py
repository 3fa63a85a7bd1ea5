"""A microcontroller as data: its core, clock and memory, or its serial port."""

from itertools import combinations
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from soundstudy.platforms.commands import Command
from soundstudy.spec.platform import MicrophoneSettings
from soundstudy.spec.settings import Settings

if TYPE_CHECKING:
    from soundstudy.compiler.cores.core import Core, Processor

PERIPHERALS_START = 0x4000_0000
USUAL_BAUD = 115_200
_PAGE_BYTES = 1024
_WITH_HELIUM = ("cortex-m52", "cortex-m55", "cortex-m85")
# An STM32L4 leaves reset on a 4 MHz oscillator, and its flash needs a wait state per 16 MHz.
_L4_RESET_HZ = 4_000_000
_L4_MAX_HZ = 80_000_000
_L4_HZ_PER_WAIT_STATE = 16_000_000


def _in_any_base(value: Any) -> Any:
    is_hexadecimal = isinstance(value, str) and value.lower().startswith("0x")
    return int(value, 16) if is_hexadecimal else value


def _as_compilers_spell_it(core: Any) -> Any:
    if not isinstance(core, str):
        return core
    name = core.lower().replace("+", "plus")
    if name in _WITH_HELIUM:
        raise ValueError(
            f"a {name} cannot be emulated. An export for `stm32u575` runs on it, with that "
            "chip's kernels and no Helium, and `use: serial` times it on your board"
        )
    return name


CoreName = Literal["cortex-m0plus", "cortex-m4", "cortex-m33", "cortex-m7"]
Pages = Annotated[int, Field(ge=0, multiple_of=_PAGE_BYTES), BeforeValidator(_in_any_base)]


class Region(Settings):
    """A stretch of the chip's address space."""

    name: str
    address: Pages
    size_bytes: Pages = Field(gt=0)

    @property
    def end(self) -> int:
        return self.address + self.size_bytes


class Ram(Region):
    """A stretch of RAM. No buffer spans two."""

    wait_states: int = Field(0, ge=0, le=255)  # for each read or, if cached, each that misses
    cached: bool = False  # by the flash's data cache


class Flash(Region):
    """The memory that holds code and weights, and the caches in front of it."""

    name: str = "flash"
    wait_states: int = Field(0, ge=0, le=255)
    hz_per_wait_state: int | None = Field(None, ge=1000)  # sets `wait_states` by the clock
    miss_cycles: int = Field(0, ge=0, le=255)  # what a cache miss costs on top of them
    streams: bool = False  # no `miss_cycles` for data in the word after the last miss
    word_bytes: int = Field(8, ge=4, le=64)  # what one access reads
    line_bytes: int = Field(32, ge=4, le=256)
    instruction_cache_bytes: int = Field(0, ge=0, le=1 << 20)
    instruction_cache_ways: int | None = Field(None, ge=1)  # by default a line may go anywhere
    data_cache_bytes: int = Field(0, ge=0, le=1 << 20)
    data_cache_ways: int | None = Field(None, ge=1)
    shared_cache: bool = False  # data goes through the instruction cache
    prefetch: bool = True
    prefetch_blocks_reads: bool = False  # data waits for a prefetch that is under way

    @model_validator(mode="after")
    def _lines_hold_whole_words(self) -> Self:
        if self.word_bytes.bit_count() > 1 or self.line_bytes.bit_count() > 1:
            raise ValueError("word_bytes and line_bytes must be powers of two")
        if self.line_bytes < self.word_bytes:
            raise ValueError("line_bytes must be at least word_bytes")
        if self.shared_cache and self.data_cache_bytes:
            raise ValueError("with shared_cache, instruction_cache_bytes is the only cache's size")
        return self

    def at_clock(self, clock_hz: int) -> Self:
        if "wait_states" in self.model_fields_set:
            return self
        if self.hz_per_wait_state is None:
            raise ValueError("give `wait_states`, or `hz_per_wait_state` to have them worked out")
        wait_states = (clock_hz - 1) // self.hz_per_wait_state
        if wait_states > 255:
            raise ValueError(f"{clock_hz:,} Hz would take {wait_states:,} wait states")
        return self.model_copy(update={"wait_states": wait_states})


class Chip(Settings):
    """All that the compiler, the emulator and a debug probe need to know of a chip."""

    chip: str | None = None  # its name in tables; by default the core's
    core: Annotated[CoreName, BeforeValidator(_as_compilers_spell_it)] = "cortex-m4"
    fpu: bool | None = None  # by default there is one if the core can have one
    clock_hz: int = Field(ge=1000)
    lowest_clock_hz: int = Field(8_000_000, ge=1000)  # that can still take in sound
    clock_setup: Literal["stm32l4", "none"] = "none"
    flash: Flash
    ram: tuple[Ram, ...] = Field(min_length=1)
    stack_bytes: int = Field(1024, ge=256, multiple_of=8)  # reserved in the first RAM region
    timeout_s: float = Field(10, gt=0)  # of the chip's own time, for one frame or one inference
    microphone: MicrophoneSettings | None = None  # its conversion then counts as front end
    probe: str | None = Field(None, min_length=1)  # `auto`, or a debug probe's unique ID
    pyocd_target: str | None = None
    score_on_target: bool = False  # every window, instead of a checked host build

    @field_validator("flash")
    @classmethod
    def _waits_as_the_clock_needs(cls, flash: Flash, given: ValidationInfo) -> Flash:
        return flash.at_clock(given.data["clock_hz"]) if "clock_hz" in given.data else flash

    @model_validator(mode="after")
    def _core_suits_the_rest(self) -> Self:
        if self.fpu and self._core.gcc_fpu is None:
            raise ValueError(f"a {self._core.title} has no FPU, so set `fpu: false`")
        if self.clock_setup == "stm32l4" and self.core != "cortex-m4":
            raise ValueError("an STM32L4 is a Cortex-M4, so set `clock_setup: none`")
        return self

    @model_validator(mode="after")
    def _board_can_be_set_up(self) -> Self:
        if self.probe is not None and self.pyocd_target is None:
            raise ValueError("`probe` needs `pyocd_target`; `pyocd list --targets` shows them")
        if self.probe is not None and self.pll is None:
            raise ValueError(
                "`probe` needs start-up code that sets the clock: `clock_setup: stm32l4`, with a "
                "whole number of MHz from 8 to 80 that its PLL can make, and up to 4 wait states, "
                "at least one for each 16 MHz after the first"
            )
        return self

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
    def _core(self) -> "Core":
        from soundstudy.compiler.cores.core import CORES

        return CORES[self.core]

    @property
    def has_fpu(self) -> bool:
        return self._core.gcc_fpu is not None if self.fpu is None else self.fpu

    @property
    def title(self) -> str:
        return self.chip or self.processor.title

    @property
    def processor(self) -> "Processor":
        """What the compiler knows of this chip."""
        from soundstudy.compiler.cores.core import FlashCosts, Processor

        core, flash = self._core, self.flash
        missed = flash.wait_states + flash.miss_cycles
        # A prefetch is hidden while the word before it runs.
        hidden = flash.word_bytes / core.instruction_set.writers[0].instruction_bytes - 1
        per_code_word = max(flash.wait_states - hidden, 0) if flash.prefetch else missed
        data_bytes = flash.data_cache_bytes
        if flash.shared_cache:
            data_bytes = flash.instruction_cache_bytes // 2
        per_data_byte = (flash.wait_states if flash.streams else missed) / flash.word_bytes
        costs = FlashCosts(
            code_cache_bytes=flash.instruction_cache_bytes,
            code_cycles_per_byte=per_code_word / flash.word_bytes,
            # A record of weights seldom starts where a cache line does.
            data_cache_bytes=max(data_bytes - flash.line_bytes + flash.word_bytes, 0),
            data_cycles_per_byte=per_data_byte if data_bytes else missed / 4,
        )
        return Processor(core, self.has_fpu, costs)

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

    @property
    def size_metrics(self) -> dict[str, int]:
        """What a report orders chips by."""
        return {
            "chip_ram_bytes": self.ram_bytes,
            "chip_flash_bytes": self.flash.size_bytes,
            "chip_clock_hz": self.clock_hz,
        }

    def milliseconds(self, cycles: float) -> float:
        return 1000 * cycles / self.clock_hz


class SerialBoard(Settings):
    """How to flash and reach a board that runs the bench program."""

    port: str | None = Field(None, min_length=1)
    flash: Command | None = None
    baud: int = Field(USUAL_BAUD, ge=1200, le=100_000_000)
    timeout_s: float = Field(20, gt=0)  # for the board to start, or to answer one command
    flash_timeout_s: float = Field(900, gt=0)
    score_on_target: bool = False
