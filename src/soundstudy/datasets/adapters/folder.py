"""Reads recordings that are sorted into a subfolder for each class."""

import re
from collections.abc import Iterator
from pathlib import Path

from soundstudy.audio.folders import entries, files_under, is_audio, is_often_converted
from soundstudy.datasets.audio_files import passed_over, stem_of
from soundstudy.datasets.negatives import is_other_sound
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import first_few

_SPLIT_NAME = re.compile(
    r"(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?)([ _-]?(set|data))?"
    r"|(fold|split)[ _-]?\d+",
    re.I,
)


def read_folder(root: Path, settings: DatasetSettings) -> Iterator[Clip | str]:
    """Each subfolder names a class, and holds its recordings at any depth."""
    top = [path for path in entries(root) if not _holds_other_sound(path, root, settings)]
    if loose := [path.name for path in top if is_audio(path) and not path.is_dir()]:
        raise InputError(
            f"{root}: these recordings have no class: {first_few(loose)}. Move each into a "
            "subfolder named after its class, or label them with `use: csv` or `use: audacity`."
        )
    files = {folder: list(files_under(folder)) for folder in top if folder.is_dir()}
    classes = [folder for folder, held in files.items() if any(map(is_audio, held))]
    _check_depth(root, classes)
    converted = []
    for folder in classes:
        audio = list(filter(is_audio, files[folder]))
        copies = {stem_of(path) for path in audio if not is_often_converted(path)}
        for path in audio:
            if is_often_converted(path) and stem_of(path) in copies:
                converted.append(path)
            else:
                yield Clip(path, folder.name)
    empty = [folder for folder in files if folder not in classes]
    others = [path for held in files.values() for path in held if not is_audio(path)]
    yield from passed_over(empty, root, "being folders without recordings")
    yield from passed_over(others, root, "having no audio extension")
    yield from passed_over(converted, root, "being there in another format too")


def _holds_other_sound(path: Path, root: Path, settings: DatasetSettings) -> bool:
    if not settings.other_sound:
        return False
    audio = list(filter(is_audio, files_under(path))) if path.is_dir() else [path]
    return bool(audio) and all(is_other_sound(each, root, settings) for each in audio)


def _check_depth(root: Path, classes: list[Path]) -> None:
    """Refuses a folder whose classes seem to lie one level further down."""
    splits = [folder.name for folder in classes if _SPLIT_NAME.fullmatch(folder.name)]
    if len(splits) > 1:  # one such name, as `train`, may well be a class
        raise InputError(
            f"{root}: the folders {first_few(splits)} look like parts of a split, but would be "
            "taken for classes. Make one folder for each class, or list the files in a `csv` "
            "dataset with a `fold` column. If they are classes, rename them."
        )
    if len(classes) == 1 and sum(path.is_dir() for path in entries(classes[0])) > 1:
        raise InputError(
            f"{root}: has only the class '{classes[0].name}', and a classifier needs two. "
            f"If the classes are the folders inside it, give {classes[0]} as the path."
        )
