"""Counts a chip's cycles from the blocks of code that it runs and the flash that it reads.

A core's rules price each block once. The memory then adds stalls: flash is read a word at a time,
through least-recently-used caches whose lines fill word by word, and after a miss the next word of
code may be prefetched. The generated code makes no unaligned access, so none is priced.
"""

import itertools
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

import capstone
import unicorn
from unicorn import arm_const
from unicorn.unicorn_py3.unicorn import Uc

from soundstudy.compiler.cores.timing import CorePipeline, Kind, decode, follows_load
from soundstudy.errors import StudyError
from soundstudy.platforms.mcu.chip import Chip, Ram

_DECODER = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
_IT_STATE = 0x0600_FC00
# A cache with so few lines has so few states that each block's stalls can be remembered.
_FEW_LINES = 8


class Block:
    """Instructions that are entered at the top and left at the bottom, and their fixed costs."""

    def __init__(
        self, code: bytes, address: int, core: type[CorePipeline], word_bytes: int
    ) -> None:
        found = list(_DECODER.disasm(code, address))
        if sum(each.size for each in found) != len(code):
            raise StudyError(f"The firmware ran into an undefined instruction after {address:#x}.")
        run = [decode(each.insn_name(), each.op_str, each.size) for each in found]
        *times, self.cycles = itertools.accumulate(core.cycles(run, address), initial=0)
        self.end = address + len(code)
        self.starts = {each.address: time for each, time in zip(found, times, strict=True)}
        needed = {address // word_bytes: 0}
        for each, time in zip(found, times, strict=True):
            needed.setdefault((each.address + each.size - 1) // word_bytes, time)
        self.fetches = list(needed.items())
        """Each word of flash that holds the block, and when it is needed."""
        self.next_loads = {
            found[at].address: found[at + 1].address
            for at in range(len(run) - 1)
            if follows_load(*run[at : at + 2])
        }
        to_label, to_register, to_loaded = core.taken_cycles
        if run[-1].kind is Kind.BRANCH:
            self.taken_cycles = to_label
        else:
            self.taken_cycles = to_loaded if run[-1].words else to_register
        straddles_words = address % 4 == 2 and run[0].nbytes == 4
        self.entry_cycles = core.straddled_target_cycles if straddles_words else 0
        self.has_it = any(instruction.name == "it" for instruction in run)
        self.cached_at = -1
        """The code cache's count of evictions when the whole block was last known to be in it."""


class Cache:
    """Set-associative. Each set maps its lines, oldest first, to a bit for each word held."""

    def __init__(self, nbytes: int, ways: int | None, line_bytes: int, word_bytes: int) -> None:
        lines = nbytes // line_bytes
        self.ways, self.line_words = min(ways or lines, lines), line_bytes // word_bytes
        self.sets = [OrderedDict[int, int]() for _ in range(lines // self.ways if lines else 1)]
        self.evictions = 0

    def refresh(self, word: int) -> bool:
        """Returns whether a word is there, and if so marks its line as the newest."""
        line, position = divmod(word, self.line_words)
        lines = self.sets[line % len(self.sets)]
        if lines.get(line, 0) >> position & 1:
            lines.move_to_end(line)
            return True
        return False

    def holds(self, word: int) -> bool:
        """Returns whether a word was there, and brings it in."""
        line, position = divmod(word, self.line_words)
        lines = self.sets[line % len(self.sets)]
        held = lines.pop(line, 0)
        lines[line] = held | 1 << position
        if len(lines) > self.ways:
            lines.popitem(last=False)
            self.evictions += 1
        return bool(held >> position & 1)


class CycleCounter:
    """Counts cycles in unicorn's hooks, the `on_` methods, which run millions of times.

    A block is counted when the next one is entered, since its reads are known only then.
    """

    def __init__(self, chip: Chip, sections: Mapping[int, str]) -> None:
        """Cycles are also summed by section: the one whose address was entered last."""
        self.cycles, self.limit = 0, float("inf")
        self.by_section: Counter[str] = Counter()
        self._sections, self._section, self._section_start = sections, "", 0
        self._core, self._flash = chip.processor.core.pipeline, chip.flash
        flash, shape = chip.flash, (chip.flash.line_bytes, chip.flash.word_bytes)
        self._code = Cache(flash.instruction_cache_bytes, flash.instruction_cache_ways, *shape)
        own = Cache(flash.data_cache_bytes, flash.data_cache_ways, *shape)
        self._data = self._code if flash.shared_cache else own
        is_small = len(self._code.sets) == 1 and self._code.ways <= _FEW_LINES
        self._remembers = is_small and not self._data.ways and not flash.streams
        self._word_bytes = flash.word_bytes
        self._reads_are_apart = not self._core.bus_change_cycles
        self._remembered: dict[Any, Any] = {}
        self._blocks: dict[int, Block] = {}
        self._block = Block(b"\x00\xbf", 0, self._core, flash.word_bytes)  # a NOP to start from
        self._reads: list[tuple[int, int]] = []
        self._untouched: dict[Block, None] = {}
        """Blocks that ran wholly from the cache, whose lines have yet to be marked as used."""
        self._in_it = False
        self._fetched = self._prefetched = self._prefetch_done = self._missed = -2

    def enter(self, section: str) -> None:
        self.by_section[self._section] += self.cycles - self._section_start
        self._section, self._section_start = section, self.cycles

    def on_block(self, cpu: Uc, address: int, size: int, _: Any) -> None:
        before, block = self._block, self._blocks.get(address)
        if block is None or block.end != address + size:
            code = bytes(cpu.mem_read(address, size))
            block = self._blocks[address] = Block(code, address, self._core, self._flash.word_bytes)
        if self._remembers:
            self._recall(before)
        elif self._reads or before.cached_at != self._code.evictions:
            self._stall(before)
        else:
            self._untouched[before] = self._untouched.pop(before, None)
        self.cycles += before.cycles
        if address != before.end:
            self.cycles += before.taken_cycles + block.entry_cycles
            if self.cycles > self.limit:
                cpu.emu_stop()
            if address in self._sections:
                self.enter(self._sections[address])
        self._block, self._in_it = block, block.has_it or before.has_it

    def on_flash_read(self, cpu: Uc, _kind: int, address: int, *_: Any) -> None:
        if self._in_it:
            _leave_it_block(cpu)
        word = address // self._word_bytes
        # Asking where a read happens is slow, and tells nothing new if it meets no other stall.
        is_apart = self._reads_are_apart and self._block.cached_at == self._code.evictions
        if not (is_apart and not self._reads and self._data.refresh(word)):
            self._reads.append((cpu.reg_read(arm_const.UC_ARM_REG_PC), word))

    def on_slow_ram(self, cpu: Uc, kind: int, address: int, _: int, __: int, ram: Ram) -> None:
        """A write fills the data cache too, but nothing waits for it."""
        if self._in_it:
            _leave_it_block(cpu)
        is_cached = ram.cached and self._data.holds(address // self._word_bytes)
        if not is_cached and kind == unicorn.UC_MEM_READ:
            self.cycles += ram.wait_states

    def _recall(self, block: Block) -> None:
        """As `_stall`, but memoised by the state of a small cache."""
        (lines,), start = self._code.sets, self.cycles
        state = self._fetched, self._prefetched, max(self._prefetch_done - start, 0)
        key = block, state, *lines.items(), *(pc for pc, _ in self._reads)
        if key not in self._remembered:
            self._stall(block)
            after = self._fetched, self._prefetched, self._prefetch_done - start
            self._remembered[key] = self.cycles - start, lines.copy(), after
        stalls, held, (self._fetched, self._prefetched, done) = self._remembered[key]
        self.cycles, self._prefetch_done = start + stalls, start + done
        self._code.sets[0] = held.copy()
        self._reads.clear()

    def _stall(self, block: Block) -> None:
        """Adds what a block waited for its own code and for its reads, in their order."""
        code, reads = self._code, self._reads
        if block.cached_at == code.evictions and self._data is not code:
            self._untouched[block] = self._untouched.pop(block, None)
            fetches = []
        else:
            for earlier in self._untouched:
                for self._fetched, _ in earlier.fetches:
                    code.holds(self._fetched)
            self._untouched.clear()
            fetches, block.cached_at = block.fetches[::-1], code.evictions
        for at, (pc, word) in enumerate(reads):
            time = block.starts.get(pc, 0)
            while fetches and fetches[-1][1] <= time:
                self._fetch(*fetches.pop())
            self._read(word, time)
            following = block.next_loads.get(pc)
            if following and (at + 1 == len(reads) or reads[at + 1][0] != following):
                self.cycles += self._core.bus_change_cycles
        while fetches:
            self._fetch(*fetches.pop())
        reads.clear()

    def _fetch(self, word: int, time: int) -> None:
        flash = self._flash
        if word != self._fetched and not self._code.holds(word):
            wait = flash.wait_states + flash.miss_cycles
            if flash.prefetch and word == self._prefetched:
                wait = max(self._prefetch_done - self.cycles - time, 0)
            self.cycles += wait
            self._prefetched = word + 1
            self._prefetch_done = self.cycles + time + flash.wait_states + 1
        self._fetched = word

    def _read(self, word: int, time: int) -> None:
        flash = self._flash
        if self._data.holds(word):
            return
        if flash.prefetch_blocks_reads:
            # Fetching runs two cycles ahead of execution.
            self.cycles = max(self.cycles, self._prefetch_done - 2 - time)
        is_next = flash.streams and word == self._missed + 1
        self.cycles += flash.wait_states + (0 if is_next else flash.miss_cycles)
        self._missed = word


def _leave_it_block(cpu: Uc) -> None:
    """To call a memory hook, unicorn 2.1 stores the IT state, and it never clears it."""
    status = cpu.reg_read(arm_const.UC_ARM_REG_CPSR)
    if status & _IT_STATE:
        cpu.reg_write(arm_const.UC_ARM_REG_CPSR, status & ~_IT_STATE)
