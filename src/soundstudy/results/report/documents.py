"""The report as Markdown, or as one HTML file that needs no network."""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from soundstudy.results.pages import render_page
from soundstudy.results.report import causes
from soundstudy.results.report.answers import HEADING, answers
from soundstudy.results.report.columns import DATASET, Table, dataset_text
from soundstudy.results.report.excerpt import bare_table
from soundstudy.results.report.method import method
from soundstudy.results.report.notes import has_figures
from soundstudy.results.report.selection import Report
from soundstudy.results.report.tables import (
    detail_tables,
    main_table,
    report_tables,
    summary_tables,
)
from soundstudy.results.report.tasks import task_of
from soundstudy.results.rows import Row, candidate_name, grouped, scored
from soundstudy.text import counted, one_line

if TYPE_CHECKING:
    from soundstudy.results.report.plots import Plot

# An underscore inside a word, and brackets around a note's number, mean nothing to Markdown.
_MARKUP = re.compile(r"[\\`*|<>&~$#]|(?<!\w)_+|_+(?!\w)|\[(?!\d+\](?![(:]))|(?<=\])\(")
MAX_CLASS_LINES = 5000  # in all rows together; beyond it only the best rows list their classes
PHONE_WIDTH_IN = 3.8
_MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}


def to_markdown(report: Report) -> bytes:
    if report.bare:
        table = bare_table(report)
        blocks = [_grid(table), _markdown_text(" ".join([*table.notes, *report.remarks]))]
    else:
        blocks = [f"# {_markdown_text(report.title)}", *map(_markdown_text, report.remarks)]
        if picks := answers(report):
            blocks.append(f"## {HEADING}")
        for pick in picks:
            blocks += [f"**{_markdown_text(pick.headline)}**", bullets(pick.details())]
        main, *others = report_tables(report)
        blocks += _section(main)
        if lines := causes.cause_lines(report.lines):
            blocks += [f"## {causes.HEADING}", bullets(lines)]
        blocks += [block for table in others for block in _section(table)]
        for title, paragraphs in method(report.lines).items():
            blocks += [f"## {title}", bullets(paragraphs)]
    return ("\n\n".join(block for block in blocks if block) + "\n").encode()


def _section(table: Table) -> list[str]:
    return [f"## {_markdown_text(table.title)}", _grid(table), bullets(table.notes)]


def _grid(table: Table) -> str:
    lines = [
        [_markdown_text(column.title) for column in table.columns],
        ["---:" if column.key else "---" for column in table.columns],
        *([_markdown_text(text) for text in line] for line in table.lines()),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines if line)


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {_markdown_text(line)}" for line in lines)


def _markdown_text(text: str) -> str:
    return _MARKUP.sub(lambda found: "".join(f"\\{char}" for char in found[0]), one_line(text))


def to_html(report: Report) -> bytes:
    from soundstudy.results.report.drawing import PlotLayout
    from soundstudy.results.report.plots import draw_plots

    narrow = draw_plots(report, ["svg"], PlotLayout(PHONE_WIDTH_IN))
    return page(report, draw_plots(report, ["svg"]), narrow)


def page(report: Report, plots: "Sequence[Plot]", narrow: "Sequence[Plot]" = ()) -> bytes:
    """Returns the HTML report with these plots. A phone shows the `narrow` ones, or scrolls."""
    rows = report.lines
    counts = [f"{len(group)} {group[0]['status']}" for group in grouped(rows, "status")]
    # In the usual table, a row that did not run says why where its figures would stand.
    with_empty_rows = not (report.pivot or report.keys)
    untold = [row for row in rows if has_figures(row) or not with_empty_rows]
    for_phones = {plot.stem: _address(plot) for plot in narrow}

    def shown(plot: "Plot") -> tuple[str, str, str | None]:
        return plot.title, _address(plot), for_phones.get(plot.stem)

    return render_page(
        __package__,
        "templates/report.html.j2",
        why_not_run=causes.why_not_run,
        has_figures=has_figures,
        study=report.title,
        summary=" ".join([f"{counted(len(rows), 'row')}: {', '.join(counts)}.", *report.remarks]),
        headings={"answers": HEADING, "causes": causes.HEADING},
        answers=answers(report),
        main=_dataset_in_title(main_table(report, with_empty_rows)),
        causes=causes.cause_lines(untold),
        with_empty_rows=with_empty_rows,
        summaries=list(map(_dataset_in_title, summary_tables(report))),
        details=list(map(_dataset_in_title, detail_tables(report))),
        main_plots=[shown(plot) for plot in plots if plot.is_main],
        plots=[shown(plot) for plot in plots if not plot.is_main],
        by_class=_by_class(rows),
        method=method(rows),
    )


def _address(plot: "Plot") -> str:
    file_type, image = next(iter(plot.images.items()))
    return f"data:{_MEDIA_TYPES[file_type]};base64,{base64.b64encode(image).decode()}"


def _dataset_in_title(table: Table) -> Table:
    """Moves the dataset's name to the title if all lines share it, to make the table narrower."""
    datasets = set(map(dataset_text, table.rows))
    kept = [column for column in table.columns if column != DATASET]
    if len(datasets) != 1 or not kept:
        return table
    return replace(table, title=f"{table.title}: {datasets.pop()}", columns=kept)


def _by_class(rows: list[Row]) -> list[dict[str, object]]:
    ran = scored(rows)
    if sum(len(row["classes"] or row["events"] or ()) for row in ran) > MAX_CLASS_LINES:
        ran = [row for row in ran if row["best"]]
    return [
        {
            "title": f"{candidate_name(row)} on {row['platform']}: {dataset_text(row)}",
            "is_open": row["recommended"],
            "tables": [table for table in task_of(row).class_tables(row) if table.rows],
        }
        for row in ran
    ]
