"""The files that are sent to a Linux device: soundstudy's own sources, and pip."""

import io
import sysconfig
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import soundstudy

_PACKAGE = Path(soundstudy.__file__).parent
AGENT_FILES = (
    "__init__.py",
    "errors.py",
    "processes.py",
    "records/*.py",
    "inference/*.py",
    "agent/*.py",
)


def sources(*patterns: str) -> dict[str, bytes]:
    """Returns the matching files by their paths from the folder that holds the package."""
    paths = sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern))
    return {path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes() for path in paths}


@cache
def agent_archive() -> bytes:
    """Returns a zip file that Python can import from. Equal sources give equal bytes."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, source in sources(*AGENT_FILES).items():
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def pip_wheel() -> bytes:
    """Returns the pip that this Python would put in a new environment, if it has one."""
    ensurepip = find_spec("ensurepip")
    folders = [sysconfig.get_config_var("WHEEL_PKG_DIR")]
    if ensurepip and ensurepip.origin:
        folders.append(Path(ensurepip.origin).with_name("_bundled"))
    wheels = [wheel for folder in folders if folder for wheel in Path(folder).glob("pip-*.whl")]
    return wheels[0].read_bytes() if wheels else b""
