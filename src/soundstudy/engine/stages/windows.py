"""Cuts clips into the PCM windows that runners are given."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soundstudy.agent.decisions import level_dbfs
from soundstudy.agent.windows import cut_windows
from soundstudy.engine.cache import Advance
from soundstudy.engine.ragged import Shards, map_file


@dataclass(frozen=True)
class ClipWindows:
    """Which clips to cut, and how."""

    pcm_shards: tuple[Path, ...]
    clip_digests: tuple[str, ...]
    window_samples: int
    hop_samples: int
    limit: int | None

    def __iter__(self) -> Iterator[NDArray[np.int16]]:
        shards = Shards(self.pcm_shards)
        for clip_digest in self.clip_digests:
            pcm = shards.arrays(clip_digest)[0]
            yield cut_windows(pcm, self.window_samples, self.hop_samples, self.limit)


def write_windows(folder: Path, advance: Advance, clips: ClipWindows) -> None:
    levels = []
    with (folder / "windows.bin").open("wb") as stream:
        for windows in clips:
            stream.writelines(window.data for window in windows)
            levels.append(level_dbfs(windows))
    np.save(folder / "counts.npy", np.array([len(clip) for clip in levels], np.int64))
    np.save(folder / "levels.npy", np.concatenate(levels))


def read_windows(folder: Path, window_samples: int) -> NDArray[np.int16]:
    return map_file(folder / "windows.bin", "=i2", [window_samples])


def read_counts(folder: Path) -> NDArray[np.int64]:
    return np.load(folder / "counts.npy")


def read_levels(folder: Path) -> NDArray[np.float32]:
    return np.load(folder / "levels.npy")
