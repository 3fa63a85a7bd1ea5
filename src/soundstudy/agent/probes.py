"""Reads what a system says of itself. Whatever it lacks is the empty text."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

ROOT = Path("/")


def file_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def command_text(*command: str) -> str:
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if result.returncode else result.stdout.decode(errors="replace").strip()


def field(text: str, name: str) -> str:
    """From the first line of the form `name: value` or `name=value`."""
    found = re.search(rf"^{name}[ \t]*[:=](.*)$", text, re.MULTILINE)
    return " ".join(found[1].split()).strip('"') if found else ""
