"""The table at the end of a study: whole lines for a pipe, folded to fit a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.cells import cell_len

from soundstudy.results import columns
from soundstudy.results.answers import answers
from soundstudy.results.columns import Column
from soundstudy.results.rows import Row, grouped
from soundstudy.results.tables import Table, main_table, make_table, published_tables
from soundstudy.results.units import one_line

GAP = "  "
_IN_HEADINGS = (columns.DATASET, columns.PLATFORM, columns.SOURCE, columns.RAM_KIND)
_DROPPED_FIRST = (columns.INTERVAL, columns.LOAD)


def print_table(rows: list[Row]) -> None:
    """Takes the rows of `Tracker.conclude`, `read_rows` or `comparison.compare`."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    encoding = sys.stdout.encoding or "utf-8"
    print(table_text(rows, width).encode(encoding, "backslashreplace").decode(encoding))


def table_text(rows: list[Row], width: int | None) -> str:
    rows = [row for section in _sections(rows) for row in section]
    main = main_table(rows)
    blocks = [list(_fitted(main, width)), [*_wrapped(main.notes, width)]]
    for table in published_tables(rows):
        blocks.append([*_wrapped([table.title], width), *_fitted(table, width)])
    picks = [f"{pick} Run {pick.run_id}" if pick.run_id else str(pick) for pick in answers(rows)]
    blocks.append(["Best within budget", *_wrapped(picks, width)] if picks else [])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _sections(rows: list[Row]) -> list[list[Row]]:
    return grouped(rows, "dataset", "protocol", "platform")


def _fitted(table: Table, width: int | None) -> Iterator[str]:
    if width is None or _width(table) <= width:
        yield from _aligned(table)
        return
    narrow = _narrowed(table, width)
    for number, part in enumerate(_split(narrow, width)):
        header, rule, *lines = _aligned(part)
        line_of = {id(row): line for row, line in zip(part.rows, lines, strict=True)}
        yield from ["", header, rule] if number else [header, rule]
        for section in _sections(part.rows):
            yield from _wrapped([_heading(section)], width)
            for row in section:
                if columns.MODEL not in part.columns:
                    yield from _wrapped([one_line(row["model"])], width, indent=" ")
                yield line_of[id(row)]


def _narrowed(table: Table, width: int) -> Table:
    """Moves what a section shares to its heading, then gives up the least needed columns."""
    kept = [column for column in table.columns if column not in _IN_HEADINGS]
    remarks = [column for column in (columns.BUDGET, columns.RANK, columns.NOTES) if column in kept]
    kept = [column for column in kept if column not in remarks]
    kept.append(Column("", lambda row: _remark(row, remarks)))
    table = make_table(table.title, kept, table.rows)
    for column in (*_DROPPED_FIRST, columns.MODEL):
        if _width(table) > width:
            table = replace(table, columns=[other for other in table.columns if other != column])
    return table


def _split(table: Table, width: int) -> Iterator[Table]:
    """Columns that still do not fit continue in another table."""
    names = [column for column in table.columns if column in (columns.MODEL, columns.PRECISION)]
    part = replace(table, columns=names)
    for column in table.columns[len(names) :]:
        wider = replace(part, columns=[*part.columns, column])
        if _width(wider) > width and len(part.columns) > len(names):
            yield part
            wider = replace(part, columns=[*names, column])
        part = wider
    yield part


def _remark(row: Row, remarks: Sequence[Column]) -> str:
    texts = (column.text(row) for column in remarks)
    return " ".join(text for text in texts if text and text != "within")


def _heading(section: list[Row]) -> str:
    first = section[0]
    facts = dict.fromkeys(
        f"{row['latency_source']}, {row['ram_kind']} RAM" for row in section if row["ram_kind"]
    )
    about = f": {'; '.join(facts)}" if facts else ""
    return one_line(f"» {columns.dataset_text(first)} on {first['platform']}{about}")


def _widths(table: Table) -> list[int]:
    lines = [[column.title for column in table.columns], *table.lines()]
    return [max(map(cell_len, texts)) for texts in zip(*lines, strict=True)]


def _width(table: Table) -> int:
    return sum(_widths(table)) + len(GAP) * (len(table.columns) - 1)


def _aligned(table: Table) -> Iterator[str]:
    widths = _widths(table)
    rule = ["-" * width for width in widths]
    for line in [[one_line(column.title) for column in table.columns], rule, *table.lines()]:
        cells = []
        for column, text, width in zip(table.columns, line, widths, strict=True):
            padding = " " * (width - cell_len(text))
            cells.append(padding + text if column.key else text + padding)
        yield GAP.join(cells).rstrip()


def _wrapped(lines: Sequence[str], width: int | None, indent: str = "") -> Iterator[str]:
    for line in lines:
        if width is None:
            yield line
        else:
            yield from textwrap.wrap(
                line, width, initial_indent=indent, subsequent_indent="    ", break_on_hyphens=False
            )
