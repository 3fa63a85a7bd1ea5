"""Writes MLflow runs whole or not at all: a row's, its folds', its trainings' and its models."""

import json
import math
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from soundstudy.hashing import digest
from soundstudy.records.bundle import load_bundle
from soundstudy.records.outcome import FoldResult, Outcome
from soundstudy.results.pyfunc import save_model
from soundstudy.results.report.documents import bullets
from soundstudy.results.report.formats import csv_bytes
from soundstudy.results.report.notes import status_and_notes
from soundstudy.results.rows import (
    FORMAT_VERSION,
    Row,
    candidate_name,
    changed,
    row_name,
    scored,
    with_dotted_scores,
)
from soundstudy.results.tracking.connection import (
    DATASET_FILE,
    ROW_FILE,
    STUDY_FILE,
    Connection,
    Tag,
    is_complete,
)
from soundstudy.tasks.task import task_named
from soundstudy.text import one_line, utf_8

# A run is open only while it is written. Another machine's is abandoned if it is this old.
ABANDONED_AFTER_MS = 15 * 60 * 1000
_MAX_KEY_CHARACTERS = 200
_MAX_NAME_CHARACTERS = 230
_MAX_VALUE_CHARACTERS = 5000
_TAGGED = ("reason", "latency_source", "energy_source", "ram_kind", "budget_verdict", "device")
_NOT_METRICS = {
    "format_version",
    "synthetic",
    "partial",
    "leaking",
    "official_folds",
    "may_know_test_clips",
    "on_this_computer",
    "on_a_chip",
}
# These describe the study, the chip or a paper, not how a row did. They are logged as parameters.
_CONSTANT = re.compile(
    r"(budget|chip|needs|published)_.*|(.*\.)?clips|(fold|seed)_count|(window|hop)_ms|sources"
    r"|threads|skipped_clips|majority_baseline|checked_windows|timing_attempts|warm_up_runs"
    r"|fold|seed|false_alarm_limit|class_count|sample_rate_hz|battery_mwh|(.*\.)?chance"
)
_NOT_PARAMS = ("name", "description", "citation", "published")


