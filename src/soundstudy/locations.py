"""Where shipped files, the catalogue's files, data and the cache are."""

import filecmp
import os
from pathlib import Path
from typing import Literal

import platformdirs

_PACKAGE = Path(__file__).resolve().parent
Kind = Literal["dataset", "model", "platform", "environment"]
KINDS: tuple[Kind, ...] = ("dataset", "model", "platform", "environment")


def expanded(path: str | os.PathLike[str]) -> Path:
    """Expands a `~` only if it names a home folder, as a recording may be called `~take.wav`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def shipped(folder: str) -> Path:
    """Returns a folder of the catalogue, `studies` or `firmware`, in a wheel or a checkout."""
    packaged = _PACKAGE / "shipped"
    return (packaged if packaged.is_dir() else _PACKAGE.parents[1]) / folder


def cache_folder() -> Path:
    """Returns `STUDY_CACHE`, or else the user's cache folder."""
    named = os.environ.get("STUDY_CACHE")
    return expanded(named or platformdirs.user_cache_path("soundstudy")).absolute()


def download_folder() -> Path:
    return cache_folder() / "data"


def data_folders() -> list[Path]:
    """Returns the folders in which datasets and pretrained weights are looked up, in order."""
    named = os.environ.get("STUDY_DATA")
    if not named:
        return [download_folder()]
    return [expanded(named).absolute(), download_folder()]


def catalogue_files(kind: Kind, own_folder: Path = Path()) -> dict[str, list[Path]]:
    """Returns each name's files. The user's own comes before a shipped one of the same name."""
    found: dict[str, list[Path]] = {}
    for folder in (own_folder / f"{kind}s", shipped(f"{kind}s")):
        for path in _yaml_files(folder):
            same_name = found.setdefault(path.stem, [])
            if not any(_same_content(path, other) for other in same_name):
                same_name.append(path)
    return dict(sorted(found.items()))


def named_studies() -> dict[str, Path]:
    """Returns the shipped studies, and those in ./studies."""
    folders = (shipped("studies"), Path("studies"))
    return {path.stem: path for folder in folders for path in _yaml_files(folder)}


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def _yaml_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if is_yaml(path))


def _same_content(path: Path, other: Path) -> bool:
    try:
        return filecmp.cmp(path, other, shallow=False)
    except OSError:
        return False  # whoever uses the file is told what is wrong with it
