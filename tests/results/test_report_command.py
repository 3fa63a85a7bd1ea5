"""`study report`."""

import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from soundstudy.cli.reports import report
from soundstudy.errors import InputError
from tests.results.outcomes import outcome
from tests.results.tracked import NAME, client, runs, track

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace")]


def run(*arguments):
    app = typer.Typer()
    app.command()(report)
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_a_report_goes_to_stdout_or_to_files_named_by_format(tmp_path, no_plots):
    rows = track([outcome(tmp_path, "größe"), outcome(tmp_path, "large", skill=3)])
    Path("mine.yaml").write_text(json.dumps({"name": NAME}))
    assert json.loads(run("mine.yaml", "--format", "json")) == rows
    assert rows[0]["run_id"] in run(NAME)
    assert json.loads(run(NAME, "--format", "json", "-o", "-")) == rows
    assert run(NAME, "-o", "out/a.CSV", "--sort", "-accuracy") == ""
    lines = Path("out/a.CSV").read_text("utf-8").splitlines()
    assert [line.split(",")[:2] for line in lines] == [
        ["\ufeffdataset", "model"],
        ["city", "large"],
        ["city", "größe"],
    ]
    run(NAME, "--format", "latex,xlsx", "-o", "out")
    run(NAME, "--format", "md,json", "-o", "out/b.md", "--filter", "best=true", "--pivot")
    written = {path.name for path in Path("out").iterdir()}
    assert written == {"a.CSV", "report.tex", "report.xlsx", "b.md", "b.json"}
    assert run(NAME, "--bare", "--columns", "model").splitlines()[2:] == ["| größe |", "| large |"]
    with pytest.raises(InputError, match="Did you mean"):
        run(NAME[1:])
    with pytest.raises(InputError, match=r"a\.md cannot be written"):
        run(NAME, "-o", "mine.yaml/a.md")


def test_plots_are_artifacts_and_files_of_three_types(tmp_path):
    track([outcome(tmp_path)])
    run(NAME, "--plots", "plots", "--plot-size", "89x76.2mm", "--no-plot-titles")
    assert b'height="216pt"' in Path("plots/city-accuracy-by-fold.svg").read_bytes()
    logged = client().list_artifacts(runs("report")[0].info.run_id, "plots")
    assert {Path(file.path) for file in logged} == set(Path("plots").glob("*.png"))
    for suffix, start in (("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")):
        assert Path(f"plots/city-accuracy-against-latency.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--format", "jsno"], "Did you mean 'json'"),
        (["--format", "md,csv"], "Add -o"),
        (["-o", "a.pdf"], "names no format"),
        (["-o", "a.csv", "--format", "html"], "names a csv file"),
        (["-o", "study.yaml", "--format", "md"], "must not replace"),
        (["--bare", "--format", "csv"], "Add --format latex"),
        (["--plot-size", "3.5"], "shape the files of --plots"),
        (["--plots", "plots", "--plot-size", "800x600"], "no width of 2.5 to 20 inches"),
        (["--plots", "plots", "--plot-size", "3,5"], "Write it as 3.5"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        run(NAME, *arguments)
