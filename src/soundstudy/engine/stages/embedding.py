"""Caches a backbone's embeddings of one recording, so that `study find` can search it again."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soundstudy.engine.cache.entries import Advance
from soundstudy.errors import InputError
from soundstudy.inference.pipeline import keep_freed_memory
from soundstudy.inference.windows import SILENCE_DBFS, level_dbfs, timed_windows
from soundstudy.models.pretrained.backbone import Backbone

_WINDOWS, _ROOTS = "windows.bin", "roots.bin"
_WINDOW = np.dtype([("start_s", "f8"), ("end_s", "f8"), ("level_dbfs", "f4")])
_VALUES_A_READ = 2**18


def embed_recording(
    folder: Path,
    advance: Advance,
    path: Path,
    threads: int,
    backbone: Backbone,
    channel: int | None,
) -> None:
    """Saves the embeddings of all but silent windows, as square roots, which compare better."""
    from soundstudy.audio.decode import stream_pcm

    keep_freed_memory()
    frontend = backbone.frontend
    has_sound = False
    pcm = stream_pcm(path, frontend.sample_rate_hz, channel=channel)
    with (folder / _WINDOWS).open("wb") as windows, (folder / _ROOTS).open("wb") as roots:
        for batch in timed_windows(pcm, frontend.window_samples, frontend.window_samples):
            has_sound = True
            described = np.empty(len(batch.windows), _WINDOW)
            described["start_s"] = batch.starts / frontend.sample_rate_hz
            described["end_s"] = batch.ends / frontend.sample_rate_hz
            described["level_dbfs"] = level_dbfs(batch.windows)
            heard = described["level_dbfs"] > SILENCE_DBFS
            if heard.any():
                values = backbone.embed(batch.windows[heard])
                windows.write(described[heard].tobytes())
                roots.write(np.copysign(np.sqrt(abs(values)), values).astype("f2").tobytes())
    if not has_sound:
        raise InputError(f"{path}: holds no sound.")


def read_windows(folder: Path) -> NDArray[np.void]:
    """Returns each window's `start_s`, `end_s` and `level_dbfs`."""
    return np.fromfile(folder / _WINDOWS, _WINDOW)


def read_roots(folder: Path) -> Iterator[NDArray[np.float32]]:
    """Yields the signed square roots of the windows' embeddings, some rows at a time."""
    window_count = (folder / _WINDOWS).stat().st_size // _WINDOW.itemsize
    if not window_count:
        return
    width = (folder / _ROOTS).stat().st_size // (2 * window_count)
    with (folder / _ROOTS).open("rb") as file:
        while len(values := np.fromfile(file, "f2", _VALUES_A_READ // width * width)):
            yield values.astype(np.float32).reshape(-1, width)
