import csv
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from soundstudy.errors import InputError, StudyError, UnavailableError
from soundstudy.records.bundle import load_bundle
from soundstudy.results.tracking.runs import safe_key
from soundstudy.results.tracking.store import UNFINISHED, fetch_bundle
from soundstudy.results.tracking.tracker import Tracker
from tests.results.outcomes import HOSTILE, manifest, outcome, timing
from tests.results.tracked import NAME, client, lasting, read_rows, runs, track, tracker

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "no_plots")]

# Logs one row. It says when the row is half written, and then waits for a line.
WRITER = """
import sys, tempfile
from soundstudy.results.tracking.runs import RowLogger
from tests.results.outcomes import outcome
from tests.results.tracked import tracker

def pausing(self, files=RowLogger._result_files):
    print("half written", flush=True)
    sys.stdin.readline()
    return files(self)

RowLogger._result_files = pausing
with tempfile.TemporaryDirectory() as folder:
    print(tracker().log(outcome(folder))["run_id"])
"""


def start_writer(stdin=subprocess.PIPE):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", WRITER], env=environment, text=True, **pipes)


def run_ids(kind=None):
    return {run.info.run_id for run in runs(kind)}


def test_a_row_is_a_run_with_its_figures_settings_folds_and_files(tmp_path):
    (row,) = track([outcome(tmp_path, seeds=(0, 1))])
    (run,) = runs("row")
    assert (run.info.run_id, run.info.run_name) == (row["run_id"], "small int8 on laptop (city)")
    assert run.data.metrics == {key: row[key] for key in run.data.metrics}
    assert {"accuracy", "latency_ms", "ram_bytes", "within_budget"} < run.data.metrics.keys()
    assert (run.data.params["platform"], run.data.params["model.training.epochs"]) == (
        "laptop",
        "2",
    )
    assert run.data.tags["version.numpy"] == row["versions"]["numpy"]
    assert run.inputs.dataset_inputs[0].dataset.name == "city"
    assert [fold.data.tags["mlflow.parentRunId"] for fold in runs("fold")] == [row["run_id"]] * 4
    curve = client().get_metric_history(runs("training")[0].info.run_id, "loss")
    assert [(point.step, point.value) for point in curve] == [(1, 0.9), (2, 0.5)]
    saved = Path(client().download_artifacts(row["run_id"], "predictions.csv", str(tmp_path)))
    lines = list(csv.DictReader(saved.read_text().splitlines()))
    right = [line["label"] == line["answer"] for line in lines]
    assert (len(right), sum(right) / len(right)) == (240, pytest.approx(row["accuracy"]))


def test_constants_are_parameters_and_not_metrics(tmp_path):
    chip = timing(source="emulated", metrics={"chip_clock_hz": 8e7, "model_cycles": 160_000})
    paper = {"paper": "A paper", "figures": {"accuracy": 0.5}}
    track([outcome(tmp_path, street=1, timing=chip, published=[paper])])
    (run,) = runs("row")
    constants = {"budget_cpu_load", "chip_clock_hz", "published_accuracy", "clips", "street.clips"}
    constants |= {"fold_count", "seed_count", "hop_ms", "window_ms", "majority_baseline"}
    assert constants <= run.data.params.keys() - run.data.metrics.keys()
    assert (run.data.params["clips"], run.data.metrics["model_cycles"]) == ("120", 160_000)
    assert not {"fold", "seed", "clips"} & runs("fold")[0].data.metrics.keys()


def test_a_run_lasts_as_long_as_its_training_and_keeps_its_place_in_the_order(tmp_path):
    quick, slow = outcome(tmp_path), lasting(outcome(tmp_path, "slow"), 662)
    opened = tracker()
    rows = [opened.log(quick), opened.log(slow)]
    assert [row["run_id"] for row in read_rows(NAME)] == [row["run_id"] for row in rows]
    for kind, expected in (("training", {1.5, 662}), ("fold", {1.5, 662}), ("row", {3, 1324})):
        assert {(run.info.end_time - run.info.start_time) / 1000 for run in runs(kind)} == expected


def test_platforms_share_their_trainings_and_models(tmp_path):
    first, second = track([outcome(tmp_path, platform=name) for name in ("laptop", "chip")])
    assert first["model_uri"] == second["model_uri"]
    assert len(runs("training")) == len(list(Path("mlflow").rglob("model.tflite"))) == 2


def test_a_rerun_adds_nothing_and_computes_no_row(tmp_path, monkeypatch):
    outcomes = [outcome(tmp_path), outcome(tmp_path, "bad", status="failed", reason="NaN loss.")]
    rows, before = track(outcomes), run_ids()
    monkeypatch.delattr("soundstudy.results.tracking.tracker.make_row")
    assert track(outcomes) == rows == read_rows(NAME)
    assert run_ids() == before
    assert {run.info.status for run in runs("row")} == {"FINISHED", "FAILED"}


