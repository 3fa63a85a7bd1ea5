"""What `study run` prints: the answer, a table that fits the terminal, and the caveats."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.cells import cell_len

from soundstudy.records.outcome import CLEAN
from soundstudy.results.ranking import is_entrant, scores_of
from soundstudy.results.report import causes, columns
from soundstudy.results.report.answers import answers, facts
from soundstudy.results.report.columns import (
    TERMINAL_WIDTH,
    Column,
    Line,
    Table,
    figure,
    make_table,
)
from soundstudy.results.report.notes import LEAKING_NOTE, has_figures, row_notes
from soundstudy.results.report.selection import Report
from soundstudy.results.report.tables import PUBLISHED, main_table, published_tables, summary_tables
from soundstudy.results.report.tasks import task_of
from soundstudy.results.rows import Row, grouped, places, row_name, scored
from soundstudy.text import counted, one_line, wrapped

MOST_LINES = 30
_SECTION = ("dataset", "protocol", "platform")
_IN_HEADINGS = (columns.DATASET, columns.PLATFORM, columns.SOURCE)
_REMARKS = (columns.BUDGET, columns.RANK, columns.NOTES)


def print_results(rows: list[Row], details: bool = False) -> None:
    """Prints rows that have been compared. In a pipe, no sentence is folded."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    print(detailed_text(rows, width) if details else brief_text(rows, width))


def finished_line(row: Row) -> str:
    """Returns the line that is printed as soon as a row is done, before it has been compared."""
    if row["status"] != "ok":
        return one_line(f"{row_name(row)}: {row['status']}.")
    (ran,) = scored([row])
    text = f"{row_name(row)}: {facts.ranked_score(ran)}"
    latency = columns.timed("latency_ms").text(ran)
    if latency and not ran["on_this_computer"]:
        text += f", {latency} a window ({ran['latency_source']})"
    return one_line(f"{text}.")


def brief_text(rows: list[Row], width: int | None) -> str:
    """Returns the answers, a short table for each dataset, and what the tables leave out."""
    width = width and min(width, TERMINAL_WIDTH)
    report = Report(rows)
    listed = [row for row in report.ranked_lines if has_figures(row)]
    blocks = _answers(report, width, with_findings=False)
    for same in grouped(listed, "dataset", "protocol"):
        table = _short_table(same[:MOST_LINES], report.compares_devices, width or TERMINAL_WIDTH)
        if len(same) > MOST_LINES:
            table = replace(
                table, title=f"{table.title}: the top {MOST_LINES} of {len(same):,} rows"
            )
        lines = [wrapped([table.title], width), table.as_text(width or TERMINAL_WIDTH)]
        blocks.append("\n".join([*lines, wrapped(table.notes, width)]).rstrip())
    blocks += [_titled(table, width or TERMINAL_WIDTH) for table in published_tables(report.lines)]
    blocks.append(_causes(report, width))
    notes = counted(len({note for row in rows for note in row_notes(row)}), "note")
    more = f"--details adds the other figures and {notes}. `study report -o FILE.html` plots them."
    return "\n\n".join(filter(None, [*blocks, wrapped([more], width)]))


def detailed_text(rows: list[Row], width: int | None) -> str:
    """Returns the whole answers, the main table with all its notes, and the summaries."""
    report = Report([row for section in grouped(rows, *_SECTION) for row in section])
    main = main_table(report)
    blocks = _answers(report, width, with_findings=True)
    blocks += [_fitted(main, width) if main.rows else "", wrapped(main.notes, width)]
    blocks.append(_causes(report, width))
    blocks += [_titled(table, width) for table in summary_tables(report)]
    return "\n\n".join(filter(None, blocks))


def _answers(report: Report, width: int | None, with_findings: bool) -> list[str]:
    blocks = []
    for answer in answers(report):
        details = _indented(answer.details(with_findings), width)
        blocks.append(f"{wrapped([answer.headline], width)}\n{details}".rstrip())
    return blocks


def _causes(report: Report, width: int | None) -> str:
    lines = causes.cause_lines(report.lines)
    return f"{causes.HEADING}\n{_indented(lines, width)}" if lines else ""


