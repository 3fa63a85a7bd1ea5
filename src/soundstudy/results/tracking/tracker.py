"""The driving process's record of a study in MLflow."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from soundstudy.hashing import digest
from soundstudy.records.outcome import CLEAN, Outcome
from soundstudy.results.comparison import compare
from soundstudy.results.ranking import score_of
from soundstudy.results.report.columns import milliseconds, percent, title_of
from soundstudy.results.report.documents import page
from soundstudy.results.report.formats import to_csv, to_json
from soundstudy.results.report.selection import Report
from soundstudy.results.rows import (
    CELL_KEYS,
    FIGURE_KEYS,
    Row,
    ScoredRow,
    as_row,
    changed,
    git_commit,
    make_row,
    noted,
    scored,
    versions,
)
from soundstudy.results.tracking.connection import (
    ROW_FILE,
    ROWS_FILE,
    STUDY_FILE,
    Connection,
    Tag,
    store_address,
)
from soundstudy.results.tracking.runs import RowLogger, RunWriter, settings_of, texts
from soundstudy.results.tracking.views import view_tags
from soundstudy.text import utf_8

SUPERSEDED = "superseded: "
EARLIER_RUN = "earlier run"


class Tracker:
    """Logs a study's rows, each once. Every method raises UnavailableError if the store fails."""

    def __init__(self, study_name: str, resolved: dict[str, Any], study_file: Path) -> None:
        self._name = study_name
        self._resolved = utf_8(json.dumps(resolved, indent=2, ensure_ascii=False))
        self._study_file = study_file.absolute()
        self._commit = git_commit(self._study_file.parent)
        self._connection = Connection(store_address(), create=True)
        with self._writing() as writer:
            writer.discard_abandoned()
            self._row_runs = self._connection.complete_runs(writer.experiment_id, "row")

    def finished(self, key: str) -> Row | None:
        """Returns the row that an outcome with this key left, if it and its model are whole."""
        wanted = digest(key)
        runs = [run for run in self._row_runs if run.data.tags.get(Tag.KEY) == wanted]
        with self._connection.guarded():
            return self._whole_row(runs)

    def log(self, outcome: Outcome) -> Row:
        """Logs an outcome and returns its row, unless another study has logged it meanwhile."""
        key = digest(outcome.key)
        with self._writing() as writer:
            if row := self._whole_row(writer.with_key(key)):
                return row
            row = changed(make_row(outcome), study=self._name, git_commit=self._commit)
            return RowLogger(writer, outcome, row).log(key, self._resolved)

    def conclude(self, rows: list[Row]) -> list[Row]:
        """Makes these rows the study's latest run, and returns them compared with each other."""
        with self._connection.guarded():
            compared = compare([self._with_earlier_figures(row) for row in rows])
        key = digest(compared)
        with self._writing() as writer:
            whole = (
                run for run in writer.with_key(key) if self._connection.read_json(run, ROWS_FILE)
            )
            report = next(whole, None)
            report_id = report.info.run_id if report else self._log_report(writer, key, compared)
            self._mark_latest(writer, report_id, compared)
        return compared

    def _with_earlier_figures(self, row: Row) -> Row:
        """A row that did not run this time must not hide what an earlier run found for it.

        A failed row shows those figures, if its settings are the same. A device that does not
        answer cannot prove to be the same one, so its row stays empty and has them in a note.
        """
        if row["status"] not in ("failed", "unavailable"):
            return row
        if not (found := self._last_success(row)):
            return row
        run, earlier = found
        note = (
            f"An earlier run, {earlier['run_id']}, gave {percent(score_of(earlier, CLEAN))} "
            f"{title_of(earlier['ranked_by'])} at {milliseconds(earlier['latency_ms'])} a window, "
            f"{earlier['latency_source']} on {earlier['timed_at'][:10]}."
        )
        settings = settings_of(self._connection.client.get_run(row["run_id"]))
        if row["status"] == "unavailable" or settings != settings_of(run):
            return noted(row, note)
        figures = {key: earlier.get(key) for key in FIGURE_KEYS}
        marks = [*row["marks"], EARLIER_RUN]
        return noted(changed(row, **figures, marks=marks), f"{note} These figures are from it.")

    def _last_success(self, row: Row) -> tuple[Any, ScoredRow] | None:
        """Returns the last run of the row's cell that has figures, and its row."""
        cell = {key: row[key] for key in CELL_KEYS}
        for run in self._row_runs:
            if cell.items() <= run.data.params.items():
                earlier = self._whole_row([run])
                if earlier and earlier["status"] == "ok":
                    return run, cast(ScoredRow, earlier)
        return None

    @contextmanager
    def _writing(self) -> Iterator[RunWriter]:
        common = {
            "mlflow.source.name": self._study_file.name,
            "mlflow.source.type": "LOCAL",
            "mlflow.source.git.commit": self._commit,
            "version": versions(),
        }
        with self._connection.guarded(), self._connection.lock():
            yield RunWriter(self._connection, self._experiment_id(), common)

    def _experiment_id(self) -> str:
        from mlflow.exceptions import MlflowException

        client = self._connection.client
        found = client.get_experiment_by_name(self._name)
        if found and found.lifecycle_stage == "active":
            return found.experiment_id
        if found:
            # A deleted experiment keeps its name. It stays deleted, under another.
            client.restore_experiment(found.experiment_id)
            retired = f"{self._name} (deleted {time.strftime('%Y-%m-%d')}, {found.experiment_id})"
            client.rename_experiment(found.experiment_id, retired)
            client.delete_experiment(found.experiment_id)
        location = self._connection.address.artifact_root
        own = {Tag.ARTIFACTS: location, **view_tags(None)}
        try:
            return client.create_experiment(self._name, location, texts(own))
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            return client.get_experiment_by_name(self._name).experiment_id  # another machine's

    def _whole_row(self, runs: list[Any]) -> Row | None:
        for run in runs:
            model_id = run.data.tags.get(Tag.MODEL_ID)
            has_model = model_id is None or self._connection.has_model(model_id)
            if has_model and (row := self._connection.read_json(run, ROW_FILE)):
                return as_row(row)
        return None

    def _log_report(self, writer: RunWriter, key: str, rows: list[Row]) -> str:
        files = _report_artifacts(rows) | {STUDY_FILE: self._resolved}
        with writer.open("report", f"report of {self._name}", {Tag.KEY: key}) as run_id:
            self._connection.write(run_id, files)
        return run_id

    def _mark_latest(self, writer: RunWriter, report_id: str, rows: list[Row]) -> None:
        from mlflow.entities import RunTag

        client = self._connection.client
        latest: dict[str | None, Mapping[str, Any]] = {report_id: {}}
        latest |= {row["run_id"]: row for row in rows}
        sample = next((row for row in scored(rows) if not row["leaking"]), None)
        for key, value in {Tag.LATEST_REPORT: report_id, **view_tags(sample)}.items():
            client.set_experiment_tag(writer.experiment_id, key, value)
        for kind in ("row", "report"):
            for run in self._connection.complete_runs(writer.experiment_id, kind):
                wanted = _standing_tags(run, latest.get(run.info.run_id))
                if updates := [RunTag(*tag) for tag in wanted.items() - run.data.tags.items()]:
                    client.log_batch(run.info.run_id, tags=updates, synchronous=True)


def _standing_tags(run: Any, row: Mapping[str, Any] | None) -> dict[str, str]:
    """Returns the tags that say how a run stands now. One without a row has been superseded."""
    name = run.info.run_name.removeprefix(SUPERSEDED)
    tags = {
        Tag.LATEST: row is not None,
        "mlflow.runName": SUPERSEDED + name if row is None else name,
    }
    for flag in ("recommended", "best", "tied_with_best", "sweep_winner"):
        is_set = bool(row and row.get(flag))
        if is_set or flag in run.data.tags:
            tags[flag] = is_set
    return texts(tags)


def _report_artifacts(rows: list[Row]) -> dict[str, bytes]:
    """Returns what MLflow keeps of a study's run. Each plot is drawn once."""
    from soundstudy.results.report.plots import draw_plots

    report = Report(rows)
    plots = draw_plots(report, ["png"])
    return {
        ROWS_FILE: to_json(report),
        "report.csv": to_csv(report),
        "report.html": page(report, plots),
        **{f"plots/{plot.stem}.png": plot.images["png"] for plot in plots},
    }
