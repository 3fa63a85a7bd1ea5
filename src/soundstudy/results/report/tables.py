"""The tables of a report, as text that each format only has to escape and lay out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from soundstudy.records.outcome import CLEAN
from soundstudy.results.ranking import scores_of
from soundstudy.results.report import columns
from soundstudy.results.report.columns import (
    IDENTITY,
    Column,
    Line,
    Table,
    figure,
    figures,
    label,
    make_table,
)
from soundstudy.results.report.devices import chief_scores, device_tables
from soundstudy.results.report.notes import footnotes, has_figures, place_notes
from soundstudy.results.report.pivot import pivoted_table
from soundstudy.results.report.selection import Report
from soundstudy.results.report.tasks import by_task
from soundstudy.results.rows import (
    Row,
    ScoredRow,
    changed,
    grouped,
    places,
    scored,
)

PUBLISHED = "published"
_LATENCY_LEGEND = "Latency is per window, from PCM to scores."
_RANK_LEGEND = {
    "recommended": "recommended: the answer.",
    "best": "best: the best within budget on its platform.",
    "tied": "tied: cannot be told apart from its platform's pick.",
}
_NAMED_COLUMNS = {
    "study": label("study", names_line=True),
    **{column.title: column for column in IDENTITY[1:]},
    "latency_source": columns.SOURCE,
    "ram_kind": columns.RAM_KIND,
    "budget_verdict": columns.BUDGET,
    "best": columns.RANK,
    "latency_ms": columns.timed("latency_ms"),
    "cpu_load": columns.timed("cpu_load"),
}
_SWEEP_NOTE = (
    "A sweep's winner is the procedure in which each fold picks the candidate within budget that "
    "does best on its own validation clips."
)
_DIFFERENCE_NOTE = (
    "In percentage points, with 95% intervals that are paired recording by recording. Two rows "
    "whose interval holds zero cannot be told apart."
)
_LATENCY_RANGE = columns.ranged("latency_ms")


def report_tables(report: Report) -> list[Table]:
    """Returns the main table, and then every other that has lines."""
    return [main_table(report), *summary_tables(report), *detail_tables(report)]


def detail_tables(report: Report) -> list[Table]:
    tables = _details(scored(report.lines), report.compares_devices)
    return [table for table in tables if table.rows]


def main_table(report: Report, with_empty_rows: bool = False) -> Table:
    """Returns a line for each row that has figures, or for every row, and the notes on all."""
    rows, has_costs = report.ranked_lines, report.compares_devices
    notes, references = footnotes(rows, has_costs or bool(report.keys))
    pairs = zip(rows, references, strict=True)
    noted = [changed(row, references=text) for row, text in pairs]
    lines = list(filter(has_figures, noted))
    if lines:
        notes = [_legend(lines, has_costs), *place_notes(rows), *notes]
    wanted = [] if report.keys else _usual_columns(lines, has_costs, report.pivot)
    table = make_table(
        "Results", [*wanted, columns.NOTES], noted if with_empty_rows else lines, notes
    )
    # A chosen column stays even if it is empty.
    chosen = (chosen_column(key, rows) for key in report.keys if lines)
    table = replace(table, columns=[*chosen, *table.columns])
    return pivoted_table(table) if report.pivot else table


def _legend(lines: Sequence[Line], has_costs: bool) -> str:
    legend = [task.LEGEND for task, _ in by_task(lines)]
    for first, *_ in grouped((row for row in lines if not row["leaking"]), "dataset"):
        if first["ranked_in"] != CLEAN:
            sound = columns.sound_text(first["ranked_in"], scores_of(first))
            legend.append(f"The scores {sound} rank the rows.")
    if has_costs:
        legend.append(_LATENCY_LEGEND)
    ranks = " ".join(map(columns.RANK.text, lines))
    legend += [text for word, text in _RANK_LEGEND.items() if word in ranks]
    return " ".join(dict.fromkeys(legend))


def _usual_columns(lines: Sequence[Line], has_costs: bool, pivot: bool) -> list[Column]:
    if pivot:
        costs = [columns.timed("latency_ms"), figure("head_ms"), columns.SOURCE]
        return [*_scores(lines), *costs, columns.RANK]
    if has_costs:
        costs = list(columns.COSTS)
    else:
        costs = [] if all(row["within_budget"] for row in lines) else [columns.BUDGET]
    return [*IDENTITY, *_scores(lines), *costs, columns.RANK]


def _scores(lines: Sequence[Line]) -> list[Column]:
    wanted = []
    for task, own in by_task(lines):
        wanted += [*task.score_columns(own), *columns.place_columns(own, task.metrics(own))]
        wanted += task.further_columns()
    return list({column.key or column.title: column for column in wanted}.values())


def chosen_column(key: str, rows: Sequence[Line]) -> Column:
    """Returns the column of any key that `--columns` takes."""
    if key in _NAMED_COLUMNS:
        return _NAMED_COLUMNS[key]
    usual = {column.key: column for column in (*_scores(rows), *chief_scores(rows))}
    if key in usual and not key.endswith("_ci_low"):
        return usual[key]
    if any(isinstance(row.get(key), bool) for row in rows):
        return Column(key, lambda row: {True: "yes", False: "no", None: ""}[row.get(key)])
    if any(isinstance(row.get(key), str) for row in rows):
        return label(key)
    place, _, own = key.rpartition(".")
    kind, _, end = own.partition("_ci_")
    kind = kind.removeprefix("published_")
    published = PUBLISHED if own.startswith("published_") else ""
    return figure(key, f"{published} {place} {columns.title_of(kind)} {end}".strip(), kind)


def summary_tables(report: Report) -> list[Table]:
    """Returns the tables that follow the main one everywhere: of devices, power and papers."""
    return [*device_tables(report.lines), *published_tables(report.lines)]


def published_tables(rows: list[Row]) -> list[Table]:
    """Returns a table for each paper, with each of its figures beside ours of the same key."""
    lines = []
    for row in rows:
        for entry in row["published"] or ():
            theirs = {f"paper_{key}": value for key, value in entry["figures"].items()}
            lines.append({**row, "paper": entry["paper"], **theirs})
    return [_published_table(of_paper) for of_paper in grouped(lines, "paper")]


def _published_table(lines: Sequence[Line]) -> Table:
    keys = dict.fromkeys(key for line in lines for key in line if key.startswith("paper_"))
    wanted = [*IDENTITY, Column("status", lambda row: row["status"].removeprefix("ok"))]
    for key in keys:
        ours = columns.figure(key.removeprefix("paper_"))
        wanted += [ours, _from_paper(ours, key)]
    if any(key.endswith(("_ms", "_cycles")) for key in keys):
        wanted.append(columns.SOURCE)
    note = "Our scores are per clip, or per window in a leaking row. A paper's protocol may differ."
    return make_table(f"Beside the figures published by {lines[0]['paper']}", wanted, lines, [note])


def _from_paper(ours: Column, key: str) -> Column:
    def text(line: Line) -> str:
        return ours.text({key.removeprefix("paper_"): line.get(key)})

    return Column(f"{PUBLISHED} {ours.title}", text, key)


def _details(rows: list[ScoredRow], has_costs: bool) -> Iterator[Table]:
    """Yields each table after the main one and the summaries, even if it has no lines."""

    def table(title: str, wanted: list[Column], lines: Sequence[Line], *notes: str) -> Table:
        return make_table(title, [*IDENTITY, *wanted], lines, notes)

    swept = [row for row in rows if row["sweep"]]
    wanted = [figure("validation_accuracy"), *chief_scores(swept), columns.BUDGET, columns.RANK]
    yield table("Sweeps", wanted, swept, _SWEEP_NOTE)

    for task, own in by_task(rows):
        wanted = [columns.SOUND, *task.score_columns(own), columns.RANK]
        note = "The same trained models on other sound. Each kind has a ranking of its own."
        yield table("Environments", wanted, _lines_by_place(own), note)
        yield from task.details(own)

    wanted = [columns.change("difference"), columns.change("quantisation_change")]
    compared = [row for row in rows if any(column.text(row) for column in wanted)]
    yield table("Differences", [*wanted, columns.RANK], compared, _DIFFERENCE_NOTE)

    wanted = figures("frontend_ms backbone_ms head_ms model_ms latency_ms latency_p95_ms")
    wanted += [Column("range", _latency_range), columns.SOURCE]
    wanted += figures("estimated_ms estimate_error hop_ms params macs")
    if not has_costs:
        wanted += figures("cpu_load ram_bytes flash_bytes")
    note = "Medians per window. Model only is the backbone and the head together."
    yield table("Time in detail", wanted, rows, note)

    wanted = [label("run_id", "run"), label("model_trained_for", "model of")]
    note = "The commands study export and study classify take a run, and use that model."
    yield table("Runs", wanted, [row for row in rows if row["run_id"]], note)


def _latency_range(row: Line) -> str:
    return "" if row["latency_low_ms"] == row["latency_high_ms"] else _LATENCY_RANGE.text(row)


def _lines_by_place(rows: list[ScoredRow]) -> list[Line]:
    """Returns a line for each row and kind of sound, with its rank on that sound."""
    return [
        {
            **row,
            **scores,
            "place": columns.place_text(place, scores),
            "ranked_in": CLEAN,  # the scores now stand where the clean ones did
            "best": place in (row["best_in"] or ()),
            "tied_with_best": place in (row["tied_in"] or ()),
            "sweep_winner": None,
            "recommended": False,
        }
        for row in rows
        if len(places(row)) > 1
        for place, scores in places(row).items()
    ]
