"""Where the MLflow store is, and how to name it without giving away its credentials."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

DEFAULT_FOLDER = Path("mlflow")

# Each yields to the user's own value. MLflow would retry a lost server for four minutes.
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_SQLITE = re.compile(r"sqlite(?:\+\w+)?:///([^?]+)")


@dataclass(frozen=True)
class Address:
    uri: str = field(repr=False)

    @property
    def database(self) -> Path | None:
        """The file of an SQLite store."""
        found = _SQLITE.match(self.uri)
        return Path(unquote(found[1])) if found else None

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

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
    named = Address(os.environ.get("MLFLOW_TRACKING_URI", "").strip())
    if named.uri and not named.database:
        return named
    return sqlite_address(named.database or DEFAULT_FOLDER / "mlflow.db")


def sqlite_address(database: Path) -> Address:
    # MLflow keeps one connection for each URI, so a relative one would outlive a change of folder.
    path = database.resolve().as_posix()
    return Address("sqlite:///" + re.sub(r"[%?]", lambda found: quote(found[0]), path))


def configure_mlflow() -> None:
    """Call before importing MLflow."""
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
