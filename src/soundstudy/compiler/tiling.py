"""Chooses how a convolution is cut into tiles."""

from dataclasses import dataclass

from soundstudy.compiler.layout import Layout
from soundstudy.compiler.nodes import Convolution, Pair


@dataclass(frozen=True)
class Tile:
    channels: int
    rows: int
    columns: int


@dataclass(frozen=True)
class Tiling:
    tile: Tile
    cycles: float
    setup_cycles: float
    scratch_bytes: int
    flash_bytes: int


def tilings(node: Convolution, small: bool) -> list[Tiling]:
    flash_bytes = node.weights.nbytes + 12 * node.channels
    return [Tiling(Tile(1, 1, 1), node.operator.macs, 0, 0, flash_bytes)]


def tile_code(
    node: Convolution, tiling: Tiling, extent: Pair, source: Layout, target: Layout
) -> None:
    return None
