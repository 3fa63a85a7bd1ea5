"""The report as Markdown."""

import re

from soundstudy.plain_text import one_line
from soundstudy.results.answers import answers
from soundstudy.results.method import method
from soundstudy.results.rows import Row
from soundstudy.results.tables import Table, report_tables

# An underscore inside a word, and brackets around a note's number, mean nothing to Markdown.
_SPECIAL = re.compile(r"[\\`*|<>&~$#]|(?<!\w)_+|_+(?!\w)|\[(?!\d+\](?![(:]))|(?<=\])\(")


def to_markdown(rows: list[Row], pivot: bool) -> bytes:
    blocks = [f"# {_escape(rows[0]['study'] or 'Study')}"]
    if picks := answers(rows):
        blocks += ["## Best within budget", bullets([str(answer) for answer in picks])]
    for table in report_tables(rows, pivot):
        blocks += [f"## {_escape(table.title)}", _grid(table), bullets(table.notes)]
    for title, paragraphs in method(rows).items():
        blocks += [f"## {title}", bullets(paragraphs)]
    return ("\n\n".join(block for block in blocks if block) + "\n").encode()


def _grid(table: Table) -> str:
    lines = [
        [_escape(column.title) for column in table.columns],
        ["---:" if column.key else "---" for column in table.columns],
        *([_escape(text) for text in line] for line in table.lines()),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {_escape(line)}" for line in lines)


def _escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: "".join(f"\\{char}" for char in found[0]), one_line(text))
