"""Writing one MLflow run so that it is either whole or gone."""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from soundstudy.hashing import digest
from soundstudy.plain_text import one_line, utf_8
from soundstudy.results import tags
from soundstudy.results.connection import Connection, is_complete
from soundstudy.results.rows import FORMAT_VERSION

# A run is open only while it is written. Another machine's is abandoned if it is this old.
ABANDONED_AFTER_MS = 15 * 60 * 1000
_MAX_KEY_CHARACTERS = 200
_MAX_NAME_CHARACTERS = 230
_MAX_VALUE_CHARACTERS = 5000


@dataclass(frozen=True)
class RunWriter:
    """Used under the connection's lock."""

    connection: Connection
    experiment_id: str
    common_tags: Mapping[str, object]

    @contextmanager
    def open(
        self, kind: str, name: str, run_tags: Mapping[str, object], status: str = "FINISHED"
    ) -> Iterator[str]:
        own = {
            tags.KIND: kind,
            tags.FORMAT_VERSION: FORMAT_VERSION,
            tags.LOCK: self.connection.lock_name,
        }
        client = self.connection.client
        run = client.create_run(
            self.experiment_id,
            tags=texts({**self.common_tags, **run_tags, **own}),
            run_name=run_name(name),
        )
        try:
            yield run.info.run_id
        except KeyboardInterrupt:
            with suppress(Exception):
                self._discard(run.info.run_id)
            raise
        client.set_terminated(run.info.run_id, status)

    def log(
        self,
        run_id: str,
        params: Mapping[str, object],
        metrics: Mapping[str, object],
        curves: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        """Of `metrics`, the numbers are logged. A curve's steps count from 1."""
        from mlflow.entities import Metric, Param

        now_ms = int(1000 * time.time())
        points = [(key, value, 0) for key, value in metrics.items()] + [
            (key, value, step)
            for key, curve in (curves or {}).items()
            for step, value in enumerate(curve, 1)
        ]
        self.connection.client.log_batch(
            run_id,
            params=[Param(key, value) for key, value in texts(params).items()],
            metrics=[
                Metric(safe_key(key), float(value), now_ms, step)
                for key, value, step in points
                if isinstance(value, int | float) and math.isfinite(value)
            ],
            synchronous=True,
        )

    def with_key(self, key: str) -> list[Any]:
        runs = self.connection.runs(self.experiment_id, f"tags.`{tags.KEY}` = '{key}'")
        return list(filter(is_complete, runs))

    def discard_abandoned(self) -> None:
        """Closes and deletes what a killed study, or a lost server, left half written."""
        for run in self.connection.runs(self.experiment_id, "attributes.status = 'RUNNING'"):
            lock_name = run.data.tags.get(tags.LOCK)
            is_old = 1000 * time.time() - run.info.start_time > ABANDONED_AFTER_MS
            # A live writer would be holding the lock that is ours now.
            if lock_name == self.connection.lock_name or (lock_name and is_old):
                self._discard(run.info.run_id)

    def _discard(self, run_id: str) -> None:
        client = self.connection.client
        for child in self.connection.runs(self.experiment_id, f"tags.`{tags.PARENT}` = '{run_id}'"):
            self._discard(child.info.run_id)
        for model in client.search_logged_models(
            [self.experiment_id], f"source_run_id = '{run_id}'"
        ):
            if model.status != "READY":
                client.delete_logged_model(model.model_id)
        if client.get_run(run_id).info.lifecycle_stage == "active":
            client.set_terminated(run_id, "KILLED")
            client.delete_run(run_id)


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
