"""Which software and which commit made a result."""

import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

PACKAGES = (
    "soundstudy",
    "tensorflow",
    "keras",
    "ai-edge-litert",
    "numpy",
    "librosa",
    "soxr",
    "ziglang",
    "unicorn",
    "mlflow",
)


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def git_commit(folder: Path) -> str | None:
    """Of the repository that holds the folder; it ends in `-dirty` if tracked files differ."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        answer = subprocess.run(command, cwd=folder, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    commit = re.search(rb"^# branch\.oid ([0-9a-f]+)$", answer.stdout, re.MULTILINE)
    is_dirty = any(not line.startswith(b"#") for line in answer.stdout.splitlines())
    return commit[1].decode() + "-dirty" * is_dirty if commit else None
