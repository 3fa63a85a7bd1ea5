"""Finds the audio files in a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from soundstudy.errors import InputError
from soundstudy.text import normalised

# In order of preference, where one recording is there in several forms.
_USUAL = ".wav .wave .bwf .flac .aif .aiff .aifc .w64 .rf64 .caf .au .snd .ogg .oga .opus .mp3 .mp2"
# People often keep a converted copy beside these. The last two cannot be decoded; they are listed
# so that they are reported instead of passed over.
_OFTEN_CONVERTED = ".m4a .mp4 .aac .wma .amr .3gp .webm .mka .wv .ape .ac3 .wac .w4v"
AUDIO_SUFFIXES = (*_USUAL.split(), *_OFTEN_CONVERTED.split())
_LITTER = {
    *("__macosx", "icon\r"),
    *("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("lost+found", "@eadir"),
}


def real_path(path: Path) -> Path:
    """Follows links. Before Python 3.13, `resolve` raises an error for one that leads to itself."""
    return Path(os.path.realpath(path))


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def is_often_converted(path: Path) -> bool:
    return path.suffix.lower() in _OFTEN_CONVERTED.split()


def entries(folder: Path) -> list[Path]:
    """Lists a folder in order, without hidden files and what operating systems leave."""
    try:
        names = sorted(os.listdir(folder), key=normalised)  # noqa: PTH208
    except OSError as error:
        raise InputError(f"{folder}: cannot be read as a folder: {error.strerror}.") from error
    return [folder / n for n in names if not n.startswith(".") and n.lower() not in _LITTER]


def files_under(
    folder: Path,
    above: tuple[Path, ...] = (),
    on_error: Callable[[InputError], None] | None = None,
) -> Iterator[Path]:
    """Yields the files at any depth. It follows links, except those that lead back up.

    With `on_error`, a folder that cannot be read does not end the search.
    """
    real = real_path(folder)
    if real in above:
        return
    try:
        for path in entries(folder):
            if path.is_dir():
                yield from files_under(path, (*above, real), on_error)
            else:
                yield path
    except InputError as error:
        if not on_error:
            raise
        on_error(error)
