"""Counts cycles as emulated code runs: the core's own, and those spent waiting for flash.

Flash is read a word at a time. Code and data each have a least-recently-used cache whose lines
fill word by word, and after a miss the next word of code is prefetched (ST's RM0351, section 3.3).
"""

from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

from unicorn import arm_const
from unicorn.unicorn_py3.unicorn import Uc

from soundstudy.platforms.mcu.chip import Flash
from soundstudy.platforms.mcu.pipeline import time_run

_IT_STATE = 0x0600_FC00


class _Line(NamedTuple):
    """A block's part in one cache line."""

    number: int
    wanted: int  # a bit for each word
    cycles: int
    words: tuple[tuple[int, int, int], ...]  # the number, bit and cycles of each


class _Block(NamedTuple):
    size: int
    lines: tuple[_Line, ...]
    last_word: int
    cycles: int
    refill_cycles: int
    entry_cycles: int
    has_it_block: bool
    section: str | None


class _Cache(OrderedDict[int, int]):
    """For each line, a bit for each word that it holds. The oldest line comes first."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity

    def touch(self, line: int, wanted: int) -> int:
        """Brings in the wanted words, and returns those that were there before."""
        held = self.pop(line, 0)
        self[line] = held | wanted
        if len(self) > self.capacity:
            self.popitem(last=False)
        return held


class CycleCounter:
    """`on_block` and `on_read` are unicorn hooks. They run millions of times, and so are terse."""

    def __init__(self, flash: Flash, sections: Mapping[int, str]) -> None:
        """Cycles are also summed by section: the one whose address was entered last."""
        self.limit = float("inf")
        self._flash_start, self._flash_end = flash.address, flash.end
        self._wait_states, self._prefetches = flash.wait_states, flash.prefetch
        self._word_bytes, self._line_words = flash.word_bytes, flash.line_bytes // flash.word_bytes
        self._code = _Cache(flash.instruction_cache_bytes // flash.line_bytes)
        self._data = _Cache(flash.data_cache_bytes // flash.line_bytes)
        self._blocks: dict[int, _Block] = {}
        self._block = _Block(0, (), -1, 0, 0, 0, False, None)
        self._next_address = -1
        self._in_it_block = False
        self._clock = self._unaligned = 0
        self._prefetched_word = self._prefetch_done = self._data_word = -1
        self._sections, self._section, self._section_start = sections, "", 0
        self.by_section: Counter[str] = Counter()

    @property
    def cycles(self) -> int:
        return self._clock + self._unaligned

    def enter(self, section: str) -> None:
        self.by_section[self._section] += self.cycles - self._section_start
        self._section, self._section_start = section, self.cycles

    def on_block(self, cpu: Uc, address: int, size: int, _: Any) -> None:
        before, block = self._block, self._blocks.get(address)
        if block is None or block.size != size:
            block = self._blocks[address] = self._decode(cpu, address, size)
        if address != self._next_address:
            self._clock += before.refill_cycles + block.entry_cycles
            if self._clock > self.limit:
                cpu.emu_stop()
        if block is before and len(block.lines) <= self._code.capacity:
            self._clock += block.cycles  # a loop that is all in the cache
            return
        if block.section is not None:
            self.enter(block.section)
        self._block, self._next_address = block, address + size
        self._in_it_block = block.has_it_block or before.has_it_block
        touch = self._code.touch
        for line, wanted, cycles, words in block.lines:
            held = touch(line, wanted)
            if wanted & ~held:
                self._fetch(words, held, before.last_word)
            else:
                self._clock += cycles

    def on_read(self, cpu: Uc, _kind: int, address: int, size: int, _value: int, _: Any) -> None:
        if self._in_it_block:
            # To call a memory hook, unicorn 2.1 stores the IT state, and it never clears it.
            status = cpu.reg_read(arm_const.UC_ARM_REG_CPSR)
            if status & _IT_STATE:
                cpu.reg_write(arm_const.UC_ARM_REG_CPSR, status & ~_IT_STATE)
        if address & (size - 1) & 3:
            self._unaligned += 2 if size == 4 and address & 1 else 1
        if self._flash_start <= address < self._flash_end:
            word, last = address // self._word_bytes, (address + size - 1) // self._word_bytes
            if word != self._data_word:
                self._load(word)
            if last != word:
                self._load(last)

    def _load(self, word: int) -> None:
        line, position = divmod(word, self._line_words)
        if not self._data.touch(line, 1 << position) >> position & 1:
            self._clock += self._wait_states
        if self._data.capacity:
            self._data_word = word

    def _fetch(self, words: tuple[tuple[int, int, int], ...], held: int, in_hand: int) -> None:
        for word, bit, cycles in words:
            if not held & bit and word != in_hand:
                if word == self._prefetched_word:
                    self._clock = max(self._clock, self._prefetch_done)
                else:
                    self._clock += self._wait_states
                if self._prefetches:
                    self._prefetched_word = word + 1
                    self._prefetch_done = self._clock + self._wait_states + 1
            self._clock += cycles

    def _decode(self, cpu: Uc, address: int, size: int) -> _Block:
        run = time_run(bytes(cpu.mem_read(address, size)), address)
        by_word = Counter({address // self._word_bytes: 0})
        for last_byte, cycles in run.steps:
            by_word[last_byte // self._word_bytes] += cycles
        by_line: dict[int, list[tuple[int, int, int]]] = {}
        for word, cycles in by_word.items():
            line, position = divmod(word, self._line_words)
            by_line.setdefault(line, []).append((word, 1 << position, cycles))
        lines = tuple(
            _Line(line, sum(w[1] for w in words), sum(w[2] for w in words), tuple(words))
            for line, words in by_line.items()
        )
        return _Block(
            size,
            lines,
            max(by_word),
            by_word.total(),
            run.refill_cycles,
            run.entry_cycles,
            run.has_it_block,
            self._sections.get(address),
        )
