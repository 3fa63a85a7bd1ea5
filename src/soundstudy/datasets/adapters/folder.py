"""A subfolder per class."""

from collections.abc import Iterator
from pathlib import Path

from soundstudy.datasets.listing import entries, files_under, is_audio, passed_over, some
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings


def read_folder(root: Path, settings: DatasetSettings) -> Iterator[Clip | str]:
    top = entries(root)
    if loose := [path.name for path in top if is_audio(path) and not path.is_dir()]:
        raise InputError(
            f"{root}: these recordings have no class: {some(loose)}. Move each into a subfolder "
            "named after its class, or label them with the `csv` or `audacity` dataset."
        )
    others, empty = [], []
    for folder in filter(Path.is_dir, top):
        files = list(files_under(folder))
        yield from (Clip(path, folder.name) for path in files if is_audio(path))
        others += [path for path in files if not is_audio(path)]
        if not any(map(is_audio, files)):
            empty.append(folder)
    yield from passed_over(empty, root, "being folders without recordings")
    yield from passed_over(others, root, "having no audio extension")
