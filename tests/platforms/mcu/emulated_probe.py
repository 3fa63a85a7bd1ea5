"""A pyOCD debug probe whose chip is the emulator.

All of pyOCD above the wire runs unchanged: discovery through the ROM table, halting, resets, and
ST's flash algorithm, which executes on the emulated core. Registers follow Arm's ADIv5 and
ARMv7-M manuals and ST's RM0351.
"""

import unicorn
from pyocd.core.exceptions import TransferError
from pyocd.probe.debug_probe import DebugProbe
from unicorn import arm_const

from soundstudy.platforms.mcu.emulator import Emulator

CPUID, AIRCR, DHCSR, DCRSR, DCRDR, DEMCR = (
    0xE000_E000 + offset for offset in (0xD00, 0xD0C, 0xDF0, 0xDF4, 0xDF8, 0xDFC)
)
FLASH_SR, FLASH_CR, PAGE_BYTES = 0x4002_2010, 0x4002_2014, 2048
ROM_TABLE, SYSTEM_CONTROL = 0xE00F_F000, 0xE000_E000
CSW, TAR, DRW, BASE, IDR = 0x00, 0x04, 0x0C, 0xF8, 0xFC
DEVICE_ENABLED = 0x40
# The watchdog, the device's ID and the flash's size in kB.
READ_BY_THE_FLASH_ALGORITHM = {0x4000_3000: 0, 0xE004_2000: 0x1007_6415, 0x1FFF_75E0: 1024}
CORE_REGISTERS = [
    getattr(arm_const, f"UC_ARM_REG_{name}")
    for name in (*(f"R{n}" for n in range(13)), "SP", "LR", "PC", "XPSR", "MSP")
]


def identification(base, component_class, part):
    """A CoreSight component's ID registers, with Arm as its designer."""
    values = [
        4,
        0,
        0,
        0,
        part & 0xFF,
        0xB0 | part >> 8,
        0x0B,
        0,
        0x0D,
        component_class << 4,
        5,
        0xB1,
    ]
    return {base + 0xFD0 + 4 * index: value for index, value in enumerate(values)}


class DebuggedChip(Emulator):
    def __init__(self, chip, firmware):
        """`firmware` only tells where to pause. The flash starts empty."""
        super().__init__(chip)
        self.load(firmware)
        self.write(chip.flash.address, b"\xff" * chip.flash.size_bytes)
        for region in (chip.flash, *chip.ram):
            self.cpu.mem_protect(region.address, region.size_bytes, unicorn.UC_PROT_ALL)
        for address, value in READ_BY_THE_FLASH_ALGORITHM.items():
            self.cpu.mem_map(address & ~1023, 1024)
            self.write(address, value.to_bytes(4, "little"))
        self.cpu.mmio_map(0, chip.flash.size_bytes, self._read_boot_alias, None, None, None)
        self.cpu.hook_add(unicorn.UC_HOOK_INTR, self._on_breakpoint)
        self.halted, self.erased_pages = True, 0
        self.debug = {
            CPUID: 0x410F_C241,
            ROM_TABLE: (SYSTEM_CONTROL - ROM_TABLE) & 0xFFFF_FFFF | 3,
            **identification(ROM_TABLE, 0x1, 0x4C4),
            **identification(SYSTEM_CONTROL, 0xE, 0x00C),
        }

    def debug_read(self, address):
        if address == DHCSR:
            return self.debug.get(DHCSR, 0) & 0xFFFF | 1 << 16 | self.halted << 17
        if address >= 0x4000_0000:
            return self.debug.get(address, 0)
        return int.from_bytes(self.read(address, 4), "little")

    def debug_write(self, address, value, size):
        if address < 0x4000_0000:
            self.write(address, value.to_bytes(size, "little"))
        elif address == AIRCR:
            self.reset()
            self.halted = bool(self.debug.get(DEMCR, 0) & 1)
        elif address == DCRSR and (number := value & 0x7F) < len(CORE_REGISTERS):
            if value >> 16:
                thumb = number == 15
                self.cpu.reg_write(CORE_REGISTERS[number], self.debug[DCRDR] | thumb)
            else:
                self.debug[DCRDR] = self.cpu.reg_read(CORE_REGISTERS[number])
        else:
            self.debug[address] = value
            if address == DHCSR:
                self.halted = bool(value & 2)
                self.cpu.ctl_flush_tb()
        if not self.halted and not self._is_in_erased_flash():
            self.run()

    def _is_in_erased_flash(self):
        pc = self.program_counter()
        return pc > 0xF000_0000 or self.read(pc, 2) == b"\xff\xff"

    def _read_boot_alias(self, _cpu, offset, size, _):
        return int.from_bytes(self.read(self.chip.flash.address + offset, size), "little")

    def _on_breakpoint(self, cpu, *_):
        self.halted = True
        cpu.emu_stop()

    def _write_register(self, cpu, offset, size, value, start):
        if start + offset == FLASH_CR and value & 0x1_0002 == 0x1_0002:
            page = value >> 3 & 0x1FF
            self.write(self.chip.flash.address + page * PAGE_BYTES, b"\xff" * PAGE_BYTES)
            self.erased_pages += 1
        elif start + offset != FLASH_SR:  # its bits are cleared by writing them
            super()._write_register(cpu, offset, size, value, start)


class EmulatedProbe(DebugProbe):
    vendor_name, product_name, description = "test", "probe", "test probe"
    wire_protocol = DebugProbe.Protocol.SWD
    supported_wire_protocols = (DebugProbe.Protocol.DEFAULT, DebugProbe.Protocol.SWD)
    capabilities = frozenset({DebugProbe.Capability.MANAGED_AP_SELECTION})
    unique_id, is_open, is_plugged = "", False, True

    def __init__(self, chip, unique_id="0671FF"):
        super().__init__()
        self.chip, self.unique_id = chip, unique_id
        self._powered = 0
        self._port = {CSW: DEVICE_ENABLED, TAR: 0, BASE: ROM_TABLE | 3, IDR: 0x2477_0011}

    def open(self):
        self.is_open = True

    def close(self):
        self.is_open = False

    def _ignore(self, *_):
        pass

    connect = disconnect = set_clock = flush = _ignore

    def write_dp(self, address, value):
        if address == 0x4:
            self._powered = (value & 0x5000_0000) * 3  # each request, and its acknowledgement

    def read_dp(self, address, now=True):
        value = {0x0: 0x2BA0_1477, 0x4: self._powered}.get(address, 0)
        return value if now else lambda: value

    def read_ap(self, address, now=True):
        if address == DRW:
            value = self.chip.debug_read(self._advance()[0] & ~3)
        else:
            value = self._port.get(address, 0)
        return value if now else lambda: value

    def write_ap(self, address, value):
        if address == DRW:
            place, size = self._advance()
            self.chip.debug_write(place, value >> 8 * (place & 3) & (1 << 8 * size) - 1, size)
        else:
            self._port[address] = value | DEVICE_ENABLED * (address == CSW)

    def read_ap_multiple(self, address, count=1, now=True):
        values = [self.read_ap(address) for _ in range(count)]
        return values if now else lambda: values

    def write_ap_multiple(self, address, values):
        for value in values:
            self.write_ap(address, value)

    def _advance(self):
        if not self.is_plugged:
            raise TransferError("no answer")
        place, size = self._port[TAR], 1 << (self._port[CSW] & 7)
        self._port[TAR] += size if self._port[CSW] & 0x30 else 0
        return place, size
