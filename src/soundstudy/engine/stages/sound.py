"""Decodes shards of clips, extracts their features and cuts them into windows."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from soundstudy.engine.cache.entries import Advance
from soundstudy.engine.cache.shards import Blocks, Shards, write_shard
from soundstudy.errors import StudyError
from soundstudy.inference.windows import Pcm, level_dbfs, timed_windows
from soundstudy.models.family import Extractor
from soundstudy.records.manifest import Clip

Stamps = dict[Path, int]  # when each file was last changed

_EXTRACTED_AT_ONCE_SAMPLES = 2**21
_SCORED_AT_ONCE_BYTES = 48 * 2**20
_SILENT = np.zeros(1, np.int16)


def stamps_of(paths: Iterable[Path]) -> Stamps:
    return {path: path.stat().st_mtime_ns for path in paths}


def check_unchanged(stamps: Stamps) -> None:
    """Stops if a file has changed, since its new sound would be cached under the old digest."""
    for path, stamp in stamps_of(stamps).items():
        if stamp != stamps[path]:
            raise StudyError(f"{path} changed while the study ran. Run it again.")


def decoded(clip: Clip, sample_rate_hz: int) -> Iterator[Pcm]:
    from soundstudy.audio.decode import stream_pcm

    return stream_pcm(clip.path, sample_rate_hz, clip.start_s, clip.end_s, clip.channel)


def decode_clips(
    folder: Path, advance: Advance, clips: Sequence[Clip], stamps: Stamps, sample_rate_hz: int
) -> None:
    """Fills a shard with these clips' PCM."""
    write_shard(folder, ((clip.digest, [decoded(clip, sample_rate_hz)]) for clip in clips))
    check_unchanged(stamps)


def extract_features(
    folder: Path, advance: Advance, extractor: Extractor, pcm: Path, clip_digests: Sequence[str]
) -> None:
    """Fills a shard with what the extractor makes of each clip in a shard of PCM."""
    shard = Shards([pcm])

    def extracted() -> Iterator[tuple[str, list[Blocks]]]:
        for done, clip_digest in enumerate(clip_digests):
            advance(done / len(clip_digests))
            (sound,) = shard.arrays(clip_digest)
            if len(sound) <= _EXTRACTED_AT_ONCE_SAMPLES:
                yield clip_digest, [[array] for array in extractor(sound)]
                continue
            # A long clip is extracted in equal pieces, whose arrays wait on disk to be joined.
            count = math.ceil(len(sound) / _EXTRACTED_AT_ONCE_SAMPLES)
            pieces = shard.blocks(clip_digest, math.ceil(len(sound) / count))
            with TemporaryDirectory(dir=folder) as scratch:
                files: dict[int, list[Path]] = defaultdict(list)
                for number, piece in enumerate(pieces):
                    for position, array in enumerate(extractor(piece)):
                        files[position].append(Path(scratch, f"{number}-{position}.npy"))
                        np.save(files[position][-1], array)
                yield clip_digest, [map(np.load, paths) for paths in files.values()]

    write_shard(folder, extracted())


@dataclass(frozen=True)
class ClipWindows:
    """Cuts clips of some shards into a model's windows, at most `limit` of each."""

    pcm_shards: tuple[Path, ...]
    clip_digests: tuple[str, ...]
    window_samples: int
    hop_samples: int
    limit: int | None
    to_end: bool = False  # whether a last window ends with the clip, as it does in a stream

    def __iter__(self) -> Iterator[tuple[int, Pcm]]:
        """Yields a clip's position with some of its windows, in constant memory."""
        shards = Shards(self.pcm_shards)
        for position, clip_digest in enumerate(self.clip_digests):
            # A clip without samples is still answered, as one window of silence.
            blocks = shards.blocks(clip_digest) if len(shards.arrays(clip_digest)[0]) else [_SILENT]
            left = self.limit or sys.maxsize
            for batch in timed_windows(blocks, self.window_samples, self.hop_samples, self.to_end):
                yield position, batch.windows[:left]
                left -= len(batch.windows)
                if left <= 0:
                    break

    def scored(
        self,
        score: Callable[[Pcm], NDArray[np.float32]],
        class_count: int,
        restart: Callable[[], None] | None = None,
    ) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
        """Returns each clip's number of windows, and each window's scores and level.

        For a model that keeps state, `restart` is called before each clip.
        """
        counts = np.zeros(len(self.clip_digests), np.int64)
        scores = [np.zeros((0, class_count), np.float32)]
        levels = [np.zeros(0, np.float32)]
        waiting: list[Pcm] = []

        waiting_bytes = 0

        def score_waiting() -> None:
            nonlocal waiting_bytes
            if waiting:
                windows = np.concatenate(waiting)
                waiting.clear()
                waiting_bytes = 0
                scores.append(score(windows))
                levels.append(level_dbfs(windows))

        for position, windows in self:
            if restart and not counts[position]:
                score_waiting()
                restart()
            counts[position] += len(windows)
            waiting.append(windows)
            waiting_bytes += windows.nbytes
            if waiting_bytes >= _SCORED_AT_ONCE_BYTES:
                score_waiting()
        score_waiting()
        return counts, np.concatenate(scores), np.concatenate(levels)
