"""Collects Thumb-2 instructions, follows the pointers, and adds up size and cycles."""

from collections.abc import Iterator
from contextlib import contextmanager

INPUT_POINTER, RECORD_POINTER, OUTPUT_POINTER, TEMPORARY = "r0", "r1", "r2", "r3"
_LOW_REGISTERS = {f"r{number}" for number in range(8)}


class Assembler:
    """Offsets are in bytes from a pointer's value on entry, as of the first turn of all loops."""

    def __init__(self, is_float: bool) -> None:
        self.lines: list[str] = []
        self.nbytes = self.cycles = 0
        self.box_bytes: list[int] = []
        self.positions = dict.fromkeys((INPUT_POINTER, RECORD_POINTER, OUTPUT_POINTER), 0)
        self._repeats, self._after_load = 1, False
        # Whichever bank does not hold the arithmetic keeps the loops' state.
        self._move = "mov" if is_float else "vmov"
        self._spares = [f"r{n + 4}" if is_float else f"s{n}" for n in range(8)]

    def emit(self, instruction: str, cycles: int = 1, nbytes: int = 4) -> None:
        self.lines.append(instruction)
        self.cycles += cycles * self._repeats
        self.nbytes += nbytes
        self._after_load = False

    def add(self, result: str, source: str, amount: int) -> None:
        name, rest = "add" if amount > 0 else "sub", abs(amount)
        if result == source and 0 < rest < 256:
            self.emit(f"{name}s {result}, #{rest}", nbytes=2)
            return
        while rest:
            part = rest if rest < 4096 else rest & 0xFF << rest.bit_length() - 8
            self.emit(f"{name}{'w' * (rest < 4096)} {result}, {source}, #{part}")
            source, rest = result, rest - part

    def point(self, pointer: str, offset: int) -> None:
        self.add(pointer, pointer, offset - self.positions[pointer])
        self.positions[pointer] = offset

    def _reach(self, pointer: str, offset: int, lowest: int, highest: int) -> int:
        if not lowest <= offset - self.positions[pointer] <= highest:
            self.point(pointer, offset)
        return offset - self.positions[pointer]

    def load(self, register: str, pointer: str, offset: int) -> None:
        name, reach = ("vldr", (-1020, 1020)) if register[0] == "s" else ("ldr", (-255, 4095))
        offset = self._reach(pointer, offset, *reach)
        short = register in _LOW_REGISTERS and 0 <= offset <= 124
        self.emit(f"{name} {register}, [{pointer}, #{offset}]", 2 - self._after_load, 4 - 2 * short)
        self._after_load = True

    def store(self, register: str, offset: int, item_bytes: int) -> None:
        name = {1: "strb", 2: "strh", 4: "str"}[item_bytes]
        offset = self._reach(OUTPUT_POINTER, offset, -255, 4095)
        self.emit(f"{name} {register}, [{OUTPUT_POINTER}, #{offset}]")

    @contextmanager
    def parked(self, register: str) -> Iterator[None]:
        """Lends a register out and restores it afterwards."""
        spare = self._spares.pop()
        self.emit(f"{self._move} {spare}, {register}")
        yield
        self.emit(f"{self._move} {register}, {spare}")
        self._spares.append(spare)

    @contextmanager
    def loop(self, count: int, steps: dict[str, int]) -> Iterator[None]:
        """Repeats its body, moving each pointer by its step. The first step must not be zero."""
        if count == 1:
            yield
            return
        counted, starts, label = next(iter(steps)), dict(self.positions), len(self.lines)
        self.add(TEMPORARY, counted, count * steps[counted])
        with self.parked(TEMPORARY):
            # A branch to a long instruction that straddles two words costs a cycle more.
            self.emit(".balign 4", nbytes=1)
            self.lines.append(f"{label}:")
            self._repeats *= count
            yield
            for pointer, start in starts.items():
                self.point(pointer, start + steps.get(pointer, 0))
        self.emit(f"cmp {counted}, {TEMPORARY}", nbytes=2)
        self.emit(f"bne {label}b", 2)
        self._repeats //= count
        for pointer, step in steps.items():
            self.positions[pointer] += (count - 1) * step
