"""Finds the MLflow store and connects to it. Failures are quick, and show no password."""

import json
import logging
import os
import platform
import re
import sqlite3
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from filelock import FileLock
from platformdirs import user_data_path

from soundstudy.atomic_writes import replacing_file
from soundstudy.errors import InputError, UnavailableError
from soundstudy.hashing import digest
from soundstudy.locations import cache_folder, expanded
from soundstudy.text import one_line

DEFAULT_FOLDER = Path("mlflow")
ROW_FILE = "row.json"  # a row before comparison, with the evidence for its intervals
ROWS_FILE = "rows.json"  # a report's rows
PREDICTIONS_FILE = "predictions.csv"
STUDY_FILE = "study.resolved.json"  # its paths are relative, so that a colleague can run it
DATASET_FILE = "dataset.json"  # a row's dataset, with the paths at which its sound was read

# Each yields to the user's own value. MLflow would retry a lost server for four minutes.
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_SQLITE = re.compile(r"sqlite(?:\+\w+)?:///([^?]+)")
_DATABASE_SCHEMES = ("postgresql", "mysql", "mssql")
_ROOT_VARIABLE = "MLFLOW_DEFAULT_ARTIFACT_ROOT"  # `mlflow server` reads it for the same purpose
_BUSY_TIMEOUT_S = 30
_PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}


class Tag:
    """The tags by which soundstudy finds its own runs."""

    KIND = "kind"  # row, fold, training or report
    LATEST = "latest"  # "true" on the rows and the report of the study's latest run
    STATUS = "status"
    KEY = "soundstudy.key"  # of a run's inputs
    FORMAT_VERSION = "soundstudy.format_version"
    LOCK = "soundstudy.lock"  # the one that the run's writer held
    OPENED = "soundstudy.opened_ms"  # when it was logged; its own start is earlier by its duration
    MODEL_ID = "soundstudy.model_id"
    MODEL_TRAINED_FOR = "soundstudy.model_trained_for"
    LATEST_REPORT = "soundstudy.latest_report"  # on the experiment
    PARENT = "mlflow.parentRunId"
    ARTIFACTS = "soundstudy.artifacts"  # on the experiment: where its paths were written for


@dataclass(frozen=True)
class Address:
    """A store's URI. As text, it leaves out passwords."""

    uri: str = field(repr=False)

    @property
    def database(self) -> Path | None:
        """Returns the file of an SQLite store."""
        found = _SQLITE.match(self.uri)
        return Path(unquote(found[1])) if found else None

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def artifact_root(self) -> str | None:
        """Returns where a new experiment keeps its files. A server knows its own place."""
        if self.database:
            return artifact_location(self.database)
        if not self.uri.startswith(_DATABASE_SCHEMES):
            return None
        named = os.environ.get(_ROOT_VARIABLE, "").strip()
        if "://" in named:
            return named
        # The cache would not do: it may be deleted at any time.
        folder = expanded(named) if named else user_data_path("soundstudy") / "artifacts"
        if not folder.is_absolute():
            raise InputError(
                f"{_ROOT_VARIABLE}={named} would be another place from each folder. "
                "Give an absolute path, or a URI such as s3://bucket/artifacts."
            )
        return folder.as_uri()

    @property
    def has_secrets(self) -> bool:
        return not self.database and ("@" in self.uri or "?" in self.uri)

    def __str__(self) -> str:
        if self.database:
            return str(self.database)
        # Up to the last @, since passwords are often pasted in unescaped.
        scheme, separator, rest = self.uri.partition("://")
        if not separator:
            scheme, rest = "", scheme
        if re.search(r"\?[^@]*=.*@", rest):
            return f"{scheme}{separator}…"
        return scheme + separator + rest.rpartition("@")[2].partition("?")[0]


def store_address() -> Address:
    """Returns the store that MLFLOW_TRACKING_URI names, or the one in the working folder."""
    named = Address(os.environ.get("MLFLOW_TRACKING_URI", "").strip())
    if named.uri and not named.database:
        return named
    return sqlite_address(named.database or DEFAULT_FOLDER / "mlflow.db")


def sqlite_address(database: Path) -> Address:
    # MLflow keeps one connection for each URI, so a relative one would outlive a change of folder.
    path = database.resolve().as_posix()
    return Address("sqlite:///" + re.sub(r"[%?]", lambda found: quote(found[0]), path))


