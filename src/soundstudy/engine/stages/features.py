"""Applies one extractor to a shard of decoded clips."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from soundstudy.engine.cache import Advance
from soundstudy.engine.ragged import Arrays, Shards, write_shard
from soundstudy.models.family import Extractor


def extract_features(
    folder: Path, advance: Advance, extractor: Extractor, pcm: Path, clip_digests: Sequence[str]
) -> None:
    shard = Shards([pcm])

    def extracted() -> Iterator[tuple[str, Arrays]]:
        for done, clip_digest in enumerate(clip_digests):
            advance(done / len(clip_digests))
            yield clip_digest, extractor(shard.arrays(clip_digest)[0])

    write_shard(folder, extracted())
