"""Installs NumPy and a TFLite runtime into the agent's own folder. The system is left alone."""

from __future__ import annotations

import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path

from soundstudy.errors import UnavailableError

LONGEST_INSTALL_S = 1200


def requirements() -> list[str]:
    """LiteRT has no wheels for Python 3.9 or 32-bit systems."""
    if sys.version_info < (3, 10) or sys.maxsize < 2**32:
        return ["tflite-runtime", "numpy<2"]
    return ["ai-edge-litert", "numpy"]


def has_pip() -> bool:
    return importlib.util.find_spec("pip") is not None


def packages_folder(folder: Path) -> Path:
    """An upgrade of the system's Python gets a new one."""
    return folder / f"packages-{sysconfig.get_config_var('SOABI')}"


def activate(packages: Path) -> None:
    sys.path.insert(0, str(packages))
    importlib.invalidate_caches()


def install(packages: Path, pip_wheel: bytes, pulse: Callable[[], None]) -> None:
    """`packages` appears only when it is complete. `pip_wheel` serves a Python without pip."""
    # A folder of its own, since the pip of an agent that was killed may still be writing.
    prefix = f"{packages.name}.unfinished-"
    for abandoned in packages.parent.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=packages.parent))
    pip = ["-m", "pip"]
    if pip_wheel:
        (scratch / "pip.whl").write_bytes(pip_wheel)
        pip = [str(scratch / "pip.whl" / "pip")]
    options = ["--quiet", "--disable-pip-version-check", "--no-input", "--no-user"]
    options += ["--no-cache-dir", "--only-binary=:all:", "--target", str(scratch / "packages")]
    try:
        _run_pip([sys.executable, *pip, "install", *options, *requirements()], scratch, pulse)
        (scratch / "packages").rename(packages)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _run_pip(command: list[str], scratch: Path, pulse: Callable[[], None]) -> None:
    # /tmp may be a small RAM disk.
    environment = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0", "TMPDIR": str(scratch)}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        pip = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=scratch, env=environment
        )
        try:
            for _ in range(LONGEST_INSTALL_S):
                try:
                    pip.wait(1)
                    break
                except subprocess.TimeoutExpired:
                    pulse()
        finally:
            pip.kill()
        if pip.wait():
            log.seek(0)
            last_line = (log.read().strip().splitlines() or ["it did not finish"])[-1]
            raise UnavailableError(f"pip could not install {' '.join(requirements())}: {last_line}")
