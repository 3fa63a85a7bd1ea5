"""Which dataset a name or a path on the command line means."""

from pathlib import Path

from soundstudy.datasets.adapters.audacity import label_files
from soundstudy.datasets.listing import files_under, recordings_by_stem
from soundstudy.errors import InputError
from soundstudy.locations import expanded
from soundstudy.spec.catalogue import Catalogue, checked_version
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.spec.listing import is_yaml
from soundstudy.spec.study import load_study
from soundstudy.spec.yaml_files import read_mapping

# What only the folder of each published set holds.
_LANDMARKS = {
    "urbansound8k": "metadata/UrbanSound8K.csv",
    "esc50": "meta/esc50.csv",
    "esc10": "001 - Dog bark",
    "bdlib": "fold-[123]/airplane*",
    "urbansound": "data/*/[0-9]*.csv",
}


def identify(name_or_path: str) -> tuple[DatasetSettings, ...]:
    """A name in the catalogue comes before a folder of that name. A study file gives several."""
    catalogue, path = Catalogue(), expanded(name_or_path)
    looks_like_a_name = path.name == name_or_path and not path.suffix
    if name_or_path in catalogue.files("dataset") or (looks_like_a_name and not path.exists()):
        return (catalogue.dataset(name_or_path),)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. `study list` shows the named datasets.")
    if path.is_file() and is_yaml(path):
        content = checked_version(read_mapping(path))
        if "datasets" in content:
            return load_study(path).datasets
        return (catalogue.dataset({"name": path.stem} | content),)
    path = path.resolve()
    return (catalogue.dataset({**_layout(path), "path": path}),)


def _layout(path: Path) -> dict[str, str]:
    if not path.is_dir():
        return {"use": "csv"}
    for name, landmark in _LANDMARKS.items():
        if any(path.glob(landmark)):
            return {"use": name}
    files = list(files_under(path))
    recordings = recordings_by_stem(files).keys()
    if 2 * len(recordings & label_files(files).keys()) >= len(recordings) > 0:
        return {"use": "audacity", "unlabelled": "ignore"}
    return {"use": "folder"}