@dataclass(frozen=True)
class RunWriter:
    """Writes runs into one experiment. It is used under the connection's lock."""

    connection: Connection
    experiment_id: str
    common_tags: Mapping[str, object]

    @contextmanager
    def open(
        self,
        kind: str,
        name: str,
        run_tags: Mapping[str, object],
        status: str = "FINISHED",
        took_s: float = 0,
    ) -> Iterator[str]:
        """Yields a new run's id. The run counts as complete only if the block ends.

        The work was done before it is logged, so `took_s` gives the duration that MLflow shows.
        """
        client = self.connection.client
        end_ms = int(1000 * time.time())
        start_ms = end_ms - round(1000 * took_s)
        own = {
            Tag.KIND: kind,
            Tag.FORMAT_VERSION: FORMAT_VERSION,
            Tag.LOCK: self.connection.lock_name,
            Tag.OPENED: end_ms,
        }
        tags = texts({**self.common_tags, **run_tags, **own})
        run = client.create_run(self.experiment_id, start_ms, tags, run_name(name))
        try:
            yield run.info.run_id
        except KeyboardInterrupt:
            with suppress(Exception):
                self._discard(run.info.run_id)
            raise
        client.set_terminated(run.info.run_id, status, end_ms)

    def log(
        self,
        run_id: str,
        params: Mapping[str, object],
        figures: Mapping[str, object],
        curves: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        """Logs the parameters, and the figures that are numbers. A curve's steps count from 1."""
        from mlflow.entities import Metric, Param

        now_ms = int(1000 * time.time())
        numbers = {key: value for key, value in figures.items() if isinstance(value, int | float)}
        constants = {key: numbers.pop(key) for key in filter(_CONSTANT.fullmatch, list(numbers))}
        points = [(key, value, 0) for key, value in numbers.items()]
        for key, curve in (curves or {}).items():
            points += [(key, value, step) for step, value in enumerate(curve, 1)]
        self.connection.client.log_batch(
            run_id,
            params=[Param(key, value) for key, value in texts({**constants, **params}).items()],
            metrics=[
                Metric(safe_key(key), float(value), now_ms, step)
                for key, value, step in points
                if isinstance(value, int | float) and math.isfinite(value)
            ],
            synchronous=True,
        )

    def with_key(self, key: str) -> list[Any]:
        runs = self.connection.runs(self.experiment_id, f"tags.`{Tag.KEY}` = '{key}'")
        return list(filter(is_complete, runs))

    def discard_abandoned(self) -> None:
        """Closes and deletes what a killed study, or a lost server, left half written."""
        for run in self.connection.runs(self.experiment_id, "attributes.status = 'RUNNING'"):
            lock_name = run.data.tags.get(Tag.LOCK)
            opened_ms = int(run.data.tags.get(Tag.OPENED, run.info.start_time))
            is_old = 1000 * time.time() - opened_ms > ABANDONED_AFTER_MS
            # A live writer would be holding the lock that is ours now.
            if lock_name == self.connection.lock_name or (lock_name and is_old):
                self._discard(run.info.run_id)

    def _discard(self, run_id: str) -> None:
        client = self.connection.client
        for child in self.connection.runs(self.experiment_id, f"tags.`{Tag.PARENT}` = '{run_id}'"):
            self._discard(child.info.run_id)
        for model in client.search_logged_models(
            [self.experiment_id], f"source_run_id = '{run_id}'"
        ):
            if model.status != "READY":
                client.delete_logged_model(model.model_id)
        if client.get_run(run_id).info.lifecycle_stage == "active":
            client.set_terminated(run_id, "KILLED")
            client.delete_run(run_id)


def _training_s(folds: Sequence[FoldResult]) -> float:
    return sum(fold.training.seconds for fold in folds if fold.training)


def settings_of(run: Any) -> dict[str, str]:
    """Returns the parameters that a row has whether or not it ran, and in every release."""
    params: dict[str, str] = run.data.params
    return {key: value for key, value in params.items() if not _CONSTANT.fullmatch(key)}


def run_name(name: str) -> str:
    return one_line(name)[:_MAX_NAME_CHARACTERS]


def safe_key(name: str) -> str:
    """MLflow allows few characters in a key. Names that must change stay distinct."""
    plain = re.sub(r"[^\w.\- ]", "_", name).strip(" .")[:_MAX_KEY_CHARACTERS]
    return name if name and plain == name else f"{plain}_{digest(name)[:6]}"


def texts(values: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Nested settings become dotted keys, which MLflow's UI can filter and compare by."""
    flat: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= texts(value, f"{prefix}{key}.")
        elif value is not None and value != "":
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            flat[safe_key(f"{prefix}{key}")] = utf_8(text).decode()[:_MAX_VALUE_CHARACTERS]
    return flat


class RowLogger:
    """Logs one row: its run, a child for each fold and seed, its trainings and its models."""

    def __init__(self, writer: RunWriter, outcome: Outcome, row: Row) -> None:
        self._writer = writer
        self._connection = writer.connection
        self._client = writer.connection.client
        self._outcome = outcome
        self._row = row
        self._cell = asdict(outcome.cell)

    def log(self, key: str, resolved: bytes) -> Row:
        row = self._row
        described = {name: row[name] for name in (Tag.STATUS, *_TAGGED)}
        described |= {
            f"{name}.source": of["source"] for name, of in self._outcome.environments.items()
        }
        described["marks"] = ", ".join(row["marks"])
        # MLflow gives every finished run a green tick, which a row without figures must not have.
        status = "FINISHED" if row["status"] == "ok" else "FAILED"
        described[Tag.KEY] = key
        took_s = _training_s(self._outcome.folds)
        with self._writer.open("row", row_name(row), described, status, took_s) as run_id:
            row = changed(row, run_id=run_id)
            metrics = {
                name: value
                for name, value in with_dotted_scores(row).items()
                if name not in _NOT_METRICS
            }
            self._writer.log(run_id, self._params(), metrics)
            self._log_dataset(run_id)
            dataset = json.dumps(self._outcome.settings["dataset"]).encode()
            files = {STUDY_FILE: resolved, DATASET_FILE: dataset}
            links = []
            if row["status"] == "ok":
                self._log_folds(run_id)
                model_id, trained_for = self._log_own_model(run_id)
                row = changed(row, model_uri=f"models:/{model_id}", model_trained_for=trained_for)
                links = [self._model_link(model_id)]
                files |= self._result_files()
            self._describe(run_id, [*links, bullets(status_and_notes(row))])
            self._connection.write(run_id, files | {ROW_FILE: json.dumps(row).encode()})
        return row

    def _describe(self, run_id: str, paragraphs: Sequence[str]) -> None:
        """Writes the Markdown that MLflow shows at the top of a run's page."""
        text = "\n\n".join(filter(None, paragraphs))
        for key, value in texts({"mlflow.note.content": text}).items():
            self._client.set_tag(run_id, key, value, synchronous=True)

    def _link(self, text: str, page: str) -> str:
        return f"[{text}](#/experiments/{self._writer.experiment_id}/{page})"

    def _model_link(self, model_id: str) -> str:
        link = self._link("The model and its .tflite files", f"models/{model_id}/artifacts")
        return f"{link}: `models:/{model_id}`"

    def _params(self) -> dict[str, object]:
        params: dict[str, object] = {**self._cell}
        for part, settings in self._outcome.settings.items():
            if isinstance(settings, dict):
                settings = {key: value for key, value in settings.items() if key not in _NOT_PARAMS}
                params |= texts(settings, f"{part}.")
            elif part != "method":  # a sentence, which only a row that has trained can finish
                params.setdefault(part, settings)
        return params

    def _log_dataset(self, run_id: str) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag

        manifest = self._outcome.manifest
        clips = [(clip.digest, clip.label, clip.fold) for clip in manifest.clips]
        profile = {"num_rows": len(clips), "classes": manifest.class_names, "folds": manifest.folds}
        dataset = Dataset(
            name=run_name(self._cell["dataset"]),
            digest=digest(clips)[:8],
            source_type="code",
            source=json.dumps({"tags": self._row["credit"]}),
            profile=json.dumps(profile | {"marks": self._row["marks"]}),
        )
        context = InputTag("mlflow.data.context", "evaluation")
        self._client.log_inputs(run_id, [DatasetInput(dataset, [context])])

    def _log_folds(self, run_id: str) -> None:
        (row,) = scored([self._row])
        for result, figures in zip(self._outcome.folds, row["folds"], strict=True):
            place = {"fold": result.split.fold, "seed": result.seed}
            name = f"{result.name}: {row_name(self._row)}"
            training_id = self._training_run(result)
            own = {Tag.PARENT: run_id, "training_run": training_id}
            with self._writer.open("fold", name, own, took_s=_training_s([result])) as child_id:
                self._writer.log(child_id, self._cell | place, figures)
                model_id = self._model(result.bundle_folder, child_id, result.name)
                self._attach(child_id, model_id, result.name)
                links = [self._model_link(model_id)]
                if training_id:
                    curves_page = f"runs/{training_id}/model-metrics"
                    links.insert(0, self._link("Its training curves", curves_page))
                self._describe(child_id, links)

    def _log_own_model(self, run_id: str) -> tuple[str, str]:
        """Returns the id of the model that stands for the row, and what it was trained for."""
        outcome, first = self._outcome, self._outcome.folds[0]
        trained_for = outcome.trained_for or first.name
        model_id = self._model(outcome.bundle_folder or first.bundle_folder, run_id, trained_for)
        self._attach(run_id, model_id, trained_for)
        return model_id, trained_for

    def _training_run(self, result: FoldResult) -> str | None:
        if not (training := result.training):
            return None
        key = digest(training.key)
        if earlier := self._writer.with_key(key):
            return earlier[0].info.run_id
        name = f"training {self._cell['model']}, {result.name} ({self._cell['dataset']})"
        shared = ("dataset", "model", "protocol")
        params = {k: value for k, value in self._params().items() if k.partition(".")[0] in shared}
        # Under the row's key, a curve would pass for a test score in MLflow's table.
        curves = {
            f"train_{metric}" if metric in self._row else metric: curve
            for metric, curve in training.curves.items()
        }
        with self._writer.open("training", name, {Tag.KEY: key}, took_s=training.seconds) as run_id:
            self._writer.log(
                run_id,
                params | {"fold": result.split.fold, "seed": result.seed},
                {"chosen_epoch": training.chosen_epoch, "training_s": training.seconds},
                curves,
            )
        return run_id

    def _model(self, folder: Path, run_id: str, trained_for: str) -> str:
        """Logs a bundle once, whichever platforms and rows use it."""
        bundle = load_bundle(folder)
        if model_id := self._connection.find_model(self._writer.experiment_id, bundle.digest):
            return model_id
        name = f"{candidate_name(self._row)}, {trained_for} ({self._cell['dataset']})"
        model = self._client.create_logged_model(
            self._writer.experiment_id,
            name=re.sub("[/:.%\"']", "_", run_name(name)),  # MLflow refuses these
            source_run_id=run_id,
            tags={Tag.KEY: bundle.digest},
            params=texts({key: self._cell[key] for key in ("dataset", "model", "precision")}),
        )
        with tempfile.TemporaryDirectory() as draft:
            save_model(bundle, Path(draft))
            self._client.log_model_artifacts(model.model_id, draft)
        self._client.finalize_logged_model(model.model_id, "READY")
        return model.model_id

    def _attach(self, run_id: str, model_id: str, trained_for: str) -> None:
        from mlflow.entities import LoggedModelOutput, RunTag

        self._client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
        own = [RunTag(Tag.MODEL_ID, model_id), RunTag(Tag.MODEL_TRAINED_FOR, trained_for)]
        self._client.log_batch(run_id, tags=own, synchronous=True)

    def _result_files(self) -> dict[str, bytes]:
        tables = task_named(self._row["task"]).tables(self._outcome)
        files = {name: csv_bytes(lines) for name, lines in tables.items()}
        if self._outcome.timing:
            files["timing.json"] = json.dumps(asdict(self._outcome.timing)).encode()
        return files
