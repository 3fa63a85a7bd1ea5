"""The kernels and calls that a network's C file is written from."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler.nodes import Copy, Layout, Node, Pair, block_copies


class Pointer(NamedTuple):
    base: str
    offset_bytes: int = 0

    def moved(self, elements: int, item_bytes: int) -> "Pointer":
        return Pointer(self.base, self.offset_bytes + elements * item_bytes)


class Image(NamedTuple):
    """A buffer of pixels. It may hold only a part of an image, or padding as well."""

    start: Pointer
    layout: Layout
    corner: Pair = (0, 0)
    """The pixel that lies at the start, which is negative if the buffer begins with padding."""

    def at(self, pixel: Pair, channel: int = 0) -> Pointer:
        offset = self.layout.offset(pixel[0] - self.corner[0], pixel[1] - self.corner[1], channel)
        return self.start.moved(offset, self.layout.item_bytes)


@dataclass(frozen=True)
class Kernel:
    """A function that a template of firmware/kernels/ defines."""

    name: str
    template: str
    parameters: dict[str, Any]


Call = tuple[str, tuple[Pointer | int, ...]]


@dataclass
class Listing:
    """Collects kernels and constants, each only once, and the calls that each layer makes."""

    prefix: str
    kernels: dict[object, Kernel] = field(default_factory=dict)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    entries: list[tuple[Node, list[Call]]] = field(default_factory=list)
    _names: dict[tuple[str, bytes], str] = field(default_factory=dict)

    def enter(self, node: Node) -> None:
        """Begins a pass through a layer's function, to which the next calls belong."""
        self.entries.append((node, []))

    def call(self, kernel: str, *arguments: Pointer | int) -> None:
        self.entries[-1][1].append((kernel, arguments))

    def kernel(self, key: object, template: str, **parameters: Any) -> str:
        """Returns the name of the kernel with this key, which is added if it is new."""
        new = Kernel(f"{template}{len(self.kernels)}", template, parameters)
        return self.kernels.setdefault(key, new).name

    def shared_kernel(self, template: str, **parameters: Any) -> str:
        """Returns the kernel that serves all calls with equal parameters."""
        named = {
            name: self.constant(value) if isinstance(value, np.ndarray) else value
            for name, value in parameters.items()
        }
        return self.kernel((template, repr(named)), template, **named)

    def constant(self, data: NDArray[Any]) -> str:
        """Returns the name of an array in flash, which is added unless an equal one is there."""
        new_name = f"{self.prefix}_constant{len(self._names)}"
        name = self._names.setdefault((data.dtype.name, data.tobytes()), new_name)
        self.constants.setdefault(name, data)
        return name

    def fill(self, start: Pointer, target: Layout, value: float) -> None:
        word = np.full(4, value + target.excess, target.dtype).view(np.int32).item(0)
        self.call(self.shared_kernel("fill"), start, -(-target.nbytes // 4), word)

    def copy(
        self, copy: Copy, start: Pointer, source: Layout, end: Pointer, target: Layout
    ) -> None:
        kernel = self.shared_kernel(
            "copy",
            loops=tuple(sorted(copy.loops)),
            dtypes=(source.dtype, target.dtype),
            excess=target.excess - source.excess,
        )
        start = start.moved(copy.source_offset, source.item_bytes)
        self.call(kernel, start, end.moved(copy.destination_offset, target.item_bytes))

    def copy_block(
        self, source: Image, target: Image, corner: Pair, extent: Pair, channels: int
    ) -> None:
        """Copies the first channels of the pixels from `corner` on."""
        for copy in block_copies(source.layout, target.layout, *extent, channels):
            self.copy(copy, source.at(corner), source.layout, target.at(corner), target.layout)

    def passes(self) -> tuple[dict[Node, list[tuple[Call, ...]]], list[tuple[Node, int]]]:
        """Returns each layer's different passes, and the order in which they are made."""
        numbers: dict[Node, dict[tuple[Call, ...], int]] = {}
        order = []
        for node, calls in self.entries:
            if calls:
                known = numbers.setdefault(node, {})
                order.append((node, known.setdefault(tuple(calls), len(known))))
        return {node: list(known) for node, known in numbers.items()}, order
