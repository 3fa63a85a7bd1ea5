"""Plain aligned columns, which read the same on a terminal and in a pipe."""

from collections.abc import Iterable, Sequence


def print_columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(map(str, line)) for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
