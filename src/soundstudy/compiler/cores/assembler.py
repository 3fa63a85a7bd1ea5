"""Collects a kernel's Thumb instructions, tracks its pointers, and orders and aligns its code."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from soundstudy.compiler.cores.timing import (
    CorePipeline,
    Instruction,
    InstructionCounts,
    Kind,
    decode,
    reordered,
)

INPUT_POINTER, RECORD_POINTER, OUTPUT_POINTER, TEMPORARY = "r0", "r1", "r2", "r3"
# A kernel's frame has this many words for spilled registers, and as many again for sums.
STACK_SLOTS = 8
FRAME_BYTES = 8 * STACK_SLOTS
_LOW_REGISTERS = {f"r{number}" for number in range(8)}
# Instructions of 32 bits that an assembler might shorten, unless told not to.
_HAVE_SHORT_FORMS = {"add", "adds", "asrs", "cmp", "ldr", "mov", "str", "strb", "strh", "subs"}
_SHORT_BRANCH_BYTES = 250


class Line(NamedTuple):
    text: str
    nbytes: int
    pinned: bool
    """Whether it must keep its place, because it reads the flags or sets them for another."""


@dataclass
class BasicBlock:
    """Lines with no label or branch among them."""

    repeats: int
    label: int | None = None
    branch: int | None = None
    """The label to which it goes back unless the last comparison found two equal values."""
    lines: list[Line] = field(default_factory=list)


class Assembler:
    """Collects a kernel's instructions.

    Callers give offsets in bytes from a pointer's value on entry, as of the first turn of all
    loops. `positions` holds how far each pointer has moved since then.
    """

    def __init__(self, core: type[CorePipeline], record_in_flash: bool) -> None:
        self.core, self.record_in_flash = core, record_in_flash
        self.nbytes = 0
        self.box_bytes: list[int] = []
        self.positions = dict.fromkeys((INPUT_POINTER, RECORD_POINTER, OUTPUT_POINTER), 0)
        self.blocks = [BasicBlock(repeats=1)]
        self._routines: list[BasicBlock] = []
        self._slots = 0  # of the stack, that hold spilled registers
        self._labels = itertools.count(1)

    def emit(self, text: str, nbytes: int = 4, pinned: bool = False) -> None:
        self.blocks[-1].lines.append(Line(text, nbytes, pinned))
        self.nbytes += nbytes

    def constant(self, register: str, value: int) -> None:
        self.emit(f"movw {register}, #{value & 0xFFFF}")
        if value >> 16:
            self.emit(f"movt {register}, #{value >> 16 & 0xFFFF}")

    def add(self, result: str, source: str, amount: int) -> None:
        name = "add" if amount > 0 else "sub"
        rest = abs(amount)
        if result == source and 0 < rest < 256:
            self.emit(f"{name}s {result}, #{rest}", 2)
            return
        # An immediate has either 12 bits, or 8 bits at any shift.
        while rest >= 4096:
            top_byte = rest & (0xFF << (rest.bit_length() - 8))
            self.emit(f"{name} {result}, {source}, #{top_byte}")
            source = result
            rest -= top_byte
        if rest:
            self.emit(f"{name}w {result}, {source}, #{rest}")

    def point(self, pointer: str, offset: int) -> None:
        self.add(pointer, pointer, offset - self.positions[pointer])
        self.positions[pointer] = offset

    def reach(self, name: str) -> tuple[int, int, int]:
        """Returns an access's lowest and highest offsets, and the highest of its short form."""
        if name == "vldr":
            return -1020, 1020, -1
        return -255, 4095, 31 * {"b": 1, "h": 2, "r": 4}[name[-1]]

    def access(self, name: str, register: str, pointer: str, offset: int) -> None:
        lowest, highest, highest_short = self.reach(name)
        if not lowest <= offset - self.positions[pointer] <= highest:
            self.point(pointer, offset - offset % 4)
        offset -= self.positions[pointer]
        is_short = register in _LOW_REGISTERS and 0 <= offset <= highest_short
        self.emit(f"{name} {register}, [{pointer}, #{offset}]", 2 if is_short else 4)

    def load(self, register: str, pointer: str, offset: int) -> None:
        self.access("vldr" if register[0] == "s" else "ldr", register, pointer, offset)

    def store(self, register: str, offset: int, item_bytes: int) -> None:
        self.access({1: "strb", 2: "strh", 4: "str"}[item_bytes], register, OUTPUT_POINTER, offset)

    @contextmanager
    def spilled(self, register: str, back_in: str = "") -> Iterator[None]:
        """Saves a register on the stack, and restores it afterwards, or else loads `back_in`."""
        place = f"[sp, #{4 * self._slots}]"
        nbytes = 2 if register in _LOW_REGISTERS else 4
        self._slots += 1
        assert self._slots <= STACK_SLOTS
        self.emit(f"str {register}, {place}", nbytes)
        yield
        self.emit(f"ldr {back_in or register}, {place}", nbytes, pinned=bool(back_in))
        self._slots -= 1

    @contextmanager
    def loop(self, count: int, steps: dict[str, int]) -> Iterator[None]:
        """Repeats its body, moving each pointer by its step. The first step must not be zero."""
        if count == 1:
            yield
            return
        counted = next(iter(steps))  # the loop ends when this pointer reaches its last value
        starts, label = dict(self.positions), next(self._labels)
        repeats = self.blocks[-1].repeats
        self.add(TEMPORARY, counted, count * steps[counted])
        with self.spilled(TEMPORARY):
            self.blocks.append(BasicBlock(repeats * count, label))
            yield
            for pointer, start in starts.items():
                self.point(pointer, start + steps.get(pointer, 0))
        self.emit(f"cmp {counted}, {TEMPORARY}", 2, pinned=True)
        self.blocks[-1].branch = label
        self.blocks.append(BasicBlock(repeats))
        self.nbytes += 4
        for pointer, step in steps.items():
            self.positions[pointer] += (count - 1) * step

    @contextmanager
    def until(self, pointer: str, end: str) -> Iterator[None]:
        """Repeats its body, which moves `pointer`, until that equals the word at `end`."""
        label = next(self._labels)
        self.blocks.append(BasicBlock(1, label))
        yield
        self.emit(f"ldr {TEMPORARY}, {end}", 2, pinned=True)
        self.emit(f"cmp {pointer}, {TEMPORARY}", 2, pinned=True)
        self.blocks[-1].branch = label
        self.blocks.append(BasicBlock(1))

    @contextmanager
    def routine(self, calls: int, steps: dict[str, int]) -> Iterator[Callable[[], None]]:
        """Makes its body a subroutine, and yields what emits a call. A call overwrites `lr`."""
        caller, starts, label = self.blocks, dict(self.positions), next(self._labels)

        def call() -> None:
            self.emit(f"bl {label}f", pinned=True)
            for pointer, step in steps.items():
                self.positions[pointer] += step

        self.blocks = [BasicBlock(caller[-1].repeats * calls, label)]
        with self.spilled("lr", back_in="pc"):
            yield call
            for pointer, start in starts.items():
                self.point(pointer, start + steps.get(pointer, 0))
        self._routines += self.blocks
        self.blocks, self.positions = caller, starts

    def least_cycles(self) -> float:
        """Returns a quick estimate of what `finish` counts."""
        cycles: float = self._call_cycles()
        for block in self.blocks + self._routines:
            heads = [line.text[:3] for line in block.lines]
            is_load = [head in ("ldr", "vld") for head in heads]
            multiplies = sum(map(heads.count, ("sml", "smm", "smu", "mul", "vmu", "vad")))
            bursts = sum(loads for loads, _ in itertools.groupby(is_load))
            others = len(heads) - sum(is_load) - multiplies + 2 * heads.count("ldm")
            counts = InstructionCounts(multiplies, sum(is_load), bursts, others)
            branch = 0 if block.branch is None else 1 + self.core.taken_cycles[0]
            cycles += block.repeats * (self.core.least_cycles(counts) + branch)
        return cycles

    def finish(self) -> tuple[list[str], int]:
        """Returns the assembly in the order that suits the core, and its cycles."""
        texts: list[str] = []
        cycles, offset, labels = self._call_cycles(), 0, {}
        for block in self.blocks + self._routines:
            if block.label is not None:
                texts += [".balign 4", f"{block.label}:"]
                labels[block.label] = offset = offset + offset % 4
            run = self.aligned(self._ordered(block.lines), offset)
            cycles += block.repeats * sum(self.core.cycles(run, offset))
            texts += map(self.spelt, run)
            offset += sum(instruction.nbytes for instruction in run)
            if block.branch is not None:
                for line in self.branch(block.branch, offset - labels[block.branch]):
                    texts.append(line.text)
                    offset += line.nbytes
                cycles += block.repeats * (1 + self.core.taken_cycles[0])
        return texts, cycles

    def branch(self, label: int, distance: int) -> list[Line]:
        if distance <= _SHORT_BRANCH_BYTES:
            return [Line(f"bne.n {label}b", 2, pinned=True)]
        return [Line(f"bne.w {label}b", 4, pinned=True)]

    def spelt(self, instruction: Instruction) -> str:
        """Returns an instruction's text, with the suffix that fixes its type or its width."""
        name, operands = instruction.name, instruction.operands
        if instruction.kind is Kind.FLOAT or (name == "vmov" and "r" not in operands):
            name += ".f32"
        elif instruction.nbytes == 4 and name in _HAVE_SHORT_FORMS and "#-" not in operands:
            if name in ("add", "adds", "subs") and operands.count(",") == 1:
                operands = f"{operands.partition(',')[0]}, {operands}"
            name += ".w"
        return f"{name} {operands}"

    def aligned(self, run: list[Instruction], offset: int) -> list[Instruction]:
        """Lengthens a short instruction wherever long ones that straddle words would stall."""
        pipeline, short = self.core(), None
        pipeline.off_word = offset % 4 == 2
        for at, this in enumerate(run):
            if short is not None and pipeline.last_straddled and this.nbytes == 4:
                straddling = pipeline.cost(this)
                pipeline.off_word = pipeline.last_straddled = False
                if pipeline.cost(this) < straddling:
                    run[short], short = run[short]._replace(nbytes=4), None
                else:
                    pipeline.off_word = pipeline.last_straddled = True
            pipeline.issue(this)
            if this.nbytes == 2:
                short = at if this.name in _HAVE_SHORT_FORMS else short
        return run

    def _call_cycles(self) -> int:
        returns = (s for s in self._routines if s.lines and s.lines[-1].text.startswith("ldr pc"))
        there, _, back = self.core.taken_cycles
        return (there + back) * sum(block.repeats for block in returns)

    def _ordered(self, lines: list[Line]) -> list[Instruction]:
        run: list[Instruction] = []
        for pinned, group in itertools.groupby(lines, lambda line: line.pinned):
            decoded = tuple(map(self._decoded, group))
            run += decoded if pinned else reordered(decoded, self.core)  # type: ignore[arg-type]
        return run

    def _decoded(self, line: Line) -> Instruction:
        name, _, operands = line.text.partition(" ")
        this = decode(name, operands, line.nbytes)
        if "sp" in this.pointers:
            # A stack slot is ordered as if it were a register.
            slot = {operands.partition("[")[2]}
            if this.loaded:
                return this._replace(reads=this.reads | slot)
            return this._replace(writes=this.writes | slot)
        return this._replace(reads_flash=self.record_in_flash and RECORD_POINTER in this.pointers)
