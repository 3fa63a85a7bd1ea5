"""Where a dataset is on this machine."""

import hashlib
from pathlib import Path

from soundstudy.datasets.listing import files_under, is_audio
from soundstudy.downloads import find, find_or_unpack
from soundstudy.errors import InputError
from soundstudy.hashing import file_digest
from soundstudy.locations import cache_folder, data_folders
from soundstudy.spec.dataset import DatasetSettings


def locate(settings: DatasetSettings, download: bool = True) -> Path:
    name = settings.name
    if settings.path:
        if not settings.path.exists():
            raise InputError(f"{settings.path}: not found. Correct the `path` of dataset '{name}'.")
        return settings.path.absolute()
    if found := find(settings.folders):
        return found
    if settings.source and download:
        return find_or_unpack(
            settings.folders,
            settings.source,
            settings.checksum,
            lambda folder: _check_audio(folder, settings),
        )
    if settings.folders:
        fetch = f"Run `study data fetch {name}`, or put" if settings.source else "Put"
        raise InputError(
            f"Dataset '{name}' is not on this machine. "
            f"{fetch} it in {data_folders()[0] / settings.folders[0]}, or give its `path`."
        )
    if settings.synthetic:
        return cache_folder() / "synthetic"
    raise InputError(f"Dataset '{name}' needs a path, as in {{use: {name}, path: my-sounds}}.")


def audio_checksum(folder: Path) -> str:
    """SHA-256 of a `sha256sum` listing of the audio files, sorted by relative path."""
    names = sorted(p.relative_to(folder).as_posix() for p in files_under(folder) if is_audio(p))
    lines = (f"{file_digest(folder / n)}  {n}\n" for n in names)
    return "sha256:" + hashlib.sha256("".join(lines).encode()).hexdigest()


def _check_audio(folder: Path, settings: DatasetSettings) -> None:
    if settings.audio_checksum and audio_checksum(folder) != settings.audio_checksum.lower():
        raise InputError(
            f"The audio in the archive of {settings.source} does not have checksum "
            f"{settings.audio_checksum}. Try again, or unpack a copy that you trust as "
            f"{data_folders()[0] / settings.folders[0]}"
        )
