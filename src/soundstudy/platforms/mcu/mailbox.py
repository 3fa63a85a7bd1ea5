"""The host's side of the firmware's commands, and the mailbox in RAM that carries them."""

import math
import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import StudyError
from soundstudy.platforms.mcu.chip import Chip
from soundstudy.platforms.mcu.firmware import COMMANDS, STACK_PAINT, Firmware
from soundstudy.platforms.mcu.program import Program
from soundstudy.platforms.mcu.update import has_gate
from soundstudy.records.measurement import Source

_LAYOUT = struct.Struct("<9I")
_ADDRESS_IS_VALID = 0x8000
# By the bits of the Configurable Fault Status Register.
_FAULTS = {
    0x0000_0101: "a jump to an address that holds no code",
    0x0000_0602: "an access to memory that does not exist or is read-only",
    0x0003_0000: "an undefined instruction",
    0x0008_0000: "a float instruction while the FPU is off",
    0x0100_0000: "an unaligned access",
}
# An access no further than this below the stack is taken for a frame that did not fit.
_LARGEST_FRAME_BYTES = 1 << 17


class Target(Protocol):
    """Something that runs firmware: the emulator, or a board behind a debug probe."""

    chip: Chip
    source: Source

    def load(self, firmware: Firmware) -> None:
        """Programs the flash, and stops at reset."""

    def read(self, address: int, size: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...

    def run(self) -> None:
        """Runs until the firmware is idle or has faulted, or has spent the chip's timeout."""

    def program_counter(self) -> int: ...

    def counting(self) -> AbstractContextManager[None]:
        """Inside this, the firmware's cycle counts are valid."""

    def close(self) -> None: ...


class _Reply(NamedTuple):
    command: int
    sample_count: int
    frontend_cycles: int
    first_stage_cycles: int
    second_stage_cycles: int
    fault_status: int
    fault_address: int
    fault_pc: int
    fault_sp: int


class Commands(ABC):
    """What can be asked of running firmware. A subclass carries the commands there."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.cycles: Counter[str] = Counter()  # for "frontend", and for each stage

    def score(self, window: NDArray[np.int16]) -> NDArray[np.float32]:
        self._command(COMMANDS["RESTART"])
        return self.score_next(window)

    def score_next(self, pcm: NDArray[np.int16]) -> NDArray[np.float32]:
        """Returns the scores of the window that ends with this sound."""
        self._push(pcm)
        self._classify()
        return np.frombuffer(self._read_scores(), "<f4")

    def count_hop(self, pcm: NDArray[np.int16]) -> Counter[str]:
        """Returns the cycles of all the work for one more window, with the microphone's share."""
        self.cycles.clear()
        self._convert(len(pcm))
        self.score_next(pcm)
        return self.cycles.copy()

    @property
    def quiet_samples(self) -> int:
        """How much silence `count_quiet_hop` sends."""
        bundle = self.program.bundle
        if bundle is None or not has_gate(bundle):
            return 0
        # With `wake_db`, the first window only sets the background.
        hops = 1 if bundle.thresholds.wake_db is None else 2
        return bundle.frontend.settings.window_samples + hops * bundle.hop_samples

    def count_quiet_hop(self) -> int | None:
        """Returns the cycles of a hop in a long quiet, or None if the model has no level gate."""
        if self.program.bundle is None or not self.quiet_samples:
            return None
        window_samples = self.program.bundle.frontend.settings.window_samples
        hop = np.zeros(self.program.bundle.hop_samples, np.int16)
        self._command(COMMANDS["RESTART"])
        self._push(np.zeros(window_samples, np.int16))
        for _ in range(window_samples + len(hop), self.quiet_samples, len(hop)):
            self._push(hop)
        self._command(COMMANDS["LISTEN"])
        self.cycles.clear()
        with self._counting():
            self._convert(len(hop))
            self._push(hop)
            return self.cycles.total() + self._command(COMMANDS["LISTEN"])[0]

    def _counting(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _push(self, pcm: NDArray[np.int16]) -> None:
        size = self.program.piece_samples
        for start in range(0, len(pcm), size):
            piece = pcm[start : start + size]
            self._write_pcm(piece.astype("<i2").tobytes())
            self.cycles["frontend"] += self._command(COMMANDS["PUSH"], len(piece))[0]

    def _convert(self, samples: int) -> None:
        """Times the microphone's conversion, whose work does not depend on the sound."""
        if microphone := self.program.microphone:
            frames = math.ceil(samples * microphone.speed_up)
            size = self.program.piece_frames
            for left in range(frames, 0, -size):
                self.cycles["frontend"] += self._command(COMMANDS["CONVERT"], min(left, size))[0]

    def _classify(self) -> None:
        parts = ("frontend", *self.program.stages)
        self.cycles.update(dict(zip(parts, self._command(COMMANDS["CLASSIFY"]), strict=False)))

    @abstractmethod
    def _command(self, command: int, count: int = 0) -> Sequence[int]:
        """Returns the cycles of the front end and of each stage."""

    @abstractmethod
    def _write_pcm(self, pcm: bytes) -> None: ...

    @abstractmethod
    def _read_scores(self) -> bytes: ...


class Mailbox(Commands):
    """Gives commands through the RAM of a target, and turns its faults into errors."""

    def __init__(self, target: Target, firmware: Firmware) -> None:
        """Boots the firmware on the target."""
        super().__init__(firmware.program)
        self.target, self.firmware = target, firmware
        target.load(firmware)
        self._command(0)  # RAM may still say IDLE from the last firmware

    def infer(self, tensor: NDArray[Any]) -> NDArray[Any]:
        """Takes one tensor through firmware that holds a bare network."""
        (network,) = self.firmware.program.networks.values()
        self.target.write(self.firmware.address("network_input"), tensor.tobytes())
        self._classify()
        output = self.target.read(self.firmware.address("network_output"), network.output.nbytes)
        return np.frombuffer(output, network.output.dtype).reshape(network.output.shape)

    def ram_bytes(self) -> int:
        """Counts the firmware's variables, and as much stack as it has used so far."""
        return self.firmware.static_ram_bytes + self.stack_bytes()

    def stack_bytes(self) -> int:
        bottom, size = self.firmware.address("stack_bottom"), self.target.chip.stack_bytes
        used = np.frombuffer(self.target.read(bottom, size), "<u4") != STACK_PAINT
        return size - 4 * int(used.argmax())

    def _counting(self) -> AbstractContextManager[None]:
        return self.target.counting()

    def _classify(self) -> None:
        super()._classify()
        # Where other memory lies just below the stack, an overflow does not fault.
        if self.stack_bytes() == self.target.chip.stack_bytes:
            raise self._overflow()

    def _write_pcm(self, pcm: bytes) -> None:
        self.target.write(self.firmware.address("mailbox_pcm"), pcm)

    def _read_scores(self) -> bytes:
        return self.target.read(*self.firmware.symbols["mailbox_scores"])

    def _command(self, command: int, count: int = 0) -> Sequence[int]:
        address = self.firmware.address("mailbox")
        # The command goes last, as a board acts on it at once.
        self.target.write(address + 4, struct.pack("<I", count))
        self.target.write(address, struct.pack("<I", command))
        self.target.run()
        reply = _Reply(*_LAYOUT.unpack(self.target.read(address, _LAYOUT.size)))
        if reply.command == COMMANDS["FAULTED"]:
            raise self._fault(reply)
        if reply.command != COMMANDS["IDLE"]:
            place = self.firmware.function_at(self.target.program_counter())
            raise StudyError(
                f"The firmware was still in {place} after {self.target.chip.timeout_s:g} s, so it "
                "was stopped as an endless loop. If the model is that slow, raise `timeout_s`."
            )
        return reply.frontend_cycles, reply.first_stage_cycles, reply.second_stage_cycles

    def _fault(self, reply: _Reply) -> StudyError:
        bottom = self.firmware.address("stack_bottom")
        address = reply.fault_address if reply.fault_status & _ADDRESS_IS_VALID else None
        just_below = address is not None and 0 < bottom - address <= _LARGEST_FRAME_BYTES
        if reply.fault_sp < bottom or just_below:
            return self._overflow()
        causes = (cause for bits, cause in _FAULTS.items() if reply.fault_status & bits)
        cause = next(causes, f"fault status {reply.fault_status:#x}")
        return StudyError(
            f"The firmware faulted in {self.firmware.function_at(reply.fault_pc)}: {cause}"
            f"{'' if address is None else f', at {address:#010x}'}."
        )

    def _overflow(self) -> StudyError:
        size = self.target.chip.stack_bytes
        return StudyError(f"The firmware overflowed its {size:,}-byte stack. Raise `stack_bytes`.")
