"""The report in LaTeX: a whole document, or the main table alone for a paper."""

import textwrap
import unicodedata
from collections.abc import Sequence

from soundstudy.results.report import causes
from soundstudy.results.report.answers import answers
from soundstudy.results.report.columns import Table
from soundstudy.results.report.excerpt import bare_table
from soundstudy.results.report.method import method
from soundstudy.results.report.selection import Report
from soundstudy.results.report.tables import report_tables
from soundstudy.text import one_line

_LINES_PER_TABLE = 30
_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.5ex}
\raggedright
\begin{document}"""
_SPECIAL = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # or a line's \\ would take them as its options
    **{char: f"{char}{{}}" for char in "-`',<>"},  # or pairs of them would join
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "µ": r"$\mu$",
    "×": r"$\times$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}
_PAIRING = "-`',<>"
_TYPESET = "ßæÆøØåÅœŒłŁðÐđĐıþÞ–—‘’“”…°§"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328"


def to_latex(report: Report) -> bytes:
    if report.bare:
        return _bare(report).encode()
    blocks = [_PREAMBLE, rf"\section*{{{_text(report.title)}}}", *map(_text, report.remarks)]
    for answer in answers(report):
        blocks += [rf"\textbf{{{_text(answer.headline)}}}", *map(_text, answer.details())]
    main, *others = report_tables(report)
    blocks += _section(main)
    if lines := causes.cause_lines(report.lines):
        blocks += [rf"\subsection*{{{causes.HEADING}}}", *map(_text, lines)]
    blocks += [block for table in others for block in _section(table)]
    for title, paragraphs in method(report.lines).items():
        blocks += [rf"\subsection*{{{title}}}", *map(_text, paragraphs)]
    return "\n\n".join([*blocks, "\\end{document}\n"]).encode()


def _section(table: Table) -> list[str]:
    """A long table is cut into a page's worth each."""
    header, lines = [_text(column.title) for column in table.columns], table.lines()
    return [
        rf"\subsection*{{{_text(table.title)}}}",
        *(
            _tabular(table, header, lines[start : start + _LINES_PER_TABLE])
            for start in range(0, len(lines), _LINES_PER_TABLE)
        ),
        *(rf"{{\footnotesize {_text(note)}\par}}" for note in table.notes),
    ]


def _bare(report: Report) -> str:
    r"""Returns what `\input` takes inside a `table`. A title folds to the width of its cells."""
    table = bare_table(report)
    lines = table.lines()
    header = []
    for column, cells in zip(table.columns, zip(*lines, strict=True), strict=True):
        words = textwrap.wrap(
            column.title, max(1, *map(len, cells)), break_long_words=False, break_on_hyphens=False
        )
        folded = r"\\".join(map(_text, words))
        header.append(rf"\shortstack[{_side(column.key)}]{{{folded}}}" if words[1:] else folded)
    comments = ["Needs the packages booktabs and graphicx.", *report.remarks]
    comments += causes.cause_lines(report.lines)
    notes = _text(" ".join(table.notes))
    return "\n".join(
        [
            *(f"% {_text(comment)}" for comment in comments),
            r"{\footnotesize\setlength{\tabcolsep}{2pt}\noindent",
            _tabular(table, header, lines) + "%",
            rf"\par\smallskip{{\scriptsize {notes}\par}}" if notes else "%",
            "}\n",
        ]
    )


def _side(key: str | None) -> str:
    return "r" if key else "l"


def _tabular(table: Table, header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Returns a tabular that shrinks if it is wider than the line."""
    sides = "".join(_side(column.key) for column in table.columns)
    return "\n".join(
        [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}",
            r"\toprule",
            _line(header),
            r"\midrule",
            *(_line([_text(cell) for cell in line]) for line in lines),
            r"\bottomrule",
            r"\end{tabular}}",
        ]
    )


def _line(cells: Sequence[str]) -> str:
    line = " & ".join(cells)
    # booktabs' rules would take an opening parenthesis as theirs.
    return ("{}" if line.startswith("(") else "") + line + r" \\"


def _text(text: str) -> str:
    text = unicodedata.normalize("NFC", one_line(text))
    return "".join(
        _character(char, after) for char, after in zip(text, f"{text} "[1:], strict=True)
    )


def _character(char: str, after: str) -> str:
    if char in _PAIRING and after != char:
        return char
    if char in _SPECIAL:
        return _SPECIAL[char]
    letter, *accents = tuple(unicodedata.normalize("NFD", char))
    is_latin = char <= "\u017f" and letter.isascii() and all(mark in _ACCENTS for mark in accents)
    if is_latin or char in _TYPESET:
        return char
    # pdfLaTeX stops at a character that it has no font for.
    return rf"\texttt{{{{[}}U+{ord(char):04X}{{]}}}}"
