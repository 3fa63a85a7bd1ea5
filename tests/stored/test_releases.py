"""What an earlier release stored opens whole.

Each archive was written by that release's code. From 0.4.0 on, it is without its plots and pages,
and also holds a detector, and each shipped study as that release logged it.
"""

import tarfile
from pathlib import Path

import pytest

import soundstudy
from soundstudy.results.tracking.connection import Connection, store_address
from soundstudy.spec.study import load_study

pytestmark = pytest.mark.slow


@pytest.fixture(params=["0.2.0", "0.4.0", "0.5.0"])
def stored(request, project, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"release-{request.param}.tar.xz")) as archive:
        archive.extractall(project.folder, filter="data")
    monkeypatch.chdir(project.folder)
    return project


def test_its_rows_and_models_open(stored):
    import mlflow.pyfunc

    rows = soundstudy.load_rows("mine")
    assert (rows.model.tolist(), rows.accuracy[0], rows.best.sum()) == (["a", "b"], 1, 1)
    for source in ("bundle", rows.run_id[0]):
        assert soundstudy.load_model(source).classify("sounds/3-mid-0.wav").label == "mid"
    client = Connection(store_address(), create=False).client
    location = client.get_logged_model(rows.model_uri[0].removeprefix("models:/")).artifact_location
    assert mlflow.pyfunc.load_model(location).predict("sounds/3-low-0.wav").label[0] == "low"
    stored.study("report", "mine", "--format", "md,csv,latex,xlsx,html", "-o", "out/")
    assert "100.0%" in (stored.folder / "out/report.md").read_text()


@pytest.mark.parametrize("stored", ["0.2.0"], indirect=True)
def test_its_rows_are_compared_again_when_their_report_is_deleted(stored):
    before = soundstudy.load_rows("mine")
    connection = Connection(store_address(), create=False)
    experiment_id = connection.client.get_experiment_by_name("mine").experiment_id
    (report,) = connection.complete_runs(experiment_id, "report")
    connection.client.delete_run(report.info.run_id)
    after = soundstudy.load_rows("mine").sort_values("model", ignore_index=True)
    assert after.difference_ci_low.notna().sum() == 1
    assert after.best.tolist() == before.best.tolist()


def test_its_study_file_runs_into_its_store(stored):
    stored.run()
    assert [row["status"] for row in stored.rows()] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("stored", "pi_status"), [("0.4.0", "unavailable"), ("0.5.0", "ok")], indirect=["stored"]
)
def test_its_detector_opens_and_a_rate_that_seconds_of_sound_kept_is_not_shown(stored, pi_status):
    rows = soundstudy.load_rows("alarm")
    assert rows.status.tolist() == ["ok", "ok", pi_status]
    assert rows.event_recall[0] == 1 and rows.keeps_rate.isna().all()
    for source in ("detector", rows.run_id[0]):
        model = soundstudy.load_model(source)
        assert (model.bundle.task, model.bundle.learnt_from) == ("detection", None)
        assert [event.label for event in model.classify("sounds/3-low-0.wav").events()] == ["low"]
    assert "false alarms" in stored.study("report", "alarm").stdout


@pytest.mark.parametrize("stored", ["0.4.0", "0.5.0"], indirect=True)
def test_the_studies_that_it_logged_load(stored):
    tasks = {path.stem: load_study(path).options.task for path in Path("resolved").iterdir()}
    assert len(tasks) == 9 and tasks["street_alarm"] == "detection"
