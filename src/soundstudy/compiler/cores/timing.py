"""How many cycles each core spends on a run of instructions, and which order takes the fewest.

The emulator counts by these rules and the compiler orders its assembly by them. Those of the
Cortex-M0+ and M4 are from Arm's Technical Reference Manuals. Arm gives none for the M33 and M7, so
theirs follow LLVM's scheduling models. A rule marked "fitted" is in no manual: it was chosen to
match int8 firmware that was timed on silicon for MLPerf Tiny.
"""

import enum
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar, NamedTuple


class Kind(enum.Enum):
    """The classes of instruction that cores time differently. Each value matches their names."""

    DOUBLE = "ldrd|strd"
    MULTIPLE = "v?(push|pop|ldm.*|stm.*)"
    LOAD = "v?ldr.*"
    STORE = "v?str.*"
    BRANCH = "bl?|cbn?z"
    TABLE = "tb[bh]"
    DIVIDE = "[su]div"
    MULTIPLY = "muls?|ml[as]|[su]m[ulma].*"
    SATURATE = "[su]sat.*|u?q.*"
    PACK = "[su](xt|h?(add|sub|asx|sax)).*|pkh.*|sel|[su]bfx|bf[ic]|rev.*|rbit|clz"
    FLOAT_DIVIDE = "vdiv|vsqrt"
    FLOAT_MULTIPLY_ADD = "v(n?ml|fn?m)[as]"
    FLOAT = "v(add|sub|n?mul|cvt)"
    PLAIN = ".*"


_TRANSFERS = (Kind.DOUBLE, Kind.MULTIPLE, Kind.LOAD, Kind.STORE)
_FLOATS = (Kind.FLOAT, Kind.FLOAT_MULTIPLY_ADD, Kind.FLOAT_DIVIDE)
_REGISTER = re.compile(r"\b(?:[rsd]\d+|s[bl]|[fis]p|lr|pc)\b")
_SHIFT = re.compile(r"(\w+), (lsl|lsr|asr|ror) #(\w+)")
_WRITES_NONE = re.compile(r"v?cm[pn]e?|tst|teq|b|bl|bl?x|cbn?z|tb[bh]|v?msr")
_WRITES_TWO = re.compile(r"[su]m(ull|l[as]l.*|aal)")
_ADDS_TO_RESULT = re.compile(r"movt|bf[ic]|[su]m(l[as]l.*|aal)|v(n?ml|fn?m)[as]")
# With two operands, these only read the second. All others also read the first.
_UNARY = re.compile(r"movs?|movw|mvns?|[su]xt.*|rev.*|rbit|clz|adr|mrs|[vf].*")


class Instruction(NamedTuple):
    """What the rules need to know of one instruction."""

    name: str
    operands: str
    nbytes: int
    kind: Kind
    reads: frozenset[str]
    writes: frozenset[str]
    pointers: frozenset[str]
    loaded: tuple[str, ...]
    words: int
    """How many go to or come from memory."""
    late: frozenset[str]
    """Stored values and addends, which are needed a cycle after the other sources."""
    shifted: frozenset[str]
    shifts_slowly: bool
    reads_flash: bool = False
    """Known to the compiler only; the emulator sees the addresses."""


@functools.cache
def _kind(name: str) -> Kind:
    return next(kind for kind in Kind if re.fullmatch(kind.value, name))


@functools.lru_cache(maxsize=1 << 15)
def decode(name: str, operands: str, nbytes: int) -> Instruction:
    """Reads assembly text. `name` has no condition, width or type."""
    kind = _kind(name)
    front, _, address = operands.partition("[")
    registers, pointers = _REGISTER.findall(front), _REGISTER.findall(address)
    if kind in _TRANSFERS:
        use = _use_by_transfer(name, operands, registers, pointers)
    else:
        use = _use_by_arithmetic(name, front, registers)
    shifts = _SHIFT.findall(front)
    return Instruction(
        name,
        operands,
        nbytes,
        kind,
        reads=frozenset([*use.reads, *pointers]),
        writes=frozenset(use.writes),
        pointers=frozenset(pointers),
        loaded=tuple(use.loaded),
        words=sum(2 if register.startswith("d") else 1 for register in use.moved),
        late=frozenset(use.late).difference(pointers),
        shifted=frozenset(register for register, _, _ in shifts),
        shifts_slowly=any(how != "lsl" or int(amount, 0) > 3 for _, how, amount in shifts),
    )


