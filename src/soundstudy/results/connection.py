"""A connection to the MLflow store, whose failures are quick and free of credentials."""

import json
import logging
import os
import platform
import re
import sqlite3
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from soundstudy.errors import InputError, UnavailableError
from soundstudy.hashing import digest
from soundstudy.locations import cache_folder
from soundstudy.plain_text import one_line
from soundstudy.results import sqlite_store, tags
from soundstudy.results.address import DEFAULT_FOLDER, Address, configure_mlflow

_DATABASE_SCHEMES = ("postgresql", "mysql", "mssql")


class Connection:
    def __init__(self, address: Address, create: bool) -> None:
        self.address = address
        if address.database and not create and not _is_built(address.database):
            raise InputError(
                f"No results here: {address} does not exist. Run a study in this folder first, "
                "or name another store in MLFLOW_TRACKING_URI."
            )
        configure_mlflow()
        with self.guarded():
            from mlflow import MlflowClient

            logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())
            try:
                self._prepare()
                self.client: Any = MlflowClient(address.uri)
            except (ImportError, ValueError) as error:  # no driver, or an unreadable address
                raise self._unavailable(error) from None

    @property
    def artifact_location(self) -> str | None:
        """For a new experiment. A server knows its own."""
        if self.address.database or self.address.uri.startswith(_DATABASE_SCHEMES):
            database = self.address.database or DEFAULT_FOLDER.absolute() / "mlflow.db"
            return sqlite_store.artifact_location(database)
        return None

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
        """Held while writing, so that studies on this machine never log one thing twice."""
        if database := self.address.database:
            return FileLock(database.with_name(f"{database.name}.lock"))
        return FileLock(cache_folder() / "mlflow" / f"{digest(str(self.address))}.lock")

    @property
    def lock_name(self) -> str:
        """Equal for all writers that take the same lock."""
        return "database" if self.address.database else digest(platform.node(), cache_folder())

    def runs(self, experiment_id: str, condition: str) -> list[Any]:
        """Newest first, without deleted ones."""
        found: list[Any] = []
        token = None
        while True:
            page = self.client.search_runs([experiment_id], condition, page_token=token)
            found += page
            if not (token := page.token):
                return found

    def complete_runs(self, experiment_id: str, kind: str) -> list[Any]:
        return list(filter(is_complete, self.runs(experiment_id, f"tags.{tags.KIND} = '{kind}'")))

    def find_model(self, experiment_id: str, key: str) -> str | None:
        found = self.client.search_logged_models([experiment_id], f"tags.`{tags.KEY}` = '{key}'")
        ready = (model.model_id for model in found if model.status == "READY")
        return next(filter(self.has_model, ready), None)

    def has_model(self, model_id: str) -> bool:
        """False once it, or its files, are deleted."""
        from mlflow.artifacts import list_artifacts
        from mlflow.exceptions import MlflowException

        try:
            location = self.client.get_logged_model(model_id).artifact_location
            return bool(list_artifacts(location, tracking_uri=self.address.uri))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    def read_json(self, run: Any, name: str) -> Any:
        """One of a run's artifacts, or None if it is lost."""
        from mlflow.exceptions import MlflowException

        try:
            return json.loads(self._read(run, name))
        except (MlflowException, OSError, ValueError):
            self.client.get_run(run.info.run_id)  # raises if it is the store that is lost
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
                        sqlite_store.create(database)
            sqlite_store.follow_move(database)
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
