"""Finds which dataset a name or a path means, and where it is on this machine."""

import hashlib
from pathlib import Path

from soundstudy.audio.folders import files_under, is_audio
from soundstudy.datasets.audio_files import recordings_by_stem
from soundstudy.datasets.label_files.long_recordings import label_files
from soundstudy.datasets.label_files.raven import is_selection_table
from soundstudy.downloads import find, find_or_unpack
from soundstudy.errors import InputError
from soundstudy.hashing import file_digest
from soundstudy.locations import cache_folder, data_folders, expanded, is_yaml
from soundstudy.spec.catalogue import Catalogue, checked_version
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.spec.study import StudyOptions, load_study
from soundstudy.spec.yaml_files import read_mapping

# What only the folder of each published set holds.
_LANDMARKS = {
    "urbansound8k": "metadata/UrbanSound8K.csv",
    "esc50": "meta/esc50.csv",
    "esc10": "001 - Dog bark",
    "bdlib": "fold-[123]/airplane*",
    "urbansound": "data/*/[0-9]*.csv",
}


def locate(settings: DatasetSettings, download: bool = True) -> Path:
    """Returns the dataset's folder or table, after downloading it if need be."""
    name = settings.name
    if settings.path:
        if not settings.path.exists():
            raise InputError(f"{settings.path}: not found. Correct the `path` of dataset '{name}'.")
        return settings.path.absolute()
    if found := find(settings.folders):
        return found
    if settings.addresses and download:
        return find_or_unpack(
            settings.folders,
            settings.addresses,
            settings.checksum,
            lambda folder: _check_audio(folder, settings),
        )
    if settings.folders:
        fetch = f"Run `study data fetch {name}`, or put" if settings.addresses else "Put"
        raise InputError(
            f"Dataset '{name}' is not on this machine. "
            f"{fetch} it in {data_folders()[0] / settings.folders[0]}, or give its `path`."
        )
    if settings.synthetic:
        return cache_folder() / "synthetic"
    raise InputError(f"Dataset '{name}' needs a path, as in {{use: {name}, path: my-sounds}}.")


def audio_checksum(folder: Path) -> str:
    """Returns the SHA-256 of a `sha256sum` listing of the audio files, sorted by relative path."""
    names = sorted(p.relative_to(folder).as_posix() for p in files_under(folder) if is_audio(p))
    lines = (f"{file_digest(folder / n)}  {n}\n" for n in names)
    return "sha256:" + hashlib.sha256("".join(lines).encode()).hexdigest()


def _check_audio(folder: Path, settings: DatasetSettings) -> None:
    if settings.audio_checksum and audio_checksum(folder) != settings.audio_checksum.lower():
        raise InputError(f"the audio in it does not have checksum {settings.audio_checksum}")


def identify(name_or_path: str) -> tuple[tuple[DatasetSettings, ...], StudyOptions]:
    """Returns the datasets that a name, a folder, a table or a YAML file stands for.

    They come with the options of their study, or else with the default ones. A name in the
    catalogue comes before a folder of that name.
    """
    catalogue = Catalogue()
    path = expanded(name_or_path)
    defaults = StudyOptions.model_validate({"name": "check"})
    looks_like_a_name = path.name == name_or_path and not path.suffix
    if name_or_path in catalogue.files("dataset") or (looks_like_a_name and not path.exists()):
        return (catalogue.dataset(name_or_path),), defaults
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. `study list` shows the named datasets.")
    if path.is_file() and is_yaml(path):
        content = checked_version(read_mapping(path))
        if "datasets" in content:
            study = load_study(path)
            return study.datasets, study.options
        return (catalogue.dataset({"name": path.stem} | content),), defaults
    path = path.resolve()
    return (catalogue.dataset({**_layout(path), "path": path}),), defaults


def _layout(path: Path) -> dict[str, str]:
    """Guesses the entry that reads a folder or a table."""
    raven = {"use": "raven", "unlabelled": "ignore"}
    if not path.is_dir():
        is_raven = path.suffix.lower() == ".txt" and is_selection_table(path)
        return raven if is_raven else {"use": "csv"}
    for name, landmark in _LANDMARKS.items():
        if any(path.glob(landmark)):
            return {"use": name}
    files = list(files_under(path))
    recordings = recordings_by_stem(files).keys()
    texts = label_files(files)
    tables = {stem for stem, text in texts.items() if is_selection_table(text)}
    by_audacity = recordings & (texts.keys() - tables)
    # Audacity's adapter reads Raven's tables too.
    if by_audacity and (tables or 2 * len(by_audacity) >= len(recordings)):
        return {"use": "audacity", "unlabelled": "ignore"}
    return raven if tables else {"use": "folder"}
