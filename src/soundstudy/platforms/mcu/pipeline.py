"""What a run of instructions costs the Cortex-M4's core, with memory that never makes it wait.

The figures are those of Arm's Cortex-M4 Technical Reference Manual, sections 3.3 and 7.2.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import capstone
from capstone import arm

from soundstudy.errors import StudyError

_DECODER = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
_DECODER.detail = True

_FLOAT_CYCLES = {
    **dict.fromkeys(("vadd", "vsub", "vmul", "vnmul", "vcvt"), 1),
    **dict.fromkeys(("vmla", "vmls", "vnmla", "vnmls", "vfma", "vfms", "vfnma", "vfnms"), 3),
    **dict.fromkeys(("vdiv", "vsqrt"), 14),
}
# Division takes 2 to 12 cycles, depending on its operands.
_INTEGER_CYCLES = {"sdiv": 7, "udiv": 7, "tbb": 2, "tbh": 2}
_IMMEDIATE_BRANCHES = {"b", "bl", "cbz", "cbnz"}


class _Unit(Enum):
    INTEGER = auto()
    FLOAT = auto()
    LOAD = auto()
    BURST = auto()


class _Issued(NamedTuple):
    cycles: int
    unit: _Unit = _Unit.INTEGER
    late_registers: frozenset[int] = frozenset()  # not yet there for the next instruction


@dataclass(frozen=True)
class Run:
    """Instructions that are entered at the top and left at the bottom."""

    steps: list[tuple[int, int]]  # the address of each one's last byte, and its cycles
    refill_cycles: int  # more, if the last one branches
    entry_cycles: int  # more, if a branch lands on the first
    has_it_block: bool


def time_run(code: bytes, address: int) -> Run:
    instructions = list(_DECODER.disasm(code, address))
    steps, before, after_narrow = [], _Issued(0), False
    for instruction in instructions:
        issued = _issue(instruction, before, after_narrow)
        waits = before.unit is _Unit.FLOAT and not before.late_registers.isdisjoint(
            instruction.regs_access()[0]
        )
        steps.append((instruction.address + instruction.size - 1, issued.cycles + waits))
        before, after_narrow = issued, instruction.size == 2
    if not steps or steps[-1][0] != address + len(code) - 1:
        raise StudyError(f"The firmware ran into an undefined instruction after {address:#x}.")
    if instructions[-1].insn_name() in _IMMEDIATE_BRANCHES:
        refill_cycles = 1
    else:
        refill_cycles = 3 if before.unit in (_Unit.LOAD, _Unit.BURST) else 2
    straddles_words = address % 4 == 2 and instructions[0].size == 4
    has_it_block = any(instruction.id == arm.ARM_INS_IT for instruction in instructions)
    return Run(steps, refill_cycles, int(straddles_words), has_it_block)


def _issue(instruction: capstone.CsInsn, before: _Issued, after_narrow: bool) -> _Issued:
    name = instruction.insn_name()
    if name in _FLOAT_CYCLES:
        results = frozenset(instruction.regs_access()[1]) - {arm.ARM_REG_FPSCR}
        return _Issued(_FLOAT_CYCLES[name], _Unit.FLOAT, results)
    if name == "it":
        return _Issued(0 if after_narrow else 1)  # folded into the 16-bit instruction before
    if name == "vmov":
        return _Issued(2 if len(_registers(instruction)) > 2 else 1)
    if name.removeprefix("v").startswith(("ld", "st", "push", "pop")):
        return _issue_transfer(instruction, name, before)
    return _Issued(_INTEGER_CYCLES.get(name, 1))


def _issue_transfer(instruction: capstone.CsInsn, name: str, before: _Issued) -> _Issued:
    registers = _registers(instruction)
    words = [2 if arm.ARM_REG_D0 <= register <= arm.ARM_REG_D31 else 1 for register in registers]
    kind = name.removeprefix("v")
    if kind in ("push", "pop", "ldrd", "strd"):
        return _Issued(1 + sum(words), _Unit.BURST)
    if kind.startswith(("ldm", "stm")):
        return _Issued(1 + sum(words[1:]), _Unit.BURST)  # the first register is the address
    place = next(operand.mem for operand in instruction.operands if operand.type == arm.ARM_OP_MEM)
    # A transfer's address phase hides in the data phase of a load just before it.
    overlaps = before.unit is _Unit.LOAD
    if kind.startswith("ld"):
        overlaps = overlaps and before.late_registers.isdisjoint((place.base, place.index))
        return _Issued(words[0] + (not overlaps), _Unit.LOAD, frozenset(registers[:1]))
    is_buffered = name != "vstr" and not place.index
    return _Issued(words[0] + (not overlaps and not is_buffered))


def _registers(instruction: capstone.CsInsn) -> list[int]:
    return [operand.reg for operand in instruction.operands if operand.type == arm.ARM_OP_REG]