class _RegisterUse(NamedTuple):
    reads: Sequence[str]
    writes: Sequence[str]
    late: Sequence[str] = ()
    moved: Sequence[str] = ()  # to or from memory
    loaded: Sequence[str] = ()


def _use_by_transfer(
    name: str, operands: str, moved: list[str], pointers: list[str]
) -> _RegisterUse:
    is_push_or_pop = operands.startswith("{")
    base = pointers[:1]
    if is_push_or_pop:
        base = ["sp"]
    elif _kind(name) is Kind.MULTIPLE:
        base, moved = moved[:1], moved[1:]
    updates_base = is_push_or_pop or "!" in operands or "]," in operands
    updated = base if updates_base else []
    if re.match("v?(ld|pop)", name):
        return _RegisterUse(base, moved + updated, moved=moved, loaded=moved)
    # VSTM takes its floats one after another, so it does not wait for them.
    stored = [] if name.startswith("vstm") else moved
    return _RegisterUse(stored + base, updated, late=stored, moved=moved)


def _use_by_arithmetic(name: str, operands: str, registers: list[str]) -> _RegisterUse:
    moves_to_two = name == "vmov" and len(registers) > 2 and not registers[0].startswith("d")
    results = 1
    if _WRITES_NONE.fullmatch(name):
        results = 0
    elif moves_to_two or _WRITES_TWO.match(name):
        results = 2
    writes, reads = registers[:results], registers[results:]
    adds_to_result = _ADDS_TO_RESULT.fullmatch(name)
    has_two_operands = operands.count(",") == 1
    if adds_to_result or (has_two_operands and not _UNARY.fullmatch(name)):
        reads += writes
    if _kind(name) is Kind.MULTIPLY and len(registers) == 4:
        return _RegisterUse(reads, writes, late=writes if adds_to_result else registers[3:])
    return _RegisterUse(reads, writes)


def follows_load(last: Instruction, this: Instruction) -> bool:
    """Whether a load can send its address while the load before it still waits for data."""
    return last.kind is this.kind is Kind.LOAD and this.pointers.isdisjoint(last.loaded)


class InstructionCounts(NamedTuple):
    """Instructions by kind. A burst is a run of loads with nothing between them."""

    multiplies: float = 0
    loads: float = 0
    bursts: float = 0
    others: float = 0


class CorePipeline:
    """The state of a core within a run of instructions that has no branch before its end."""

    taken_cycles: ClassVar[tuple[int, int, int]] = (1, 2, 3)
    """The extra cycles of a taken branch: to a label, to a register, and to a loaded address."""
    straddled_target_cycles = 0
    """The extra cycles of a branch that lands on an instruction that lies in two 32-bit words."""
    bus_change_cycles = 0
    """The extra cycles of a load from RAM that follows one from flash (fitted)."""

    def __init__(self) -> None:
        self.now = 0
        self.last = decode("none", "", 0)
        self.off_word = self.last_straddled = False
        """Whether the next instruction starts in the middle of a word."""
        self.ready = defaultdict[str, int](int)

    @classmethod
    def cycles(cls, run: Sequence[Instruction], address: int = 0) -> list[int]:
        """Returns the cycles of each instruction."""
        pipeline = cls()
        pipeline.off_word = address % 4 == 2
        return [pipeline.issue(instruction) for instruction in run]

    @staticmethod
    def least_cycles(counts: InstructionCounts) -> float:
        """Returns what these instructions take in a good order."""
        raise NotImplementedError

    def cost(self, this: Instruction) -> int:
        """Returns the cycles that this instruction would add if it came next."""
        raise NotImplementedError

    def issue(self, this: Instruction) -> int:
        cycles = self.cost(this)
        self.now += cycles
        self.note_results(this, cycles)
        self.last, self.last_straddled = this, self.off_word and this.nbytes == 4
        self.off_word ^= this.nbytes == 2
        return cycles

    def note_results(self, this: Instruction, cycles: int) -> None:
        """Records when each register that an issued instruction writes can be read."""


