"""Decodes a shard of clips at one sample rate."""

from collections.abc import Sequence
from pathlib import Path

from soundstudy.engine.cache import Advance
from soundstudy.engine.ragged import Arrays, write_shard
from soundstudy.errors import StudyError
from soundstudy.records.manifest import Clip


def decode_clips(
    folder: Path,
    advance: Advance,
    clips: Sequence[Clip],
    stamps: dict[Path, int],
    sample_rate_hz: int,
) -> None:
    from soundstudy.audio.decode import read_pcm

    def decoded(clip: Clip) -> tuple[str, Arrays]:
        pcm = read_pcm(clip.path, sample_rate_hz, clip.start_s, clip.end_s)
        # New sound must never be stored under the old sound's digest.
        if clip.path.stat().st_mtime_ns != stamps[clip.path]:
            raise StudyError(f"{clip.path} changed while the study ran. Run it again.")
        return clip.digest, [pcm]

    write_shard(folder, map(decoded, clips))
