"""Writes float32 kernels for cores with an FPU."""

import math

import numpy as np

from soundstudy.compiler.cores.assembler import FRAME_BYTES, TEMPORARY
from soundstudy.compiler.cores.kernel import Ready, Writer
from soundstudy.compiler.cores.tiles import InTurn, Storage, Tile
from soundstudy.compiler.nodes import Convolution

_KEPT_FLOATS = ", ".join(f"d{number}" for number in range(8, 16))


class FloatWriter(Writer):
    """Writes float32 kernels for a core with an FPU."""

    registers = tuple(f"s{number}" for number in range(32))
    move = "vmov"
    product_instructions = 2
    in_turn = InTurn.ACCUMULATOR
    reserved = 2
    pending: tuple[str, str] | None = None
    """An accumulator, and the register with a product that has yet to be added to it."""

    @staticmethod
    def accepts(node: Convolution) -> bool:
        return node.result.is_float

    @staticmethod
    def most_sums(storage: Storage) -> int:
        return 24

    def begin(self) -> None:
        self.code.emit(f"vpush {{{_KEPT_FLOATS}}}", pinned=True)
        super().begin()
        for register, bound in zip(("r12", "lr"), self.node.clamp, strict=True):
            if bound and math.isfinite(bound):
                self.code.constant(register, np.float32(bound).view(np.uint32).item())

    def end(self) -> None:
        self.code.emit(f"addw sp, sp, #{FRAME_BYTES}", pinned=True)
        self.code.emit(f"pop {{{self.kept}, lr}}", pinned=True)
        self.code.emit(f"vpop {{{_KEPT_FLOATS}}}", pinned=True)
        self.code.emit("bx lr", 2, pinned=True)

    def multiply(self, ready: Ready) -> None:
        """VMUL and VADD take a cycle less than VMLA, provided that each sum trails by one."""
        for product, source, weight in ready:
            result = self.spare(0)
            if self.pending and self.pending[1] == result:
                result = self.spare(1)
            self.code.emit(f"vmul {result}, {source}, {weight}")
            self.finish_unrolled()
            self.pending = self.sums[product.accumulator], result

    def finish_unrolled(self) -> None:
        if self.pending:
            total, product = self.pending
            self.pending = None
            self.code.emit(f"vadd {total}, {self.addend(total)}, {product}")

    def compute(self, tile: Tile, start: int, outputs: list[int], item_bytes: int) -> None:
        self.accumulate(tile, start)
        low, high = self.node.clamp
        # Floats compare like their bits, which the integer unit does faster.
        for offset, total in sorted(zip(outputs, self.sums, strict=True)):
            self.code.emit(f"vmov {TEMPORARY}, {total}")
            if low == 0:
                self.code.emit(f"bic {TEMPORARY}, {TEMPORARY}, {TEMPORARY}, asr #31")
            elif math.isfinite(low):
                self.limit(TEMPORARY, "hi", "r12")
            if math.isfinite(high):
                self.limit(TEMPORARY, "gt", "lr")
            self.code.store(TEMPORARY, offset, item_bytes)