def test_only_a_row_that_ran_gets_mlflows_green_tick(tmp_path):
    statuses = ("ok", "unsupported", "unavailable")
    track([outcome(tmp_path, status, status=status) for status in statuses])
    finished = [run for run in runs("row") if run.info.status == "FINISHED"]
    assert [(run.data.params["model"], run.data.tags["recommended"]) for run in finished] == [
        ("ok", "true")
    ]


def test_a_changed_row_supersedes_and_can_come_back(tmp_path):
    def latest():
        return {run.info.run_name: run.data.tags["latest"] for run in runs("row")}

    old, new = outcome(tmp_path), outcome(tmp_path, skill=2)
    old_rows, new_rows = track([old]), track([new])
    assert read_rows(NAME) == new_rows != old_rows
    name = "small int8 on laptop (city)"
    assert latest() == {name: "true", f"superseded: {name}": "false"}
    before = run_ids()
    assert track([old]) == old_rows == read_rows(NAME)
    assert client().get_run(old_rows[0]["run_id"]).info.run_name == name
    assert run_ids() == before


def test_a_device_that_is_off_shows_no_figures_but_says_that_they_are_kept(tmp_path):
    on = outcome(tmp_path, platform="pi")
    off = [outcome(tmp_path, platform=name, status="unavailable") for name in ("pi", "other")]
    measured = track([on])
    pi, other = track(off)
    assert (pi["accuracy"], other["notes"]) == (None, [])
    assert f"{measured[0]['run_id']}, gave {measured[0]['accuracy']:.1%} accuracy" in pi["notes"][0]
    assert read_rows(NAME) == [pi, other]
    assert track([on]) == measured


def test_a_stopped_study_reports_its_finished_rows_and_says_so(tmp_path):
    tracker().log(outcome(tmp_path))
    (row,) = read_rows(NAME)
    assert UNFINISHED in row["notes"]


def test_a_deleted_row_leaves_the_report_until_the_study_is_run_again(tmp_path):
    outcomes = [outcome(tmp_path, "good", skill=3), outcome(tmp_path, "poor", skill=0.5)]
    good, poor = track(outcomes)
    client().delete_run(good["run_id"])
    assert [(row["model"], row["best"]) for row in read_rows(NAME)] == [("poor", True)]
    again = track(outcomes)
    assert (again[0]["run_id"] != good["run_id"], again[1]) == (True, poor)
    client().delete_run(runs("report")[0].info.run_id)
    assert read_rows(NAME) == again[::-1]  # without the report, in the order they were logged


def test_a_deleted_experiment_stays_deleted_and_the_study_starts_a_new_one(tmp_path):
    (old,) = track([outcome(tmp_path)])
    deleted_id = client().get_experiment_by_name(NAME).experiment_id
    client().delete_experiment(deleted_id)
    with pytest.raises(InputError, match="was deleted"):
        read_rows(NAME)
    (new,) = track([outcome(tmp_path)])
    assert read_rows(NAME) == [new] != [old]
    assert client().get_experiment(deleted_id).lifecycle_stage == "deleted"


@pytest.mark.parametrize("lose", ["the model", "the artifacts"])
def test_what_was_lost_is_logged_again(tmp_path, lose):
    result = outcome(tmp_path)
    (row,) = track([result])
    if lose == "the model":
        client().delete_logged_model(row["model_uri"].removeprefix("models:/"))
    else:
        shutil.rmtree("mlflow/artifacts")
    with pytest.raises(StudyError, match="study run"):
        fetch_bundle(row["run_id"])
    (row,) = track([result])
    assert (
        fetch_bundle(row["run_id"])[0].digest == load_bundle(result.folds[0].bundle_folder).digest
    )


def test_a_moved_folder_keeps_its_rows_and_models(workspace, tmp_path):
    rows = track([outcome(tmp_path)])
    moved = tmp_path / "moved to é 50% #1"
    shutil.copytree(workspace, moved)
    os.chdir(moved)
    shutil.rmtree(workspace)
    assert fetch_bundle(rows[0]["run_id"])[0].model == "small"
    assert read_rows(NAME) == rows
    assert track([outcome(tmp_path), outcome(tmp_path, "new", skill=0.1)])[0] == rows[0]
    assert not workspace.exists()


