import csv
import io
import json
import shutil
import subprocess
from html import unescape

import openpyxl
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from soundstudy.records.measurement import Device
from soundstudy.results.report.documents import page
from soundstudy.results.report.formats import WRITERS
from soundstudy.results.report.method import method
from soundstudy.results.report.selection import Report
from soundstudy.results.report.tables import published_tables
from soundstudy.results.report.terminal import brief_text, detailed_text, finished_line
from soundstudy.text import one_line
from tests.results.outcomes import HOSTILE, manifest, outcome, study, supply, timing
from tests.results.report.reports import rows_of

LAMRINI = {"paper": "Lamrini 2023", "figures": {"f1_micro": 0.9625, "head_ms": 0.77}}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    data = manifest(synthetic=True, partial=True, skipped=("a", "b"), notes=("Same audio twice.",))
    two_stages = timing(samples_ms={"frontend": [1], "backbone": [7], "head": [0.25]})
    facts = {"notes": ("Epochs overridden.",), "published": [LAMRINI], "timing": two_stages}
    leaking = outcome(folder, data=data, protocol="random-windows", **facts)
    return rows_of([*study(folder, data=data), leaking])


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    data = manifest(HOSTILE, sources=4, name="(a) [b]")
    return rows_of(
        outcome(folder, name, platform=name, data=data, device=Device(name, {}), notes=(name,))
        for name in HOSTILE
    )


def sheet_lines(content, title="results"):
    return list(openpyxl.load_workbook(io.BytesIO(content))[title].iter_rows())


def report_text(rows, kind, pivot):
    if kind == "terminal":
        return " ".join(detailed_text(rows, 80 if pivot else None).split())
    if kind == "html":
        return page(Report(rows, pivot=pivot), []).decode()
    content = WRITERS[kind](Report(rows, pivot=pivot))
    if kind == "xlsx":
        return " ".join(str(cell.value) for line in sheet_lines(content) for cell in line)
    return content.decode()


@pytest.mark.parametrize("pivot", [False, True])
@pytest.mark.parametrize("kind", [*WRITERS, "terminal"])
def test_every_format_carries_every_mark(marked, kind, pivot):
    text = report_text(marked, kind, pivot)
    marks = [
        *("synthetic", "partial", "2 skipped", "leaking", "measured", "emulated", "published"),
        *("process", "firmware", "2 threads" if kind != "json" else "threads", "2026-03-04"),
        *("street", "simulated", "a simulated room"),
        *("unchecked for int8", "Same audio twice", "Epochs overridden"),
        *("unsupported", "Needs 3,000,000 bytes", "unavailable", "No host is named"),
        *("estimated", "10.5 mA at 3 V"),
    ]
    assert [mark for mark in marks if mark not in text] == []


def test_a_published_head_time_stands_beside_our_head_time_and_no_total(marked):
    (table,) = published_tables(marked)
    shown = dict(zip((column.title for column in table.columns), *table.lines(), strict=True))
    assert list(shown.items())[-3:] == [
        ("head only", "0.250 ms"),
        ("published head only", "0.770 ms"),
        ("source", "measured"),
    ]
    assert "8.25 ms" not in shown.values()


@pytest.mark.parametrize("width", [60, 80, 100, 120])
@pytest.mark.parametrize("name", ["stride-ds-24", "stride-btln-ds[filters=24,dropout=0.5]" * 3])
def test_the_table_fits_a_terminal_and_cuts_no_figure(tmp_path, name, width):
    rows = rows_of(study(tmp_path, (name, "犬の声")))
    text = detailed_text(rows, width)
    assert max(map(cell_len, text.splitlines())) <= width
    for figure in (f"{rows[0]['accuracy']:.1%}", "0.733 ms", "50.0 MiB", "100 KiB", "best"):
        assert figure in text


@pytest.mark.parametrize("width", [None, 60, 80, 200])
@pytest.mark.parametrize("name", ["stride-ds-24", "stride-btln-ds[filters=24,dropout=0.5]" * 3])
def test_the_terminal_opens_with_the_answer_and_keeps_to_100_columns(tmp_path, name, width):
    rows = rows_of(study(tmp_path, (name, "犬の声")))
    answer, table, *_ = brief_text(rows, width).split("\n\n")
    assert answer.startswith("city: choose")
    lines = brief_text(rows, width).splitlines() if width else table.splitlines()[:-2]
    assert max(map(cell_len, lines)) <= min(width or 100, 100)
    assert all(f"{row['accuracy']:.1%}" in table for row in rows if row["status"] == "ok")
    assert "chosen" in table.splitlines()[3]
    assert "9.00–11.0 mW" in table or width == 60


def test_what_does_not_apply_is_left_out(tmp_path):
    own = {"dataset": {"description": "Your own recordings; give `path`", "citation": "unknown"}}
    rows = rows_of([outcome(tmp_path, data=manifest(partial=True), settings=own)])
    assert not any(word in brief_text(rows, None) for word in ("latency", "RAM", "power"))
    text = WRITERS["md"](Report(rows)).decode()
    assert not any(words in text for words in ("published", "overnor", "Your own"))
    published = rows_of([outcome(tmp_path, data=manifest(partial=True))])
    assert b"not comparable with published figures" in WRITERS["md"](Report(published))


