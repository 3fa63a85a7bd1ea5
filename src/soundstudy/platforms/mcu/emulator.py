"""A chip under unicorn, with the few peripherals that the firmware uses.

Its DWT cycle counter is driven by `cycles.py`. A real Cortex-M0+ has none, nor a fault status.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import unicorn
from unicorn import arm_const
from unicorn.unicorn_py3.unicorn import Uc, UcError

from soundstudy.platforms.mcu.chip import Chip
from soundstudy.platforms.mcu.cycles import CycleCounter
from soundstudy.platforms.mcu.firmware import Firmware
from soundstudy.records.measurement import Source

_SYSTEM = (0xE000_0000, 0x10000)
_STM32L4_RCC_AND_FLASH = (0x4002_1000, 0x2000)
_DWT_CTRL, _DWT_CYCCNT, _DEMCR = 0xE000_1000, 0xE000_1004, 0xE000_EDFC
_CFSR, _BFAR = 0xE000_ED28, 0xE000_ED38
_RCC_CR, _RCC_CFGR = 0x4002_1000, 0x4002_1008
_FETCH_ERROR, _DATA_ERROR_WITH_ADDRESS, _UNDEFINED_INSTRUCTION = 0x100, 0x8200, 0x1_0000
_HARD_FAULT_VECTOR, _EXCEPTION_FRAME_BYTES, _STACKED_PC = 3, 32, 24
_PC, _SP = arm_const.UC_ARM_REG_PC, arm_const.UC_ARM_REG_SP


class Emulator:
    """Implements `Target` with unicorn."""

    source: Source = "emulated"

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.registers: dict[int, int] = {}
        self.cycles_by_function: Counter[str] = Counter()
        self.cpu = Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        model = f"UC_CPU_ARM_CORTEX_{chip.processor.core.unicorn_model}"
        self.cpu.ctl_set_cpu_model(getattr(arm_const, model))  # UC_MODE_MCLASS would override it
        self.cpu.ctl_set_tcg_buffer_size(64 << 20)
        readable = unicorn.UC_PROT_READ
        self.cpu.mem_map(chip.flash.address, chip.flash.size_bytes, readable | unicorn.UC_PROT_EXEC)
        for region in chip.ram:
            self.cpu.mem_map(region.address, region.size_bytes, readable | unicorn.UC_PROT_WRITE)
            self.write(region.address, b"\xa5" * region.size_bytes)  # RAM powers up with garbage
        peripherals = [_SYSTEM, _STM32L4_RCC_AND_FLASH] if chip.pll else [_SYSTEM]
        for start, size in peripherals:
            self.cpu.mmio_map(start, size, self._read_register, start, self._write_register, start)
        self.cpu.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._on_bad_access)
        self._counter: CycleCounter | None = None
        self._idle_hook: int | None = None
        self._idle = self._idle_visits = 0
        self._sections: dict[int, str] = {}

    def load(self, firmware: Firmware) -> None:
        """Programs the flash, and stops at reset."""
        self.write(self.chip.flash.address, firmware.image)
        idle = firmware.address("firmware_idle")
        if self._idle_hook is not None:
            self.cpu.hook_del(self._idle_hook)
        self._idle_hook = self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._on_idle, None, idle, idle)
        self._idle = idle
        names = [layer.symbol for layer in firmware.program.layers]
        self._sections = {firmware.address(n): n for n in names if n in firmware.symbols}
        self.reset()

    def reset(self) -> None:
        self.registers.clear()
        self.cpu.ctl_flush_tb()
        self.cpu.reg_write(_SP, self._vector(0))
        self.cpu.reg_write(_PC, self._vector(1))

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.cpu.mem_read(address, size))

    def write(self, address: int, data: bytes) -> None:
        self.cpu.mem_write(address, data)

    def run(self) -> None:
        """Runs until the firmware is idle, or has spent the chip's timeout."""
        limit = round(self.chip.timeout_s * self.chip.clock_hz)
        if self._counter:
            self._counter.limit = self._counter.cycles + limit
        try:
            self._resume(limit)
        except UcError:
            self._enter_fault_handler()
            self._resume(limit)
        if self._counter:
            self._counter.enter("")

    def program_counter(self) -> int:
        return int(self.cpu.reg_read(_PC))

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Makes the cycle counter run. Emulation is far quicker while it stands still."""
        counter = self._counter = CycleCounter(self.chip, self._sections)
        flash, add = self.chip.flash, self.cpu.hook_add
        reads, writes = unicorn.UC_HOOK_MEM_READ, unicorn.UC_HOOK_MEM_WRITE
        hooks = [
            add(unicorn.UC_HOOK_BLOCK, counter.on_block),
            add(reads, counter.on_flash_read, None, flash.address, flash.end - 1),
        ]
        for ram in self.chip.ram:
            if ram.wait_states:
                hooks.append(
                    add(reads | writes, counter.on_slow_ram, ram, ram.address, ram.end - 1)
                )
        self.cpu.ctl_flush_tb()  # code that is already translated does not call new hooks
        try:
            yield
        finally:
            for hook in hooks:
                self.cpu.hook_del(hook)
            self.cpu.ctl_flush_tb()
            self._counter, self.cycles_by_function = None, counter.by_section

    def close(self) -> None:
        """There is nothing to let go of."""

    def _resume(self, limit: int) -> None:
        # Resuming from the idle function enters it once more, which must not stop the run.
        self._idle_visits = -1 if self.program_counter() == self._idle else 0
        # An instruction takes about a cycle, so the limit serves for instructions too.
        self.cpu.emu_start(self.program_counter() | 1, 0, count=0 if self._counter else limit)

    def _on_idle(self, cpu: Uc, *_: Any) -> None:
        self._idle_visits += 1
        if self._idle_visits > 0:
            cpu.emu_stop()

    def _vector(self, number: int) -> int:
        return int.from_bytes(self.read(self.chip.flash.address + 4 * number, 4), "little")

    def _on_bad_access(self, _cpu: Uc, kind: int, address: int, *_: Any) -> bool:
        is_fetch = kind in (unicorn.UC_MEM_FETCH_UNMAPPED, unicorn.UC_MEM_FETCH_PROT)
        self.registers[_CFSR] = _FETCH_ERROR if is_fetch else _DATA_ERROR_WITH_ADDRESS
        self.registers[_BFAR] = address
        return False

    def _enter_fault_handler(self) -> None:
        """unicorn only stops at a fault. This does what the core would do next."""
        self.registers.setdefault(_CFSR, _UNDEFINED_INSTRUCTION)
        frame = (self.cpu.reg_read(_SP) - _EXCEPTION_FRAME_BYTES) & 0xFFFF_FFFC
        with suppress(UcError):  # the stack may be what failed
            self.write(frame + _STACKED_PC, struct.pack("<I", self.program_counter()))
        self.cpu.reg_write(arm_const.UC_ARM_REG_XPSR, 1 << 24)  # Thumb, and outside any IT block
        self.cpu.reg_write(_SP, frame)
        self.cpu.reg_write(_PC, self._vector(_HARD_FAULT_VECTOR))

    def _read_register(self, _cpu: Uc, offset: int, _size: int, start: int) -> int:
        address = start + offset
        value = self.registers.get(address, 0)
        if address == _DWT_CYCCNT:
            enabled = self.registers.get(_DEMCR, 0) >> 24 & self.registers.get(_DWT_CTRL, 0) & 1
            return self._counter.cycles & 0xFFFF_FFFF if self._counter and enabled else 0
        if address == _RCC_CR:
            return value | (value & 1 << 24) << 1  # the PLL is ready as soon as it is on
        if address == _RCC_CFGR:
            return value | (value & 3) << 2  # the source in use is the one asked for
        return value

    def _write_register(self, _cpu: Uc, offset: int, _size: int, value: int, start: int) -> None:
        self.registers[start + offset] = value