def _short_table(rows: list[Row], has_costs: bool, width: int) -> Table:
    """Takes as many of the optional columns as fit.

    A name that would take over a third of the width is folded, and costs no column.
    """
    shown, optional = _short_columns(rows, has_costs)
    folded = max(0, max(cell_len(_model_text(row)) for row in rows) - width // 3)
    while optional and _width(make_table("", shown, rows)) - folded > width:
        shown.remove(optional.pop())
    first = rows[0]
    sound = columns.sound_text(first["ranked_in"], scores_of(first))
    table = make_table(one_line(f"{columns.dataset_text(first)}, {sound}"), shown, rows)
    return replace(table, notes=list(_caveats(table)))


def _short_columns(rows: list[Row], has_costs: bool) -> tuple[list[Column], list[Column]]:
    """Returns the columns from left to right, and the optional ones with the most useful first."""
    first, task = rows[0], task_of(rows[0])
    metric, place = first["ranked_by"], first["ranked_in"]

    def score(key: str, where: str, title: str | None = None) -> Column:
        return figure(columns.dotted(where, key), title, key)

    model, remark = Column("model", _model_text), Column("", _remark)
    ranked, interval = score(metric, place), columns.ranking_interval(metric, place)
    beside = [score(key, place) for key in task.metrics(rows) if key != metric]
    titles = {other: other for other in places(first)} | {CLEAN: columns.place_text(CLEAN, first)}
    elsewhere = [score(metric, other, title) for other, title in titles.items() if other != place]
    if not has_costs:
        further = task.further_columns()
        shown = [model, ranked, interval, *beside, *elsewhere, *further, remark]
        return shown, [*beside, *elsewhere[:1], interval, *elsewhere[1:], *further]
    latency = columns.marked(columns.timed("latency_ms"))
    load = columns.timed("cpu_load")
    power = columns.ranged("power_mw", "power")
    memory = [figure("ram_bytes"), figure("flash_bytes")]
    scores = [ranked, interval, *beside, *elsewhere[:1]]
    shown = [model, columns.PLATFORM, *scores, latency, load, *memory, power, remark]
    return shown, [power, *beside, latency, *elsewhere[:1], *memory, interval, load]


def _model_text(row: Line) -> str:
    return f"{row['model']} {row['precision']}{columns.trained_on_test_sign(row)}"


def _remark(row: Line) -> str:
    if row["status"] != "ok":
        return "earlier run"
    if row["recommended"]:
        return "chosen"
    if row["budget_verdict"] != "within":
        return row["budget_verdict"]
    if scores_of(row).get("keeps_rate") is False:
        return "alarms"
    return "tied" if row["tied_with_top"] and is_entrant(row) else ""


def _caveats(table: Table) -> Iterator[str]:
    remarks = set(map(_remark, table.rows))
    meanings = {
        "tied": "not shown to differ from the top score",
        "over": "over the budget",
        "marginal": "may be over the budget",
        "unknown": "not known to be within the budget",
        "alarms": "too many false alarms",
        "earlier run": "it failed, and the figures are an earlier run's",
    }
    legend: list[str] = []
    words = [f"{word}: {meaning}." for word, meaning in meanings.items() if word in remarks]
    shown = {column.key for column in table.columns}
    if "latency_ms" in shown:
        legend += columns.source_notes(table.rows)
    if "power_mw" in shown:
        legend.append("Power is estimated.")
        if assumed := {row["platform"]: None for row in table.rows if row["power_assumed"]}:
            legend.append(f"No currents were found for {', '.join(assumed)}; they are assumed.")
    if any(row["may_know_test_clips"] for row in table.rows):
        legend.append(columns.TRAINED_ON_TEST_NOTE)
    if table.rows[0]["leaking"]:
        legend.append(LEAKING_NOTE)
    yield from filter(None, [" ".join(words), " ".join(legend)])


def _width(table: Table) -> int:
    return max(map(cell_len, table.as_text().splitlines()))


def _indented(paragraphs: Sequence[str], width: int | None) -> str:
    """Returns a list whose paragraphs hang, so that each one's first words stand out."""
    folded = (wrapped([paragraph], width and width - 4) for paragraph in paragraphs)
    return "\n".join("  " + text.replace("\n", "\n    ") for text in folded)


def _titled(table: Table, width: int | None) -> str:
    title = wrapped([f"{table.title}. {' '.join(table.notes)}"], width)
    return f"{title}\n{_fitted(table, width)}"


def _fitted(table: Table, width: int | None) -> str:
    if width is None or _width(table) <= width:
        return table.as_text()
    sections = grouped(table.rows, *_SECTION)
    return "\n".join(line for rows in sections for line in _narrow(table, rows, width))


def _narrow(table: Table, rows: Sequence[Line], width: int) -> Iterator[str]:
    """Yields one platform's rows under a heading, with their columns split over several tables."""
    shared = (f"{row['latency_source']}, {row['ram_kind']} RAM" for row in rows if row["ram_kind"])
    place = f"== {columns.dataset_text(rows[0])} on {rows[0]['platform']}"
    yield wrapped([one_line(": ".join([place, *dict.fromkeys(shared)]))], width)

    def remark(row: Line) -> str:
        texts = (column.text(row) for column in _REMARKS if column in table.columns)
        return " ".join(text for text in texts if text and text != "within")

    name = Column("model", lambda row: f"{row['model']} {row['precision']}")
    elsewhere = (*columns.IDENTITY, *_IN_HEADINGS, *_REMARKS)
    others = [column for column in table.columns if column not in elsewhere]
    waiting = list(make_table("", [*others, Column("", remark)], rows).columns)
    room = width - min(width // 3, max(cell_len(name.text(row)) for row in rows))
    while waiting:
        count = len(waiting)
        while count > 1 and not _fits(waiting[:count], waiting[count:], rows, room):
            count -= 1
        yield replace(table, columns=[name, *waiting[:count]], rows=rows).as_text(width) + "\n"
        del waiting[:count]


def _fits(taken: list[Column], left: list[Column], rows: Sequence[Line], room: int) -> bool:
    """Tells whether these columns fit, without parting a paper's figure from ours."""
    cells = ([column.title, *map(column.text, rows)] for column in taken)
    needed = sum(2 + max(map(cell_len, texts)) for texts in cells)
    return needed <= room and not (left and left[0].title.startswith(PUBLISHED))
