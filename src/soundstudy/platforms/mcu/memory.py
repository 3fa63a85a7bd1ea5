"""Works out how much of a chip's memory is left for a network, and compiles it to fit."""

from dataclasses import dataclass
from typing import NamedTuple

from soundstudy.compiler.cores.core import Processor
from soundstudy.compiler.network import NetworkCode, compile_network
from soundstudy.errors import Cause, UnsupportedError
from soundstudy.platforms.mcu.chip import Chip
from soundstudy.records.measurement import Budget
from soundstudy.tflite.graph import Graph

_UNLIMITED_BYTES = 1 << 31
# Estimates, rounded up, that only guide the compiler. The reported sizes come from the linker.
USED_STACK_BYTES = 448
_FIRMWARE_RAM_BYTES = 96
_FIRMWARE_FLASH_BYTES = 1024


class Taken(NamedTuple):
    """The memory that the rest of the program takes, before a network is compiled."""

    ram_bytes: int = 0
    flash_bytes: int = 0

    def plus(self, ram_bytes: int = 0, flash_bytes: int = 0) -> "Taken":
        return Taken(self.ram_bytes + ram_bytes, self.flash_bytes + flash_bytes)


@dataclass(frozen=True)
class Room:
    """The processor and memory that a program is compiled for."""

    processor: Processor
    budget: Budget
    chip: Chip | None = None  # without one, only the budget limits the memory

    def compile(
        self,
        graph: Graph,
        prefix: str,
        taken: Taken,
        input_symbol: str | None = None,
        free_ram_bytes: int = 0,
    ) -> NetworkCode:
        """The last two arguments are those of `compile_network`."""
        largest_region_bytes, *further_ram_bytes = self._regions(taken)
        flash_limit_bytes = self.chip.flash.size_bytes if self.chip else _UNLIMITED_BYTES
        used_bytes = taken.flash_bytes + _FIRMWARE_FLASH_BYTES
        if used_bytes >= flash_limit_bytes:
            raise _no_room("flash", used_bytes, flash_limit_bytes)
        return compile_network(
            graph,
            prefix,
            self.processor,
            largest_region_bytes,
            flash_limit_bytes - used_bytes,
            ram_budget_bytes=self._ram_budget_bytes(taken),
            flash_budget_bytes=_left_of(self.budget.flash_bytes, used_bytes),
            further_ram_bytes=further_ram_bytes,
            input_symbol=input_symbol,
            free_ram_bytes=free_ram_bytes,
        )

    def arena_bytes(self, taken: Taken) -> int:
        """Returns the largest arena that keeps within the budget."""
        return min(self._regions(taken)[0], self._ram_budget_bytes(taken) or _UNLIMITED_BYTES)

    def _ram_budget_bytes(self, taken: Taken) -> int | None:
        used_bytes = taken.ram_bytes + _FIRMWARE_RAM_BYTES + USED_STACK_BYTES
        return _left_of(self.budget.ram_bytes, used_bytes)

    def _regions(self, taken: Taken) -> list[int]:
        """Returns what each region of RAM has left for tensors, from the most to the least."""
        if self.chip is None:
            return [_UNLIMITED_BYTES]
        used_bytes = taken.ram_bytes + _FIRMWARE_RAM_BYTES
        rooms = [region.size_bytes for region in self.chip.ram]
        rooms[0] -= self.chip.stack_bytes
        rooms.sort()
        # The rest of the program goes into the smallest region that has room for all of it.
        region = next((at for at, room in enumerate(rooms) if room > used_bytes), None)
        if region is None:
            raise _no_room("RAM", used_bytes, rooms[-1])
        rooms[region] -= used_bytes
        return sorted(rooms, reverse=True)


def _left_of(budget_bytes: int | None, used_bytes: int) -> int | None:
    """A budget that is used up leaves one byte, since 0 would mean that there is no budget."""
    return max(budget_bytes - used_bytes, 1) if budget_bytes else None


def _no_room(memory: str, needed_bytes: int, available_bytes: int) -> UnsupportedError:
    what = (
        f"the firmware needs {{}} bytes of {memory} before the network is counted, "
        "but {} bytes are available"
    )
    remedy = "Choose a smaller front end or a larger chip."
    return UnsupportedError(Cause(what, remedy, (needed_bytes, available_bytes)))
