"""Lists the recordings in which none of a dataset's classes occurs."""

from collections.abc import Iterator
from pathlib import Path

from soundstudy.audio.folders import files_under, real_path
from soundstudy.datasets.audio_files import recordings_by_stem
from soundstudy.datasets.classes import NO_CLASS
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import normalised


def is_other_sound(path: Path, root: Path, settings: DatasetSettings) -> bool:
    """Says whether `negatives` names this file, or one of its folders within the dataset's."""
    inside = [path, *path.parents][: len(path.relative_to(root).parts)]
    others = settings.other_sound
    return bool(others) and any(real_path(each) in others for each in inside)


def list_negatives(settings: DatasetSettings) -> Iterator[Clip]:
    """Yields each recording whole. Its kind is its folder, or itself if it is named alone."""
    for number, entry in enumerate(settings.negatives, 1):
        if not entry.exists():
            raise InputError(
                f"{entry}: not found. The `negatives` of dataset '{settings.name}' are files or "
                "folders, beside the study file or in the dataset's folder."
            )
        paths = [*recordings_by_stem(files_under(entry)).values()] if entry.is_dir() else [entry]
        if not paths:
            raise InputError(
                f"{entry}: holds no recordings. Add some, or remove it from `negatives`."
            )
        # Two entries may end in the same name, as north/ambience and south/ambience do.
        shares_name = sum(other.name == entry.name for other in set(settings.negatives)) > 1
        prefix = f"negatives-{number}" if shares_name else "negatives"
        for path in paths:
            name = f"{prefix}/{normalised(path.relative_to(entry.parent).as_posix())}"
            kind = name if path == entry else name.rpartition("/")[0]
            yield Clip(path, NO_CLASS, name=name, source=name, kind=kind, channel=settings.channel)
