"""Serves MLflow's own UI on loopback, with a view of each study's latest rows."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from soundstudy.errors import InputError, StudyError
from soundstudy.processes import kill_descendants
from soundstudy.results.tracking.connection import Address, Connection, Tag
from soundstudy.results.tracking.store import find_experiment
from soundstudy.results.tracking.views import STORE_VARIABLE, VIEW

HOST = "127.0.0.1"
USUAL_PORT = 5000
_START_TIMEOUT_S = 180
# Without this, a new browser lands on the GenAI pages.
_WORKFLOW = "workflowType=machine_learning"


def runs_page(connection: Connection, study_name: str | None) -> str:
    """Returns the path of a study's latest rows or, without a name, of the last study to run."""
    with connection.guarded():
        if study_name:
            experiment = find_experiment(connection, study_name)
        else:
            experiments = connection.client.search_experiments()
            studies = [found for found in experiments if Tag.LATEST_REPORT in found.tags]
            if not studies:
                return f"/#/experiments?{_WORKFLOW}"
            experiment = max(
                studies, key=lambda study: _last_start_ms(connection, study.experiment_id)
            )
    page = f"/#/experiments/{experiment.experiment_id}/runs?{_WORKFLOW}"
    if connection.address.is_server:
        # Only a server that `serve` starts hands the view to the browser by itself.
        page += f"&viewStateShareKey={VIEW}"
    return page


@contextmanager
def serve(address: Address, port: int | None) -> Iterator[tuple[str, "subprocess.Popen[bytes]"]]:
    """Gives the server's URL, once it answers, and its process."""
    port = _free_port(port)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1"]
    command += ["--app-name", "soundstudy"]  # the entry point of `views.app`
    # The URI may hold a password, and command lines are public.
    environment = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        **os.environ,
        STORE_VARIABLE: address.uri,
    }
    if address.artifact_root:
        environment["MLFLOW_ARTIFACTS_DESTINATION"] = address.artifact_root
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [*command, "--host", HOST, "--port", str(port)],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            if not _comes_up(process, port):
                log.seek(0)
                last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                cause = "" if address.has_secrets else f": {last_words}"
                raise StudyError(f"MLflow's server did not start on {address}{cause}")
            yield f"http://{HOST}:{port}", process
        finally:
            if process.poll() is None:
                kill_descendants(process.pid)
                process.kill()
            process.wait()


def _last_start_ms(connection: Connection, experiment_id: str) -> int:
    runs = connection.client.search_runs([experiment_id], max_results=1)
    return runs[0].info.start_time if runs else 0


def _free_port(wanted: int | None) -> int:
    for port in (wanted,) if wanted else (USUAL_PORT, 0):
        with suppress(OSError), socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {wanted} is in use or not allowed. Leave out --port for a free one.")


def _comes_up(process: "subprocess.Popen[bytes]", port: int) -> bool:
    deadline = time.monotonic() + _START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
            return True
        time.sleep(0.2)
    return False