class CortexM0Plus(CorePipeline):
    """Two stages, and the single-cycle multiplier."""

    taken_cycles = (1, 1, 2)

    @staticmethod
    def least_cycles(counts: InstructionCounts) -> float:
        return counts.multiplies + 2 * counts.loads + counts.others

    def cost(self, this: Instruction) -> int:
        if this.name in ("mrs", "msr", "dmb", "dsb", "isb"):
            return 3
        return 1 + this.words + (this.name == "bl")


class CortexM4(CorePipeline):
    """One instruction at a time, where only neighbours affect each other."""

    straddled_target_cycles = bus_change_cycles = 1
    # A division takes 2 to 12 cycles, depending on its operands.
    _CYCLES: ClassVar = {
        Kind.DOUBLE: 3,
        Kind.TABLE: 2,
        Kind.DIVIDE: 7,
        Kind.FLOAT_MULTIPLY_ADD: 3,
        Kind.FLOAT_DIVIDE: 14,
    }

    @staticmethod
    def least_cycles(counts: InstructionCounts) -> float:
        return sum(counts)

    def cost(self, this: Instruction) -> int:
        last, cycles = self.last, self._CYCLES.get(this.kind, 1)
        if this.kind is Kind.LOAD:
            changes_bus = last.reads_flash and not this.reads_flash
            cycles = this.words + (changes_bus or not follows_load(last, this))
        elif this.kind is Kind.STORE:
            is_buffered = this.name != "vstr" and len(this.pointers) == 1
            cycles = this.words + (not is_buffered and last.kind is not Kind.LOAD)
        elif this.kind is Kind.MULTIPLE:
            cycles += this.words
        elif this.name == "vmov":
            cycles += this.operands.count(",") > 1
        elif this.name == "it" and last.nbytes == 2:
            cycles = 0
        waits_for_float = last.kind in _FLOATS and not last.writes.isdisjoint(this.reads)
        waits_for_address = not last.words and not last.writes.isdisjoint(this.pointers)
        # Fitted: fetching falls behind in a run of 32-bit instructions that straddle words.
        starved = this.kind is Kind.LOAD and this.nbytes == 4 and self.last_straddled
        return cycles + waits_for_float + (waits_for_address or starved)


class CortexM33(CorePipeline):
    """One instruction a cycle, each of which waits for the registers that it reads."""

    straddled_target_cycles = 1
    # The cycles until the next instruction can start, and until the result can be read.
    _TIMES: ClassVar = {
        Kind.MULTIPLY: (1, 2),
        Kind.TABLE: (3, 1),
        Kind.DIVIDE: (7, 8),
        Kind.FLOAT: (1, 2),
        Kind.FLOAT_MULTIPLY_ADD: (3, 4),
        Kind.FLOAT_DIVIDE: (14, 15),
    }

    @staticmethod
    def least_cycles(counts: InstructionCounts) -> float:
        return counts.multiplies + counts.loads + counts.others

    def _times(self, this: Instruction) -> tuple[int, int]:
        if this.name in ("it", "nop") and self.off_word and self.last.nbytes == this.nbytes == 2:
            return 0, 1
        is_slow = this.kind is Kind.PLAIN and this.shifts_slowly
        return self._TIMES.get(this.kind, (this.words or 1, 1 + is_slow))

    def cost(self, this: Instruction) -> int:
        start = max([self.now, *(self.ready[r] - (r in this.late) for r in this.reads)])
        return start - self.now + self._times(this)[0]

    def note_results(self, this: Instruction, cycles: int) -> None:
        busy, latency = self._times(this)
        start = self.now - busy
        self.ready.update(dict.fromkeys(this.writes, start + latency))
        self.ready.update({r: start + 2 + at for at, r in enumerate(this.loaded)})


