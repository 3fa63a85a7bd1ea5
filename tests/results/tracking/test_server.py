"""Against a real `mlflow server` on loopback."""

import os
import signal
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest

from soundstudy.errors import InputError, UnavailableError
from soundstudy.results.tracking.connection import Address, Connection, store_address
from soundstudy.results.tracking.server import runs_page, serve
from soundstudy.results.tracking.store import fetch_bundle
from tests.results.browser import chromium
from tests.results.outcomes import outcome
from tests.results.tracked import NAME, lasting, read_rows, runs, track, tracker

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "no_plots")]
SECRET = "hunter2"


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_a_study_outlives_its_server_and_never_shows_the_password(tmp_path, monkeypatch, capfd):
    local_rows = track([outcome(tmp_path)], "local")
    outcomes = [outcome(tmp_path), outcome(tmp_path, "second")]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "soundstudy.cli.main", "ui", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            link = ui.stdout.readline().strip()
            assert link.startswith(f"http://127.0.0.1:{port}/#/experiments/1/runs?")
            assert b"MLflow" in urlopen(link).read()
            servers = psutil.Process(ui.pid).children(recursive=True)
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{SECRET}@127.0.0.1:{port}")

            # A colleague can read what was logged on the server's own disk.
            with monkeypatch.context() as elsewhere:
                elsewhere.delattr("mlflow.artifacts.download_artifacts")
                assert read_rows("local") == local_rows

            rows = track(outcomes[:1])
            assert track(outcomes[:1]) == rows == read_rows(NAME)
            assert fetch_bundle(rows[0]["run_id"])[0].model == "small"

            def lose_the_server(_):
                ui.send_signal(signal.SIGINT)
                ui.wait()
                return {}

            opened = tracker()
            with monkeypatch.context() as lost:
                lost.setattr(
                    "soundstudy.results.tracking.runs.RowLogger._result_files", lose_the_server
                )
                with pytest.raises(UnavailableError, match="does not answer") as failure:
                    opened.log(outcomes[1])
        finally:
            ui.terminate()
    assert ui.returncode == 0
    assert not psutil.wait_procs(servers, timeout=10)[1]
    assert SECRET not in "".join(traceback.format_exception(failure.value))

    with monkeypatch.context() as local:
        local.delenv("MLFLOW_TRACKING_URI")
        database = store_address()
    with serve(database, port):
        again = track(outcomes)
        assert [row["run_id"] for row in again] == [run.info.run_id for run in runs("row")][::-1]
        assert again[0]["run_id"] == rows[0]["run_id"]
        assert "RUNNING" not in {run.info.status for run in runs(deleted_too=True)}
    assert SECRET not in "".join(capfd.readouterr())
    stored = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in content for content in stored)


def test_in_a_browser_the_columns_last_and_a_fold_leads_to_its_curves_and_model(tmp_path):
    track([lasting(outcome(tmp_path, street=1), 662)])
    address = store_address()
    with chromium() as browser, serve(address, None) as (url, _):
        page = browser.new_page(viewport={"width": 2000, "height": 900})
        page.set_default_timeout(90_000)
        page.route(lambda wanted: not wanted.startswith(url), lambda route: route.abort())
        row = page.get_by_role("link", name="small int8 on laptop (city)", exact=True)

        def columns():
            row.wait_for()
            headers = page.locator(".ag-header-cell")
            headers.get_by_text("street.accuracy").wait_for()
            placed = headers.evaluate_all("all => all.map(one => [one.offsetLeft, one.innerText])")
            return " ".join(text for _, text in sorted(placed) if text != "Run Name")

        page.goto(url + runs_page(Connection(address, create=False), NAME))
        first = columns()
        assert "accuracy f1_macro latency_ms latency_source" in first
        page.reload()
        assert columns() == first
        row.click()
        fold = page.get_by_role("link", name="fold 1, seed 0: small")
        fold.wait_for()
        page.go_back()
        assert columns() == first

        page.go_forward()
        fold.click()
        page.get_by_text("11.0min").wait_for()
        links = [page.get_by_role("link", name=name) for name in ("training curves", "The model")]
        pages = [link.evaluate("link => link.href") for link in links]
        for wanted, text in zip(pages, ("train_accuracy", "MLmodel"), strict=True):
            page.goto(wanted)
            page.get_by_text(text).first.wait_for()


def test_the_files_of_another_database_do_not_follow_the_working_folder(tmp_path, monkeypatch):
    address, variable = Address("postgresql://127.0.0.1/results"), "MLFLOW_DEFAULT_ARTIFACT_ROOT"
    here = address.artifact_root
    monkeypatch.chdir(tmp_path)
    assert address.artifact_root == here
    for named, expected in ((tmp_path, tmp_path.as_uri()), ("s3://files", "s3://files")):
        monkeypatch.setenv(variable, str(named))
        assert address.artifact_root == expected
    monkeypatch.setenv(variable, "artifacts")
    with pytest.raises(InputError, match="absolute path"):
        _ = address.artifact_root


@pytest.mark.parametrize("scheme", ["http", "postgresql", "nonsense"])
def test_an_unusable_address_is_named_without_its_password(monkeypatch, capfd, closed_port, scheme):
    place = f"127.0.0.1:{closed_port}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{scheme}://me:{SECRET}@{place}")
    with pytest.raises(UnavailableError, match=f"{scheme}://{place} cannot be used") as failure:
        track([])
    assert SECRET not in "".join([*traceback.format_exception(failure.value), *capfd.readouterr()])


@pytest.mark.parametrize("password", [f"[{SECRET}]", f"{SECRET}\uff03"])
def test_a_password_that_spoils_the_address_is_not_quoted(monkeypatch, closed_port, password):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{password}@127.0.0.1:{closed_port}")
    with pytest.raises(UnavailableError, match="address cannot be read") as failure:
        track([])
    assert SECRET not in "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize(
    "uri",
    [
        "https://me:hunter2@example.org/x",
        "https://me:a/b@c#d?hunter2@example.org",
        "https://example.org?token=hunter2",
        "mysql://example.org/db?password=a@hunter2",
        "me:hunter2@example.org",
    ],
)
def test_an_address_is_shown_without_secrets(uri):
    assert SECRET not in f"{Address(uri)} {Address(uri)!r}"


def test_a_port_in_use_is_refused():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match="in use"),
        serve(store_address(), taken.getsockname()[1]),
    ):
        pass