def test_the_model_is_the_final_one_or_says_its_fold(tmp_path):
    result = outcome(tmp_path)
    final_folder = outcome(tmp_path, "final").folds[0].bundle_folder
    plain, final, absent = track(
        [
            result,
            replace(result, key="final", bundle_folder=final_folder, trained_for="all folds"),
            outcome(tmp_path, status="unsupported", reason="Too large."),
        ]
    )
    assert fetch_bundle(plain["run_id"])[1] == "the model of fold 1, seed 0"
    bundle, which, _ = fetch_bundle(final["run_id"])
    assert (bundle.model, which) == ("final", "the final model, trained on all folds")
    second_fold = next(run for run in runs("fold") if run.data.params["fold"] == "2")
    bundle, *_ = fetch_bundle(second_fold.info.run_id)
    assert bundle.digest == load_bundle(result.folds[1].bundle_folder).digest
    with pytest.raises(InputError, match="unsupported: Too large"):
        fetch_bundle(absent["run_id"])
    for unknown in ("0" * 32, "no ' such"):
        with pytest.raises(InputError, match="has no run"):
            fetch_bundle(unknown)


def test_any_name_survives_the_store(tmp_path):
    name = "".join(HOSTILE)[:200]
    data = manifest(HOSTILE, sources=4, name=name)
    settings = {"dataset": {"classes": dict.fromkeys((*HOSTILE, "../a", "a?", "a!"), "x" * 9000)}}
    rows = track([outcome(tmp_path, name, platform=name, data=data, settings=settings)], name)
    assert read_rows(name) == rows
    assert fetch_bundle(rows[0]["run_id"])[0].class_names == HOSTILE
    assert len({safe_key(key) for key in ("a?", "a!", "a_")}) == 3


def test_a_path_that_is_not_utf_8_does_not_stop_the_logging(tmp_path):
    path = "caf\udce9/a.wav"
    settings = {"dataset": {"path": path}}
    failed = outcome(tmp_path, status="failed", reason=f"{path}: is missing.", settings=settings)
    opened = Tracker(NAME, settings, Path("study.yaml"))
    rows = opened.conclude([opened.log(failed)])
    assert read_rows(NAME) == rows
    assert runs("row")[0].data.params["dataset.path"] == r"caf\udce9/a.wav"


def test_a_newer_format_is_refused_with_the_way_out(tmp_path):
    track([outcome(tmp_path)])
    assert {run.data.tags["soundstudy.format_version"] for run in runs()} == {"1"}
    client().set_tag(runs("report")[0].info.run_id, "soundstudy.format_version", "2")
    with pytest.raises(InputError, match="Upgrade soundstudy"):
        read_rows(NAME)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_the_commit_of_the_studys_repository_is_recorded(tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.check_call([*git, "init", "-q"])
    subprocess.check_call([*git, "commit", "-q", "--allow-empty", "-m", "start"])
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    (row,) = track([outcome(tmp_path)])
    assert row["git_commit"] == runs("row")[0].data.tags["mlflow.source.git.commit"] == commit


def test_after_a_kill_the_next_run_leaves_nothing_running_or_doubled(tmp_path):
    with start_writer() as writer:
        assert writer.stdout.readline() == "half written\n"
        writer.kill()
    (stuck,) = runs("row")
    assert stuck.info.status == "RUNNING"
    experiment_id = stuck.info.experiment_id
    alive = [
        client().create_run(experiment_id, tags=tags).info.run_id
        for tags in ({}, {"soundstudy.lock": "another machine's"})
    ]
    long_training = {
        "soundstudy.lock": "another's",
        "soundstudy.opened_ms": int(1000 * time.time()),
    }
    alive.append(client().create_run(experiment_id, 1, long_training).info.run_id)
    long_dead = {"tags": {"soundstudy.lock": "another machine's"}, "start_time": 1}
    client().create_run(experiment_id, **long_dead)
    track([outcome(tmp_path)])
    running = [run.info.run_id for run in runs(deleted_too=True) if run.info.status == "RUNNING"]
    assert sorted(running) == sorted(alive)
    assert [len(runs(kind)) for kind in ("row", "fold", "training")] == [1, 2, 2]


def test_two_runs_of_one_study_make_one_new_store_and_one_row_in_silence(workspace):
    shutil.rmtree("mlflow")
    writers = [start_writer(subprocess.DEVNULL) for _ in range(2)]
    (first, first_errors), (second, second_errors) = (writer.communicate() for writer in writers)
    assert (first_errors, second_errors) == ("", "")
    assert {first.split()[-1], second.split()[-1]} == run_ids("row")
    assert len(runs("row")) == 1
    assert [path.name for path in workspace.iterdir()] == ["mlflow"]


def test_a_damaged_store_is_named_and_left_alone():
    Path("mlflow/mlflow.db").write_text("not a database" * 100)
    with pytest.raises(
        UnavailableError, match=r"mlflow\.db cannot be used: file is not a database"
    ):
        track([])
    assert Path("mlflow/mlflow.db").read_text().startswith("not a database")


def test_reading_creates_no_store(workspace):
    shutil.rmtree("mlflow")
    for read in (read_rows, fetch_bundle):
        with pytest.raises(InputError, match="No results here"):
            read("0" * 32)
    assert not list(workspace.iterdir())