class CortexM7(CorePipeline):
    """Up to two instructions a cycle, in order. Branches to labels are predicted."""

    taken_cycles = (0, 4, 4)
    _TIMES: ClassVar = {
        Kind.MULTIPLY: (1, 2),
        Kind.SATURATE: (1, 2),
        Kind.TABLE: (2, 1),
        Kind.DIVIDE: (7, 7),
        Kind.FLOAT: (1, 3),
        Kind.FLOAT_MULTIPLY_ADD: (1, 6),
        Kind.FLOAT_DIVIDE: (14, 16),
    }
    _ALONE = (Kind.DOUBLE, Kind.MULTIPLE, Kind.TABLE, Kind.DIVIDE)
    _NEVER_SECOND = (*_ALONE, Kind.PACK, Kind.SATURATE)
    # Partners need different units. Fitted: the core has two load ports, but one matches better.
    _UNITS: ClassVar = {kind: kind for kind in (Kind.LOAD, Kind.STORE, Kind.MULTIPLY)}
    _UNITS.update(dict.fromkeys(_FLOATS, Kind.FLOAT))
    takes_partner = False

    @staticmethod
    def least_cycles(counts: InstructionCounts) -> float:
        rest = counts.loads + counts.others
        return max(counts.multiplies, counts.loads, (counts.multiplies + rest) / 2) + rest / 8

    def _times(self, this: Instruction) -> tuple[int, int]:
        if this.kind in (Kind.DOUBLE, Kind.MULTIPLE):
            return (this.words + 1) // 2, (this.words + 1) // 2  # the bus is 64 bits wide
        is_narrow_load = this.kind is Kind.LOAD and not this.name.endswith("ldr")
        return self._TIMES.get(this.kind, (1, 1 + is_narrow_load))

    def cost(self, this: Instruction) -> int:
        # Addresses, and what is shifted or saturated, are needed a cycle early.
        early = this.reads if this.kind is Kind.SATURATE else this.pointers | this.shifted
        if this.name[1:4] in ("xtb", "xth"):
            early = frozenset()
        start = max([0, *(self.ready[r] + (r in early) - (r in this.late) for r in this.reads)])
        unit = self._UNITS.get(this.kind)
        pairs = self.takes_partner and start < self.now and this.kind not in self._NEVER_SECOND
        if pairs and (unit is None or unit is not self._UNITS.get(self.last.kind)):
            return self._times(this)[0] - 1
        return max(start - self.now, 0) + self._times(this)[0]

    def note_results(self, this: Instruction, cycles: int) -> None:
        busy, latency = self._times(this)
        start = self.now - busy
        self.takes_partner = cycles >= busy and this.kind not in self._ALONE
        self.ready.update(dict.fromkeys(this.writes, start + (0 if this.words else latency)))
        self.ready.update(dict.fromkeys(this.loaded, start + latency))


_LOOKAHEAD = 16


@functools.lru_cache(maxsize=1024)
def reordered(run: tuple[Instruction, ...], core: type[CorePipeline]) -> tuple[Instruction, ...]:
    """Returns the same work in the order that suits a core, by list scheduling.

    No instruction of the run may read the flags, or read memory that another one writes.
    """
    dependencies = _dependencies(run)
    chain_lengths = [0] * len(run)  # of the instructions that wait for each
    for at in reversed(range(len(run))):
        for earlier in dependencies[at]:
            chain_lengths[earlier] = max(chain_lengths[earlier], chain_lengths[at] + 1)
    as_written = range(len(run))
    longest_chain_first = [-length for length in chain_lengths]
    orders = [_scheduled(run, core, dependencies, r) for r in (as_written, longest_chain_first)]
    return min(run, *orders, key=lambda order: sum(core.cycles(order)))


def _dependencies(run: Sequence[Instruction]) -> list[set[int]]:
    """Returns, for each instruction, the positions of those that must come before it."""
    dependencies = []
    writer: dict[str, int] = {}
    readers = defaultdict[str, list[int]](list)
    for at, this in enumerate(run):
        earlier = {writer[r] for r in this.reads | this.writes if r in writer}
        for register in this.writes:
            earlier.update(readers.pop(register, ()))
            writer[register] = at
        for register in this.reads - this.writes:
            readers[register].append(at)
        dependencies.append(earlier)
    return dependencies


def _scheduled(
    run: Sequence[Instruction],
    core: type[CorePipeline],
    dependencies: list[set[int]],
    ranks: Sequence[int],
) -> tuple[Instruction, ...]:
    """Takes the cheapest instruction next. On a tie loads stay together, and then ranks decide."""
    pipeline = core()
    waiting = list(range(len(run)))
    done: set[int] = set()
    order = []
    while waiting:
        free = (at for at in waiting[:_LOOKAHEAD] if dependencies[at] <= done)
        *_, best = min(
            (pipeline.cost(run[at]), not follows_load(pipeline.last, run[at]), ranks[at], at)
            for at in free
        )
        pipeline.issue(run[best])
        order.append(run[best])
        waiting.remove(best)
        done.add(best)
    return tuple(order)
