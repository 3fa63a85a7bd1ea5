"""Which software and which commit made a result."""

import platform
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


@cache
def git_commit(folder: Path) -> str | None:
    """Of the repository that holds the folder; it ends in `-dirty` if tracked files differ."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        answer = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return answer.stdout.strip() or None
