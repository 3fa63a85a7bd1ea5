"""Builds a program with zig: as firmware for the chip, or as a library for this machine.

Builds are cached by their content.
"""

import ctypes
import hashlib
import os
import platform
import subprocess
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from soundstudy.atomic_writes import replacing_file
from soundstudy.compiler.cores.core import Processor
from soundstudy.compiler.templates import render
from soundstudy.errors import AMOUNT, Cause, StudyError, UnsupportedError
from soundstudy.hashing import digest, file_digest
from soundstudy.locations import cache_folder
from soundstudy.platforms.mcu.chip import Chip
from soundstudy.platforms.mcu.program import Program

# Shared by firmware/board/ and the host's side of the mailbox.
COMMANDS = {
    "RESTART": 1,
    "PUSH": 2,
    "CLASSIFY": 3,  # whatever the window's level
    "CONVERT": 4,
    "LISTEN": 5,  # as a product does, through the gate
    "IDLE": 0x1D1E_1D1E,
    "FAULTED": 0xDEAD_FA17,
}
STACK_PAINT = 0x5AFE_57AC
_ALIGNMENT = 8
_TEST_SOUNDS = 3
_WINDOWS_WORTH_CACHING = 200
# Without contraction, the chip and the host round every float alike.
_COMMON = ("-O2", "-g0", "-ffreestanding", "-ffp-contract=off", "-fno-sanitize=all")
_FOR_CHIP = (
    *_COMMON,
    *("-fno-unroll-loops", "-fomit-frame-pointer", "-fno-unwind-tables"),
    *("-ffunction-sections", "-fdata-sections"),
)
# A baseline CPU, since machines of one cluster may share the cache.
_FOR_HOST = ("-mcpu=baseline", *_COMMON, "-fPIC", "-fno-stack-protector")


class Symbol(NamedTuple):
    address: int
    size_bytes: int


@dataclass(frozen=True, eq=False)
class Firmware:
    """A linked program, with its image and symbols."""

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


def build_firmware(program: Program, chip: Chip, ready_made: Sequence[Path] = ()) -> Firmware:
    """`ready_made` are objects from another compiler, which are linked in as well."""
    values = {"program": program, "chip": chip, "commands": COMMANDS, "paint": STACK_PAINT}
    names = ("mailbox.h", "startup.c", "main.c", "memory.c")
    # No export's name has a hyphen, so one that is called `main` keeps its own files.
    board = {f"board-{name}": render(f"board/{name}.j2", **values) for name in names}
    objects = [*compile_for_chip(program.files | board, chip.processor), *ready_made]
    script = render("board/link.ld.j2", placement=_place(objects, chip), **values)
    firmware = _read(program, link_for_chip(objects, script, chip.processor), chip)
    if len(firmware.image) > chip.flash.size_bytes:
        sizes = len(firmware.image), chip.flash.size_bytes
        raise UnsupportedError(Cause("needs {} bytes of flash; {} are available", amounts=sizes))
    return firmware


def _place(objects: Sequence[Path], chip: Chip) -> list[list[str]]:
    """Assigns the zero-filled sections to RAM regions: largest first, each where it first fits."""
    free = [region.size_bytes for region in chip.ram]
    free[0] -= chip.stack_bytes
    placement: list[list[str]] = [[] for _ in chip.ram]
    sections = sorted(_zero_filled(objects), reverse=True)
    for size, name in sections:
        region = next((index for index, room in enumerate(free) if room >= size), None)
        if region is None:
            needed = chip.stack_bytes + sum(size for size, _ in sections)
            regions = " + ".join(AMOUNT for _ in chip.ram)
            what = f"needs {{}} bytes of RAM, {{}} of them in one piece; {regions} are available"
            amounts = needed, sections[0][0], *(region.size_bytes for region in chip.ram)
            raise UnsupportedError(Cause(what, amounts=amounts))
        free[region] -= size
        placement[region].append(name)
    return placement


def _zero_filled(objects: Sequence[Path]) -> Iterator[tuple[int, str]]:
    for path in objects:
        with path.open("rb") as stream:
            for section in ELFFile(stream).iter_sections("SHT_NOBITS"):
                yield section["sh_size"] + -section["sh_size"] % _ALIGNMENT, section.name


def memory_of(objects: Sequence[Path]) -> tuple[int, int]:
    """Returns the bytes of RAM and of flash that these objects take, before any is linked away."""
    flash_bytes = 0
    for path in objects:
        with path.open("rb") as stream:
            sections = ELFFile(stream).iter_sections("SHT_PROGBITS")
            flash_bytes += sum(s["sh_size"] for s in sections if s["sh_flags"] & SH_FLAGS.SHF_ALLOC)
    return sum(size for size, _ in _zero_filled(objects)), flash_bytes


def _read(program: Program, path: Path, chip: Chip) -> Firmware:
    image = bytearray()
    symbols, functions = {}, []
    static_ram_bytes = 0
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


