"""Reads results from MLflow alone. Nothing here creates a store."""

import csv
import io
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from soundstudy.errors import InputError, StudyError, unknown
from soundstudy.records.bundle import Bundle, load_bundle
from soundstudy.records.outcome import ALL_FOLDS
from soundstudy.results.comparison import compare
from soundstudy.results.pyfunc import BUNDLE_FOLDER
from soundstudy.results.report.selection import Report
from soundstudy.results.report.studies import combined
from soundstudy.results.rows import CELL_KEYS, FORMAT_VERSION, Row, as_row, changed, grouped, noted
from soundstudy.results.tracking.connection import (
    DATASET_FILE,
    PREDICTIONS_FILE,
    ROW_FILE,
    ROWS_FILE,
    STUDY_FILE,
    Connection,
    Tag,
    is_complete,
    store_address,
)
from soundstudy.text import from_text

_WHERE_IDS_ARE = "`study report` lists each row's run."
UNFINISHED = "The study was stopped before its end, so rows may be missing."


def read_report(study_names: Sequence[str]) -> Report:
    """Returns the latest rows of a study, or those of several compared with each other."""
    connection = Connection(store_address(), create=False)
    names = list(dict.fromkeys(study_names))
    with connection.guarded():
        if len(names) == 1:
            return Report(_rows_of(connection, names[0]))
        rows = [
            changed(row, study=name)
            for name in names
            for row in _rows_of(connection, name, compared=False)
        ]
        return combined(rows, partial(_test_clips, connection))


def _rows_of(connection: Connection, study_name: str, compared: bool = True) -> list[Row]:
    experiment = find_experiment(connection, study_name)
    runs = _runs_by_id(connection, experiment, "row")
    rows = _latest_rows(connection, experiment, runs)
    if not rows:
        raise InputError(
            f"The study {study_name!r} has no rows in {connection.address}. `study run` makes them."
        )
    return rows if compared else [_before_comparison(connection, row, runs) for row in rows]


def _runs_by_id(connection: Connection, experiment: Any, kind: str) -> dict[str, Any]:
    runs = connection.complete_runs(experiment.experiment_id, kind)
    return {run.info.run_id: run for run in runs}


def _before_comparison(connection: Connection, row: Row, runs: dict[str, Any]) -> Row:
    """Reads the row from its own run, as only that keeps the evidence for paired differences."""
    if row["status"] != "ok":
        return changed(row, best_model=None)
    stored = _read(connection, runs[str(row["run_id"])], ROW_FILE)
    return noted(stored, UNFINISHED) if UNFINISHED in row["notes"] else stored


def _test_clips(connection: Connection, row: Row) -> dict[str, dict[str, str]]:
    content = connection.read(connection.client.get_run(row["run_id"]), PREDICTIONS_FILE) or b""
    lines = csv.DictReader(io.StringIO(content.decode(), newline=""))
    is_by_clip = {"clip", "label", "fold"} <= set(lines.fieldnames or ())
    return {line["clip"]: line for line in lines} if is_by_clip else {}


def find_experiment(connection: Connection, study_name: str) -> Any:
    experiment = connection.client.get_experiment_by_name(study_name)
    if experiment is None:
        names = [other.name for other in connection.client.search_experiments()]
        studies = [name for name in names if name != "Default"]
        hint = f"It holds: {', '.join(studies) or 'none'}. `study run` adds one."
        raise InputError(f"{connection.address}: {unknown('study', study_name, studies, hint)}")
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The study {study_name!r} was deleted from {connection.address}. "
            "`study run` logs it again."
        )
    return experiment


def fetch_bundle(run_id: str) -> tuple[Bundle, str, dict[str, Any] | None]:
    """Returns a row's or a fold's model, words that say which it is, and the row's platform."""
    connection = Connection(store_address(), create=False)
    with connection.guarded():
        run = _run(connection, run_id)
        model_id = run.data.tags.get(Tag.MODEL_ID)
        if model_id is None or not is_complete(run):
            status, reason = (run.data.tags.get(key) for key in (Tag.STATUS, "reason"))
            why = f"its row is {status}: {reason}" if reason else "it is not a finished row's run"
            raise InputError(
                f"Run {run_id} has no model, since {why.rstrip('.')}. {_WHERE_IDS_ARE}"
            )
        bundle = _download(connection, run_id, model_id)
        trained_for = run.data.tags[Tag.MODEL_TRAINED_FOR]
        which = "the final model, trained on" if trained_for == ALL_FOLDS else "the model of"
        return bundle, f"{which} {trained_for}", _platform_of(connection, run)