class Connection:
    """MLflow's client, with the searches and file transfers that are built on it."""

    def __init__(self, address: Address, create: bool) -> None:
        self.address = address
        if address.database and not create and not _is_built(address.database):
            raise InputError(
                f"No results here: {address} does not exist. Run a study in this folder first, "
                "or name another store in MLFLOW_TRACKING_URI."
            )
        for name, value in _MLFLOW_DEFAULTS.items():  # MLflow reads some when it is imported
            os.environ.setdefault(name, value)
        with self.guarded():
            from mlflow import MlflowClient

            logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())
            try:
                self._prepare()
                self.client: Any = MlflowClient(address.uri)
            except (ImportError, ValueError) as error:  # no driver, or an unreadable address
                raise self._unavailable(error) from None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Turns the store's failures into UnavailableError."""
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import SQLAlchemyError

        try:
            yield
        except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError) as error:
            raise self._unavailable(error) from None  # a traceback would show the URI

    def lock(self) -> FileLock:
        """Returns the writers' lock, so that studies on this machine never log one thing twice."""
        if database := self.address.database:
            return FileLock(database.with_name(f"{database.name}.lock"))
        return FileLock(cache_folder() / "mlflow" / f"{digest(str(self.address))}.lock")

    @property
    def lock_name(self) -> str:
        """A name that is equal for all writers that take the same lock."""
        return "database" if self.address.database else digest(platform.node(), cache_folder())

    def runs(self, experiment_id: str, condition: str) -> list[Any]:
        """Returns the matching runs, the last to be logged first, and without deleted ones."""
        found: list[Any] = []
        token = None
        while True:
            page = self.client.search_runs(
                [experiment_id], condition, order_by=["end_time DESC"], page_token=token
            )
            found += page
            if not (token := page.token):
                return found

    def complete_runs(self, experiment_id: str, kind: str) -> list[Any]:
        return list(filter(is_complete, self.runs(experiment_id, f"tags.{Tag.KIND} = '{kind}'")))

    def find_model(self, experiment_id: str, key: str) -> str | None:
        found = self.client.search_logged_models([experiment_id], f"tags.`{Tag.KEY}` = '{key}'")
        ready = (model.model_id for model in found if model.status == "READY")
        return next(filter(self.has_model, ready), None)

    def has_model(self, model_id: str) -> bool:
        """Returns False once the model, or its files, are deleted."""
        from mlflow.artifacts import list_artifacts
        from mlflow.exceptions import MlflowException

        try:
            location = self.client.get_logged_model(model_id).artifact_location
            return bool(list_artifacts(location, tracking_uri=self.address.uri))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    def read(self, run: Any, name: str) -> bytes | None:
        """Returns one of a run's artifacts, or None if it is lost."""
        from mlflow.exceptions import MlflowException

        try:
            return self._read(run, name)
        except (MlflowException, OSError):
            self.client.get_run(run.info.run_id)  # raises if it is the store that is lost
            return None

    def read_json(self, run: Any, name: str) -> Any:
        """Returns None also for a file that is damaged."""
        try:
            return json.loads(self.read(run, name) or b"null")
        except ValueError:
            return None

    def write(self, run_id: str, files: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, data in files.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(data)
            self.client.log_artifacts(run_id, folder)

    @contextmanager
    def downloaded(self, location: str) -> Iterator[Path]:
        # Not by run: MLflow's client remembers where a run's files were, even after a move.
        from mlflow.artifacts import download_artifacts

        with tempfile.TemporaryDirectory() as folder:
            yield Path(download_artifacts(location, dst_path=folder, tracking_uri=self.address.uri))

    def _read(self, run: Any, name: str) -> bytes:
        if self.address.is_server and run.info.artifact_uri.startswith(("file:", "/")):
            # The path is on the server's disk, where MLflow's client would not look.
            from mlflow.utils.credentials import get_default_host_creds
            from mlflow.utils.rest_utils import http_request

            query = {"run_uuid": run.info.run_id, "path": name}
            credentials = get_default_host_creds(self.address.uri)
            response = http_request(credentials, "/get-artifact", "GET", params=query)
            response.raise_for_status()
            return response.content
        with self.downloaded(f"{run.info.artifact_uri}/{name}") as path:
            return path.read_bytes()

    def _prepare(self) -> None:
        if database := self.address.database:
            if not _is_built(database):
                database.parent.mkdir(parents=True, exist_ok=True)
                with self.lock():
                    if not _is_built(database):
                        create(database)
            follow_move(database)
        elif self.address.uri.startswith(_DATABASE_SCHEMES):
            from sqlalchemy import NullPool, create_engine

            # MLflow itself would try for 100 seconds.
            create_engine(self.address.uri, poolclass=NullPool).connect().close()

    def _unavailable(self, error: Exception) -> UnavailableError:
        text = one_line(str(error))
        status = re.search(r"error code (\d{3})\b", text)
        if status:
            cause = f"it answers with HTTP status {status[1]}"
        elif re.search(r"Max retries|timeout|[Cc]onnection", text):
            cause = "it does not answer"
        elif self.address.has_secrets and isinstance(error, ValueError):
            cause = "its address cannot be read; in a password, write signs such as [ as %5B"
        elif self.address.has_secrets and not isinstance(error, ImportError):
            cause = type(error).__name__  # its text may hold any part of the URI
        else:
            cause = textwrap.shorten(text, 300, placeholder=" …").rstrip(".")
        way_out = "Check the file and its disk" if self.address.database else "Check it"
        return UnavailableError(
            f"The MLflow store at {self.address} cannot be used: {cause}. {way_out}, "
            "or name another in MLFLOW_TRACKING_URI."
        )


def is_complete(run: Any) -> bool:
    return run.info.status in ("FINISHED", "FAILED")


def _is_built(database: Path) -> bool:
    return database.is_file() and database.stat().st_size > 0


def artifact_location(database: Path) -> str:
    return (database.parent / "artifacts").as_uri()


def create(database: Path) -> None:
    """Builds a store under another name first, since MLflow cannot open a half-built schema."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing_file(database) as draft:
        SqlAlchemyStore(sqlite_address(draft).uri, artifact_location(database)).engine.dispose()


def follow_move(database: Path) -> None:
    """Updates the artifacts' paths after the store's folder has moved.

    MLflow keeps them as absolute paths, and has no call that changes them.
    """
    here = artifact_location(database)
    with closing(sqlite3.connect(database, timeout=_BUSY_TIMEOUT_S)) as connection, connection:
        moved = connection.execute(
            "SELECT experiment_id, value FROM experiment_tags WHERE key = ? AND value != ?",
            (Tag.ARTIFACTS, here),
        ).fetchall()
        for experiment_id, there in moved:
            for table, column in _PATH_COLUMNS.items():
                connection.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:there) + 1) "
                    f"WHERE experiment_id = :id AND substr({column}, 1, length(:there)) = :there",
                    {"here": here, "there": there, "id": experiment_id},
                )
            connection.execute(
                "UPDATE experiment_tags SET value = ? WHERE key = ? AND experiment_id = ?",
                (here, Tag.ARTIFACTS, experiment_id),
            )