class HostBuild:
    """A program in portable C, built for this machine, which scores far sooner than an emulator."""

    def __init__(self, program: Program) -> None:
        assert program.bundle is not None
        self._class_count = len(program.bundle.class_names)
        glue = {"host-glue.c": render("library/host.c.j2", p=program.prefix, program=program)}
        self._path = build_for_host(program.files | glue)
        try:
            # PyDLL holds the interpreter's lock, so threads take turns with the C's static state.
            self._library = ctypes.PyDLL(str(self._path))
        except OSError as error:
            raise StudyError(
                f"Cannot load the host build: {error}. STUDY_CACHE must be a folder from which "
                "programs may run."
            ) from error

    def scores(self, windows: NDArray[np.int16]) -> NDArray[np.float32]:
        """Many windows' scores are cached, since chips with one kind of front end share them."""
        if len(windows) < _WINDOWS_WORTH_CACHING:
            return self._scores(windows)
        sound = hashlib.sha256()
        for window in windows:
            sound.update(np.asarray(window, np.int16).tobytes())
        key = digest(self._path.name, sound.hexdigest())
        return np.load(_cached(key, ".npy", lambda draft: np.save(draft, self._scores(windows))))

    def _scores(self, windows: NDArray[np.int16]) -> NDArray[np.float32]:
        scores = np.empty((len(windows), self._class_count), np.float32)
        for window, row in zip(windows, scores, strict=True):
            self._library.score_window(np.ascontiguousarray(window, np.int16).ctypes, row.ctypes)
        return scores

    def test_sound_scores(self) -> NDArray[np.float32]:
        scores = np.empty((_TEST_SOUNDS, self._class_count), np.float32)
        self._library.score_test_sounds(_TEST_SOUNDS, scores.ctypes)
        return scores


@cache
def zig_version() -> str:
    return version("ziglang")


def compile_for_chip(files: Mapping[str, str], processor: Processor) -> list[Path]:
    """Returns an object for each .c file among `files`, which maps names to text."""
    return _compile(files, [*processor.core.zig_flags(processor.fpu), *_FOR_CHIP])


def link_for_chip(objects: Sequence[Path], script: str, processor: Processor) -> Path:
    if not processor.fpu:
        objects = [*objects, runtime_for(processor)]
    options = ["--gc-sections", "--nmagic", "--script=link.ld"]
    return _build(["ld.lld", *options], {"link.ld": script}, objects, ".elf")


def runtime_for(processor: Processor) -> Path:
    """Returns zig's own routines for floats, division and 64 bits, which a core may lack."""
    source = _zig_folder() / "lib" / "compiler_rt.zig"
    options = ["-OReleaseFast", "-fno-builtin", "-fstrip", "-ffunction-sections", "-fdata-sections"]
    command = ["build-obj", str(source), *processor.core.zig_flags(fpu=False), *options]
    return _build(command, {}, (), ".o")


def build_for_host(files: Mapping[str, str]) -> Path:
    """Returns a shared library of the .c files."""
    # Linux finds memcpy in the running process, which spares zig the building of a C library.
    options = ["-nostdlib"] if sys.platform == "linux" else []
    suffix = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
    command = ["cc", "-shared", "-mcpu=baseline", *options]
    return _build(command, {}, _compile(files, _FOR_HOST), suffix)


def _compile(files: Mapping[str, str], flags: Sequence[str]) -> list[Path]:
    objects = []
    for name, text in files.items():
        if name.endswith(".c"):
            included = {other: files[other] for other in files if f'#include "{other}"' in text}
            objects.append(_build(["cc", *flags, "-c", name], {name: text, **included}, (), ".o"))
    return objects


def _build(
    arguments: Sequence[str], texts: Mapping[str, str], objects: Sequence[Path], suffix: str
) -> Path:
    def make(draft: Path) -> None:
        for name, text in texts.items():
            draft.with_name(name).write_text(text, encoding="utf-8")
        output = [f"-femit-bin={draft.name}"] if "build-obj" in arguments else ["-o", draft.name]
        _run_zig([*arguments, *map(str, objects), *output], draft.parent)

    host = (sys.platform, platform.machine())
    key = digest(zig_version(), host, arguments, texts, [*map(file_digest, objects)])
    return _cached(key, suffix, make)


def _cached(key: str, suffix: str, make: Callable[[Path], None]) -> Path:
    """Returns a file of the cache, which `make` writes if it is missing or damaged."""
    builds = cache_folder() / "builds"
    product, checksum = builds / f"{key}{suffix}", builds / f"{key}.sha256"
    if _is_whole(product, checksum):
        return product
    try:
        with replacing_file(product) as draft:
            make(draft)
            checksum.write_text(file_digest(draft), encoding="ascii")
    except OSError as error:
        # Windows will not replace a library that another process has built and opened meanwhile.
        if not _is_whole(product, checksum):
            raise StudyError(f"Cannot build in {builds}: {error}") from error
    return product


def _is_whole(product: Path, checksum: Path) -> bool:
    try:
        return file_digest(product).encode() == checksum.read_bytes()
    except OSError:
        return False


def _zig_folder() -> Path:
    spec = find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise StudyError("The C compiler is missing. Reinstall soundstudy, which brings ziglang.")
    return Path(spec.origin).parent


def _run_zig(arguments: Sequence[str], folder: Path) -> None:
    # zig's own caches end with the build, so that nothing in them can be damaged or go stale.
    caches = dict.fromkeys(("ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"), str(folder / "zig"))
    finished = subprocess.run(
        [_zig_folder() / "zig", *arguments],
        cwd=folder,
        env=os.environ | caches,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if finished.returncode < 0:
        raise StudyError(
            f"The C compiler was ended by signal {-finished.returncode}, as when memory runs out. "
            "Run this again."
        )
    if finished.returncode:
        raise StudyError(
            Cause("The generated C did not build", detail=finished.stderr.strip()[:2000])
        )