def fetch_answers(
    run_id: str, table: str
) -> tuple[dict[str, str], dict[str, Any], list[dict[str, str]]]:
    """Returns a row's or a fold's parameters, its dataset's settings, and a table of the row."""
    connection = Connection(store_address(), create=False)
    with connection.guarded():
        run = _run(connection, run_id)
        row = _run(connection, parent) if (parent := run.data.tags.get(Tag.PARENT)) else run
        content = connection.read(row, table)
        dataset = _dataset_of(connection, row)
    if content is None or dataset is None:
        raise StudyError(
            f"Files of run {row.info.run_id} are missing from the artifacts of "
            f"{connection.address}. `study run` logs them again."
        )
    lines = csv.DictReader(io.StringIO(content.decode(), newline=""))
    return run.data.params, dataset, [{key: from_text(line[key]) for key in line} for line in lines]


def _dataset_of(connection: Connection, run: Any) -> dict[str, Any] | None:
    """Earlier releases kept a dataset's settings only in the study, with whole paths."""
    if dataset := connection.read_json(run, DATASET_FILE):
        return dataset
    datasets = (connection.read_json(run, STUDY_FILE) or {}).get("datasets", [])
    # A row may be called `esc10 (fold 4)`, while its dataset is `esc10`.
    row_name = f"{run.data.params['dataset']} ("
    named = (each for each in datasets if row_name.startswith(f"{each['name']} ("))
    return max(named, key=lambda each: len(each["name"]), default=None)


def _platform_of(connection: Connection, run: Any) -> dict[str, Any] | None:
    """Returns the platform's settings as the study saw them, since its file may have changed."""
    parent = run.data.tags.get(Tag.PARENT)
    study = connection.read_json(_run(connection, parent) if parent else run, STUDY_FILE)
    platforms = (study or {}).get("platforms", [])
    return next((p for p in platforms if p["name"] == run.data.params.get("platform")), None)


def _run(connection: Connection, run_id: str) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        run = connection.client.get_run(run_id) if re.fullmatch("[0-9a-f]{32}", run_id) else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        run = None
    if run is None:
        raise InputError(f"{connection.address} has no run {run_id!r}. {_WHERE_IDS_ARE}")
    _check_format(run.info.run_id, run.data.tags)
    return run


def _download(connection: Connection, run_id: str, model_id: str) -> Bundle:
    if not connection.has_model(model_id):
        raise StudyError(
            f"The model of run {run_id} was deleted from {connection.address}, or its files "
            "cannot be reached from here. `study run` logs a deleted model again."
        )
    location = connection.client.get_logged_model(model_id).artifact_location
    with connection.downloaded(f"{location}/{BUNDLE_FOLDER}") as folder:
        return load_bundle(folder)


def _latest_rows(connection: Connection, experiment: Any, runs: dict[str, Any]) -> list[Row]:
    """Returns the rows of the study's latest run, without any that were deleted since."""
    read = partial(_read, connection)
    reports = _runs_by_id(connection, experiment, "report")
    report = reports.get(experiment.tags.get(Tag.LATEST_REPORT))
    if report:
        rows = read(report, ROWS_FILE)
        if all(row["run_id"] in runs for row in rows):
            if any(row["recommended"] is None for row in rows):  # an earlier release's report
                return compare([_before_comparison(connection, row, runs) for row in rows])
            return rows
        return compare(
            [read(runs[row["run_id"]], ROW_FILE) for row in rows if row["run_id"] in runs]
        )
    # The report was deleted, or was never reached.
    oldest_first = list(reversed(runs.values()))
    if latest := [run for run in oldest_first if run.data.tags.get(Tag.LATEST) == "true"]:
        return compare([read(run, ROW_FILE) for run in latest])
    rows = [read(run, ROW_FILE) for run in oldest_first if Tag.LATEST not in run.data.tags]
    cells = grouped(rows, *CELL_KEYS)
    return compare([noted(row, UNFINISHED) for *_, row in cells])


def _read(connection: Connection, run: Any, name: str) -> Any:
    _check_format(run.info.run_id, run.data.tags)
    content = connection.read_json(run, name)
    if content is None:
        raise StudyError(
            f"{name} of run {run.info.run_id} is missing from the artifacts of "
            f"{connection.address}. `study run` logs it again."
        )
    return as_row(content) if name == ROW_FILE else list(map(as_row, content))


def _check_format(run_id: str, run_tags: dict[str, str]) -> None:
    version = run_tags.get(Tag.FORMAT_VERSION, str(FORMAT_VERSION))
    if version != str(FORMAT_VERSION):
        raise InputError(
            f"Run {run_id} has format version {version}, and this release reads "
            f"version {FORMAT_VERSION}. Upgrade soundstudy."
        )
