"""An SQLite store with its artifacts beside it, which stays whole when killed, copied or moved."""

import sqlite3
from contextlib import closing
from pathlib import Path

from soundstudy.drafts import draft_of
from soundstudy.results import tags
from soundstudy.results.address import sqlite_address

# An experiment's tag. It holds the artifact location that the store's paths were written for.
ARTIFACTS_TAG = "soundstudy.artifacts"
_BUSY_TIMEOUT_S = 30
_PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}


def artifact_location(database: Path) -> str:
    return (database.parent / "artifacts").as_uri()


def create(database: Path) -> None:
    """Under another name first, since MLflow cannot open a half-built schema."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with draft_of(database) as draft:
        SqlAlchemyStore(sqlite_address(draft).uri, artifact_location(database)).engine.dispose()


def follow_move(database: Path) -> None:
    """MLflow keeps absolute artifact paths, and has no call that changes them."""
    here = artifact_location(database)
    with closing(sqlite3.connect(database, timeout=_BUSY_TIMEOUT_S)) as connection, connection:
        moved = connection.execute(
            "SELECT experiment_id, value FROM experiment_tags WHERE key = ? AND value != ?",
            (ARTIFACTS_TAG, here),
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
                (here, ARTIFACTS_TAG, experiment_id),
            )


def finished_run(database: Path, run_id: str) -> tuple[dict[str, str], Path] | None:
    """A run's tags and its model's folder, without the seconds that MLflow takes to start.

    None for anything out of the ordinary, which MLflow's client then finds or explains.
    """
    address = f"{database.as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, _BUSY_TIMEOUT_S, uri=True)) as connection:
            run_tags = dict(
                connection.execute(
                    "SELECT key, value FROM tags JOIN runs USING (run_uuid) "
                    "WHERE run_uuid = ? AND status = 'FINISHED'",
                    (run_id,),
                )
            )
            model = connection.execute(
                "SELECT model_id FROM logged_models "
                "WHERE model_id = ? AND lifecycle_stage = 'active'",
                (run_tags.get(tags.MODEL_ID),),
            ).fetchone()
    except sqlite3.Error:
        return None
    return model and (run_tags, database.parent / "artifacts" / "models" / model[0] / "artifacts")