def test_the_method_is_one_paragraph_that_says_what_was_not_measured(tmp_path):
    monitoring = {"confidence": 0.7, "level_dbfs": -60.0, "wake_db": 6.0}
    settings = {"method": "was taught by YAMNet", "monitoring": monitoring}
    facts = {"street": 1, "settings": settings, "supply": supply(10)}
    times = {"chip": timing(2, "emulated"), "pi": timing(2, "estimated")}
    rows = rows_of(outcome(tmp_path, platform=p, timing=t, **facts) for p, t in times.items())
    (paragraph,) = method(rows)["Method"]
    for words in (
        "120 test clips of 3 classes from 60 recordings, in 2 given folds",
        "The model small was taught by YAMNet. It heard windows of 64.0 ms at 8 kHz, every 32.0 ms",
        "was set to 0.7",
        "quiet if it was below -60 dBFS, or less than 6 dB above the background",
        "In street (simulated), the test sound was heard with a simulated room",
        "emulated for chip, with no board; estimated for pi",
        "but for those of pi, which came from the host computer",
    ):
        assert words in paragraph


def test_a_narrow_terminal_keeps_each_published_figure_beside_ours(marked):
    figures = {"head_ms": 0.77, "accuracy": 0.5, "f1_micro": 0.5, "f1_weighted": 0.5}
    rows = [marked[-1] | {"published": [{"paper": "A paper", "figures": figures}]}]
    headers = [line for line in detailed_text(rows, 70).splitlines() if line.startswith("model ")]
    assert len(headers) > 2
    for ours in ("head only", "accuracy", "micro F1", "weighted F1"):
        assert any(f"{ours}  published" in header for header in headers)


def test_piped_each_row_that_ran_is_one_whole_line(marked):
    lines = detailed_text(marked, None).split("\n\n")[1].splitlines()[2:]
    assert len(lines) == sum(row["status"] == "ok" for row in marked) == 7
    assert all("synthetic" in line for line in lines)
    assert sum("chip" in line and "emulated" in line for line in lines) == 2


def test_a_note_on_some_rows_is_numbered_on_just_those(tmp_path):
    cells = [(model, platform) for model in "ab" for platform in "xy"]
    hot = {("a", "x"), ("b", "y")}
    rows = rows_of(
        outcome(tmp_path, model, platform=platform, notes=("Hot.",) * ((model, platform) in hot))
        for model, platform in cells
    )
    lines = detailed_text(rows, None).splitlines()
    assert {tuple(line.split()[1:4:2]) for line in lines if line.endswith("[1]")} == hot
    assert "[1] Hot." in lines


def test_names_cannot_drive_a_terminal(hostile):
    assert "\x1b" not in detailed_text(hostile, None) + brief_text(hostile, 80)
    assert "\x1b" not in finished_line(hostile[-1])


def test_names_stay_text_in_json_and_csv(hostile):
    assert [row["model"] for row in json.loads(WRITERS["json"](Report(hostile)))] == [*HOSTILE]
    lines = list(csv.DictReader(io.StringIO(WRITERS["csv"](Report(hostile)).decode())))
    assert [line["model"].removeprefix("'") for line in lines] == [*HOSTILE]
    assert not any(cell.startswith("=") for line in lines for cell in line.values())
    assert float(lines[0]["accuracy"]) == hostile[0]["accuracy"]


def test_names_stay_text_in_markdown(hostile):
    markdown = MarkdownIt().enable(["table", "strikethrough"])
    rendered = markdown.render(WRITERS["md"](Report(hostile)).decode())
    assert not any(tag in rendered for tag in ("<script", "<a ", "<em>", "<code>"))
    assert all(f"<td>{one_line(name)}</td>" in unescape(rendered) for name in HOSTILE)


def test_xlsx_holds_real_numbers_and_no_formula(hostile):
    content = WRITERS["xlsx"](Report(hostile))
    header, *lines = sheet_lines(content)
    cells = {title.value: cell for title, cell in zip(header, lines[1], strict=True)}
    assert (cells["model"].value, cells["model"].data_type) == (HOSTILE[1], "s")
    assert cells["accuracy"].value == pytest.approx(hostile[1]["accuracy"])
    assert cells["ram_bytes"].value == 50 * 2**20
    for title in ("results", "folds", "classes", "method"):
        assert not any(
            cell.data_type == "f" for line in sheet_lines(content, title) for cell in line
        )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_as_it_is(hostile, marked, tmp_path):
    characters = " ".join(map(chr, [*range(0x400), *range(0x2010, 0x2030)]))
    rows = [*hostile, *marked * 4, marked[0] | {"notes": [characters]}]
    (tmp_path / "report.tex").write_bytes(WRITERS["latex"](Report(rows)))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Overfull" not in done.stdout


def test_a_pivot_puts_platforms_side_by_side(marked):
    first, *others = json.loads(WRITERS["json"](Report(marked, pivot=True)))
    assert len(others) == 4
    assert first["laptop latency_ms"] == marked[0]["latency_ms"]
    assert first["chip latency_ms"] == marked[1]["latency_ms"]
    assert (first["pi status"], "pi latency_ms" in first) == ("unavailable", False)


@pytest.mark.parametrize("kind", [*WRITERS, "terminal"])
def test_a_study_in_which_nothing_ran_still_has_a_report(tmp_path, kind):
    rows = rows_of([outcome(tmp_path, status="failed", reason="NaN loss.")])
    assert "NaN loss." in report_text(rows, kind, False)
