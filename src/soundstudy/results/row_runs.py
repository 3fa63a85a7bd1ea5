"""What a row leaves in MLflow: its run, a child for each fold and seed, trainings and models."""

import json
import re
import tempfile
from dataclasses import asdict
from pathlib import Path

from soundstudy.hashing import digest
from soundstudy.records.bundle import load_bundle
from soundstudy.records.outcome import FoldResult, Outcome
from soundstudy.results import tags, views
from soundstudy.results.accuracy import AVERAGED
from soundstudy.results.markdown import bullets
from soundstudy.results.notes import row_notes
from soundstudy.results.predictions import predict, prediction_lines
from soundstudy.results.pyfunc import save_model
from soundstudy.results.rows import Row, candidate_name, row_name
from soundstudy.results.runs import RunWriter, run_name, texts
from soundstudy.results.sheets import csv_bytes

_TAGGED = ("reason", "latency_source", "energy_source", "ram_kind", "budget_verdict", "device")
_NOT_METRICS = ("format_version", "synthetic", "partial", "leaking", "official_folds")
_NOT_PARAMS = ("name", "description", "citation", "published")


class RowLogger:
    def __init__(self, writer: RunWriter, outcome: Outcome, row: Row) -> None:
        self._writer = writer
        self._connection = writer.connection
        self._client = writer.connection.client
        self._outcome = outcome
        self._row = row
        self._cell = asdict(outcome.cell)

    def log(self, key: str, resolved: bytes) -> Row:
        row = self._row
        described = {name: row[name] for name in (tags.STATUS, *_TAGGED)}
        described["marks"] = ", ".join(row["marks"])
        status = "FAILED" if row["status"] == "failed" else "FINISHED"
        with self._writer.open("row", row_name(row), described | {tags.KEY: key}, status) as run_id:
            row = row | {"run_id": run_id}
            metrics = {name: value for name, value in row.items() if name not in _NOT_METRICS}
            self._writer.log(run_id, self._params(), metrics)
            self._log_dataset(run_id)
            files = {"study.resolved.json": resolved}
            if row["status"] == "ok":
                row |= self._log_folds(run_id)
                files |= self._result_files()
            self._describe(row)
            self._connection.write(run_id, files | {tags.ROW_FILE: json.dumps(row).encode()})
        return row

    def _describe(self, row: Row) -> None:
        text = bullets(row_notes(row))
        if uri := row["model_uri"]:
            page = views.model_page(self._writer.experiment_id, uri.removeprefix("models:/"))
            text = f"[The model and its .tflite files]({page}): `{uri}`\n\n{text}"
        for key, value in texts({"mlflow.note.content": text}).items():
            self._client.set_tag(row["run_id"], key, value, synchronous=True)

    def _params(self) -> dict[str, object]:
        params: dict[str, object] = {**self._cell}
        for part, settings in self._outcome.settings.items():
            if isinstance(settings, dict):
                settings = {key: value for key, value in settings.items() if key not in _NOT_PARAMS}
                params |= texts(settings, f"{part}.")
            else:
                params.setdefault(part, settings)
        return params

    def _log_dataset(self, run_id: str) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag

        manifest = self._outcome.manifest
        clips = [(clip.digest, clip.label, clip.fold) for clip in manifest.clips]
        profile = {
            "num_rows": len(clips),
            "classes": manifest.class_names,
            "folds": manifest.folds,
            "marks": self._row["marks"],
        }
        dataset = Dataset(
            name=run_name(self._cell["dataset"]),
            digest=digest(clips)[:8],
            source_type="code",
            source=json.dumps({"tags": self._row["credit"]}),
            profile=json.dumps(profile),
        )
        context = InputTag("mlflow.data.context", "evaluation")
        self._client.log_inputs(run_id, [DatasetInput(dataset, [context])])

    def _log_folds(self, run_id: str) -> Row:
        """Returns what the row says of the model that stands for it."""
        model_ids = []
        for result, figures in zip(self._outcome.folds, self._row["folds"], strict=True):
            place = {"fold": result.split.fold, "seed": result.seed}
            name = f"{_fold_name(result)}: {row_name(self._row)}"
            own = {tags.PARENT: run_id, "training_run": self._training_run(result)}
            with self._writer.open("fold", name, own) as child_id:
                metrics = {key: figures[key] for key in ("clips", *AVERAGED)}
                self._writer.log(child_id, self._cell | place, metrics)
                model_id = self._model(result.bundle_folder, child_id, _fold_name(result))
                self._attach(child_id, model_id, _fold_name(result))
                model_ids.append(model_id)
        model_id, trained_for = model_ids[0], _fold_name(self._outcome.folds[0])
        if final := self._outcome.final_bundle_folder:
            trained_for = tags.ALL_FOLDS
            model_id = self._model(final, run_id, trained_for)
        self._attach(run_id, model_id, trained_for)
        return {"model_uri": f"models:/{model_id}", "model_trained_for": trained_for}

    def _training_run(self, result: FoldResult) -> str | None:
        if not (training := result.training):
            return None
        key = digest(training.key)
        if earlier := self._writer.with_key(key):
            return earlier[0].info.run_id
        name = f"training {self._cell['model']}, {_fold_name(result)} ({self._cell['dataset']})"
        params = {
            key: value
            for key, value in self._params().items()
            if key.partition(".")[0] in ("dataset", "model", "protocol")
        }
        with self._writer.open("training", name, {tags.KEY: key}) as run_id:
            self._writer.log(
                run_id,
                params | {"fold": result.split.fold, "seed": result.seed},
                {"chosen_epoch": training.chosen_epoch, "training_s": training.seconds},
                # Under the row's key, a curve would pass for a test score in MLflow's table.
                {_curve_name(name): curve for name, curve in training.curves.items()},
            )
        return run_id

    def _model(self, folder: Path, run_id: str, trained_for: str) -> str:
        """Logged once, whichever platforms and rows use it."""
        bundle = load_bundle(folder)
        if model_id := self._connection.find_model(self._writer.experiment_id, bundle.digest):
            return model_id
        name = f"{candidate_name(self._row)}, {trained_for} ({self._cell['dataset']})"
        model = self._client.create_logged_model(
            self._writer.experiment_id,
            name=re.sub("[/:.%\"']", "_", run_name(name)),  # MLflow refuses these
            source_run_id=run_id,
            tags={tags.KEY: bundle.digest},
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
        own = [RunTag(tags.MODEL_ID, model_id), RunTag(tags.MODEL_TRAINED_FOR, trained_for)]
        self._client.log_batch(run_id, tags=own, synchronous=True)

    def _result_files(self) -> dict[str, bytes]:
        names = self._outcome.manifest.class_names
        counts = zip(names, self._row["confusion"], strict=True)
        confusion = [["label \\ answer", *names], *([name, *line] for name, line in counts)]
        files = {
            "predictions.csv": csv_bytes(prediction_lines(predict(self._outcome))),
            "confusion.csv": csv_bytes(confusion),
        }
        if self._outcome.timing:
            files["timing.json"] = json.dumps(asdict(self._outcome.timing)).encode()
        return files


def _fold_name(result: FoldResult) -> str:
    return f"fold {result.split.fold}, seed {result.seed}"


def _curve_name(name: str) -> str:
    return f"train_{name}" if name in AVERAGED else name
