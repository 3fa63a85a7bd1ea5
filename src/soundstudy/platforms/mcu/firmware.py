"""Links a program with start-up code and the mailbox, on the chip's memory map."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from soundstudy.compiler.templates import render
from soundstudy.errors import UnsupportedError
from soundstudy.platforms.mcu import toolchain
from soundstudy.platforms.mcu.chip import Chip
from soundstudy.platforms.mcu.program import Program

# Shared by firmware/board/ and the host's side of the mailbox.
COMMANDS = {"RESTART": 1, "PUSH": 2, "CLASSIFY": 3, "IDLE": 0x1D1E_1D1E, "FAULTED": 0xDEAD_FA17}
STACK_PAINT = 0x5AFE_57AC
_ALIGNMENT = 8


class Symbol(NamedTuple):
    address: int
    size_bytes: int


@dataclass(frozen=True, eq=False)
class Firmware:
    program: Program
    elf: Path
    image: bytes  # all that goes into flash, from its start
    symbols: dict[str, Symbol]
    functions: list[tuple[int, str]]  # sorted by address
    static_ram_bytes: int

    def address(self, symbol: str) -> int:
        return self.symbols[symbol].address

    def function_at(self, address: int) -> str:
        position = bisect_right(self.functions, address, key=lambda function: function[0])
        if position:
            start, name = self.functions[position - 1]
            if address < start + self.symbols[name].size_bytes:
                return name
        return f"{address:#010x}"


def build_firmware(program: Program, chip: Chip) -> Firmware:
    values = {"program": program, "chip": chip, "commands": COMMANDS, "paint": STACK_PAINT}
    names = ("mailbox.h", "startup.c", "main.c", "memory.c")
    # No export's name has a hyphen, so one that is called `main` keeps its own files.
    board = {f"board-{name}": render(f"board/{name}.j2", **values) for name in names}
    objects = toolchain.compile_for_chip(program.files | board)
    script = render("board/link.ld.j2", placement=_place(objects, chip), **values)
    firmware = _read(program, toolchain.link_for_chip(objects, script), chip)
    if len(firmware.image) > chip.flash.size_bytes:
        raise UnsupportedError(
            f"needs {len(firmware.image):,} bytes of flash; {chip.flash.size_bytes:,} are available"
        )
    return firmware


def _place(objects: Sequence[Path], chip: Chip) -> list[list[str]]:
    """The zero-filled sections of each RAM region: largest first, each where it first fits."""
    free = [region.size_bytes for region in chip.ram]
    free[0] -= chip.stack_bytes
    placement: list[list[str]] = [[] for _ in chip.ram]
    sections = sorted(_zero_filled(objects), reverse=True)
    for size, name in sections:
        region = next((index for index, room in enumerate(free) if room >= size), None)
        if region is None:
            needed = chip.stack_bytes + sum(size for size, _ in sections)
            regions = " + ".join(f"{region.size_bytes:,}" for region in chip.ram)
            raise UnsupportedError(
                f"needs {needed:,} bytes of RAM, {sections[0][0]:,} of them in one piece; "
                f"{regions} are available"
            )
        free[region] -= size
        placement[region].append(name)
    return placement


def _zero_filled(objects: Sequence[Path]) -> Iterator[tuple[int, str]]:
    for path in objects:
        with path.open("rb") as stream:
            for section in ELFFile(stream).iter_sections("SHT_NOBITS"):
                yield section["sh_size"] + -section["sh_size"] % _ALIGNMENT, section.name


def _read(program: Program, path: Path, chip: Chip) -> Firmware:
    image, symbols, functions, static_ram_bytes = bytearray(), {}, [], 0
    with path.open("rb") as stream:
        elf = ELFFile(stream)
        for segment in elf.iter_segments("PT_LOAD"):
            if segment["p_filesz"]:
                image += bytes(segment["p_paddr"] - chip.flash.address - len(image))
                image += segment.data()
        for section in elf.iter_sections():
            if section.name.startswith((".bss", ".data")):
                static_ram_bytes += section["sh_size"]
        for symbol in elf.get_section_by_name(".symtab").iter_symbols():  # type: ignore[union-attr]
            address = symbol["st_value"]
            if symbol["st_info"]["type"] == "STT_FUNC":
                address &= ~1  # the Thumb bit
                functions.append((address, symbol.name))
            symbols[symbol.name] = Symbol(address, symbol["st_size"])
    return Firmware(program, path, bytes(image), symbols, sorted(functions), static_ram_bytes)
