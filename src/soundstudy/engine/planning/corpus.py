"""A dataset's clips in shards, and the jobs that decode them and extract their features."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from soundstudy.engine.execution.jobs import Job, entry_for
from soundstudy.engine.stages.hearing import OpenEnvironment, hear_clips
from soundstudy.engine.stages.sound import Stamps, decode_clips, extract_features, stamps_of
from soundstudy.hashing import code_digest, digest
from soundstudy.models.family import Extractor
from soundstudy.records.manifest import Clip, Manifest

SHARD_AUDIO_S = 200
# Rough costs on one core, in seconds for each second of sound.
_DECODING_COST = 0.001
_EXTRACTING_COST = 0.005
_HEARING_COST = 0.01


class Corpus:
    """Gives the jobs whose shards hold any clips of one dataset."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        wholes = [recording.whole for recording in manifest.recordings]
        parts = manifest.clips, manifest.negatives, manifest.test_on
        self._shards = [shard for part in parts for shard in _deal(part)]
        self._shards += ([whole] for whole in wholes)
        # Where a clip is also a whole recording, its own shard comes last and serves for both.
        self._shard_of = {
            clip.digest: number for number, shard in enumerate(self._shards) for clip in shard
        }
        self._stamps = stamps_of({clip.path for shard in self._shards for clip in shard})
        self.identity_of = cache(_identity_of)
        self._pcm_job = cache(self._make_pcm_job)
        self._feature_job = cache(self._make_feature_job)

    def pcm(self, clips: Iterable[Clip], sample_rate_hz: int) -> tuple[Job, ...]:
        return tuple(self._pcm_job(shard, sample_rate_hz) for shard in self._holding(clips))

    def features(self, clips: Iterable[Clip], extractor: Extractor) -> tuple[Job, ...]:
        return tuple(self._feature_job(shard, extractor) for shard in self._holding(clips))

    def heard(
        self, clips: Iterable[Clip], sample_rate_hz: int, environments: Sequence[OpenEnvironment]
    ) -> tuple[Job, ...]:
        """Returns the jobs that play just these clips through each of the environments."""

        def job(shard: list[Clip]) -> Job:
            inputs = [clip.digest for clip in shard], [each.key for each in environments]
            return Job(
                entry_for("heard", hear_clips, inputs, sample_rate_hz),
                f"play {self.manifest.name} through an environment",
                hear_clips,
                lambda: (shard, self._stamps_of(shard), sample_rate_hz, environments),
                rough_seconds=_HEARING_COST * len(environments) * audio_seconds(shard),
            )

        return tuple(map(job, _deal(clips)))

    def _stamps_of(self, clips: Iterable[Clip]) -> Stamps:
        return {path: self._stamps[path] for clip in clips for path in clip.paths}

    def _holding(self, clips: Iterable[Clip]) -> list[int]:
        return sorted({self._shard_of[clip.digest] for clip in clips})

    def _make_pcm_job(self, shard: int, sample_rate_hz: int) -> Job:
        clips = self._shards[shard]
        digests = [clip.digest for clip in clips]
        return Job(
            entry_for("pcm", decode_clips, digests, sample_rate_hz),
            f"decode {self.manifest.name}",
            decode_clips,
            lambda: (clips, self._stamps_of(clips), sample_rate_hz),
            rough_seconds=_DECODING_COST * audio_seconds(clips),
        )

    def _make_feature_job(self, shard: int, extractor: Extractor) -> Job:
        clips = self._shards[shard]
        pcm = self._pcm_job(shard, extractor.sample_rate_hz)
        return Job(
            entry_for("features", extract_features, pcm.key, self.identity_of(extractor)),
            f"extract features of {self.manifest.name}",
            extract_features,
            lambda: (extractor, pcm.folder, [clip.digest for clip in clips]),
            needs=(pcm,),
            rough_seconds=_EXTRACTING_COST * audio_seconds(clips),
        )


def _identity_of(extractor: Extractor) -> str:
    return digest(code_digest(extract_features.__module__), extractor.identity())


def audio_seconds(clips: Iterable[Clip]) -> float:
    return sum(clip.duration_s for clip in clips)


def _deal(clips: Iterable[Clip]) -> Iterator[list[Clip]]:
    """Each clip's own digest says whether a shard ends with it.

    So a new, changed or removed recording leaves all shards but its own as they were.
    """
    shard: list[Clip] = []
    for clip_digest, clip in sorted({clip.digest: clip for clip in clips}.items()):
        shard.append(clip)
        if int(clip_digest[-8:], 16) / 2**32 < clip.duration_s / SHARD_AUDIO_S:
            yield shard
            shard = []
    if shard:
        yield shard
