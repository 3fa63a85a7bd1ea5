"""Plain aligned columns, which read the same on a terminal and in a pipe."""

from collections.abc import Iterable, Sequence

from soundstudy.plain_text import escaped


def print_columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.cells import cell_len, set_cell_size

    lines = [[escaped(str(cell)) for cell in line] for line in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(set_cell_size, line, widths)).rstrip())
