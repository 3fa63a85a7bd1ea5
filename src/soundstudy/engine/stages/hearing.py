"""Opens a study's environments, and plays test clips through them.

This is not in `sound`, whose code keys the training, so a change to an environment retrains
nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from soundstudy.audio import simulation
from soundstudy.audio.containers import AudioError
from soundstudy.audio.decode import resample_stream
from soundstudy.audio.environments import (
    COMMON_RATE_HZ,
    STREET,
    Environment,
    Recordings,
    audio_files_at,
    level_gain,
    simulated_noise,
)
from soundstudy.audio.mono import Samples
from soundstudy.datasets.audio_files import FileCheck, check_files
from soundstudy.datasets.identity import marks_of
from soundstudy.engine.cache.entries import Advance
from soundstudy.engine.cache.shards import Blocks, write_shard
from soundstudy.engine.stages.sound import Stamps, check_unchanged, decoded, stamps_of
from soundstudy.errors import InputError
from soundstudy.hashing import digest, file_digest
from soundstudy.inference.frontend import FULL_SCALE
from soundstudy.records.manifest import Clip, Stream
from soundstudy.records.outcome import CURVE_STEPS
from soundstudy.spec.evaluation import EnvironmentSettings

BED_DB = -20  # a composed stream's bed, against its pieces; each counts by its loudest second
_FADE_S = 0.005  # at each cut, which would otherwise click
_SIMULATED = {
    "room": simulation.room_response,
    "noise": simulated_noise,
    "microphone": simulation.microphone_response,
}


@dataclass(frozen=True)
class OpenEnvironment:
    """An environment that is ready to use. Its key is a digest of its settings and recordings."""

    key: str
    environment: Environment
    stamps: Stamps = field(compare=False)
    noise_files: dict[Path, FileCheck] = field(compare=False, default_factory=dict)
    responses: frozenset[str] = frozenset()  # the digests of its recorded rooms and microphones

    def digest_of(self, clip: Clip) -> str:
        """Returns the name of the heard clip in a shard."""
        return digest(clip.digest, self.key)

    def check_is_new_to(self, learnt_responses: set[str], place: str) -> None:
        """Refuses rooms and microphones that the model was trained in, which would flatter it."""
        if self.responses & learnt_responses:
            raise InputError(
                f"The environment {place} has rooms or microphones that are also under the "
                "model's `training`. Give training some of them, and the environment the others."
            )

    def without_noise_of(self, learnt: Sequence[Clip], place: str) -> "OpenEnvironment":
        """Leaves out the noise recordings that these clips were cut from, or from copies of."""
        files = {(clip.path, clip.identity) for clip in learnt} if self.noise_files else set()
        known = {mark for file in files for mark in marks_of(*file)}
        fresh = {
            path: check
            for path, check in self.noise_files.items()
            if known.isdisjoint(marks_of(path, check.content))
        }
        if len(fresh) == len(self.noise_files):
            return self
        if not fresh:
            raise InputError(
                f"The environment {place} has no noise that is new to the model: every recording, "
                f"such as {next(iter(self.noise_files))}, is also among the negatives or clips "
                "that it learns from. Give the environment other recordings, or "
                "give it at least as many as there are folds."
            )
        contents = [check.content for check in fresh.values()]
        environment = replace(self.environment, noise=_as_recordings(fresh).noise)
        key = digest(self.key, contents)
        return replace(self, key=key, environment=environment, noise_files=fresh)


def _as_recordings(files: dict[Path, FileCheck]) -> Recordings:
    return Recordings(tuple(files), tuple(check.duration_s for check in files.values()))


def open_environment(settings: EnvironmentSettings) -> OpenEnvironment:
    """Finds and checks the user's recordings. The key holds their sound, and not their paths."""
    described = settings.model_dump(exclude={"name", "description"})
    stamps: Stamps = {}
    draws: dict[str, Any] = {}
    noise_files: dict[Path, FileCheck] = {}
    responses: list[str] = []
    for part, simulate in _SIMULATED.items():
        origin = getattr(settings, part)
        if not origin:
            continue
        if not origin.path:
            draws[part] = simulate
        elif part == "noise":
            with _naming(part, settings):
                noise_files = _noise_files(origin.path)
            described[part]["path"] = [check.content for check in noise_files.values()]
            draws[part] = _as_recordings(noise_files).noise
            stamps |= stamps_of(noise_files)
        else:
            with _naming(part, settings):
                recordings = Recordings.of_responses(origin.path)
            described[part]["path"] = list(map(file_digest, recordings.paths))
            responses += described[part]["path"]
            draws[part] = recordings.response
            stamps |= stamps_of(recordings.paths)
    snr_db = settings.noise.snr_db if settings.noise else 0
    floor_dbfs = settings.self_noise_dbfs
    environment = Environment(
        **draws,
        snr_db=(snr_db, snr_db),
        gain_db=(settings.gain_db, settings.gain_db),
        lowest_dbfs=settings.lowest_dbfs,
        self_noise_dbfs=None if floor_dbfs is None else (floor_dbfs, floor_dbfs),
        seed=settings.seed,
    )
    key = digest(described)
    return OpenEnvironment(key, environment, stamps, noise_files, frozenset(responses))


@contextmanager
def _naming(part: str, settings: EnvironmentSettings) -> Iterator[None]:
    try:
        yield
    except (InputError, AudioError) as error:
        raise InputError(f"The {part} of the environment '{settings.name}': {error}") from error


def unchanged_environment() -> OpenEnvironment:
    """Returns the environment in which a composed stream is clean."""
    return open_environment(EnvironmentSettings(name="unchanged", self_noise_dbfs=None))


def validation_environment() -> OpenEnvironment:
    """Returns the simulated street in which a detector's thresholds must hold too.

    It has a seed of its own, so the study's environments stay unseen and do not change the model.
    """
    return OpenEnvironment("validation", replace(STREET, seed=2**31), {})


def curve_environments() -> list[OpenEnvironment]:
    """Returns an environment for each of `CURVE_STEPS`."""
    changes = ({key: db} if key == "gain_db" else {"noise": {key: db}} for key, db in CURVE_STEPS)
    steps = (EnvironmentSettings.model_validate({"name": "step", **each}) for each in changes)
    return list(map(open_environment, steps))


def _noise_files(root: Path) -> dict[Path, FileCheck]:
    """Checks the noise recordings, and orders them by content, so that renaming changes no draw."""
    checks = check_files(audio_files_at(root), root, None, None)
    for path, check in checks.items():
        if check.problem:
            raise InputError(f"{path} {check.problem}.")
        if sum(end_s - start_s for start_s, end_s in check.silent) > check.duration_s - 1e-6:
            raise InputError(f"{path} is silent.")
    files = dict(sorted({check.content: path for path, check in checks.items()}.items()))
    return {path: checks[path] for path in files.values()}


def hear_clips(
    folder: Path,
    advance: Advance,
    clips: Sequence[Clip],
    stamps: Stamps,
    sample_rate_hz: int,
    environments: Sequence[OpenEnvironment],
) -> None:
    """Fills a shard with the PCM of each clip in each environment."""
    # A model that listens to higher sounds, such as those of bats, must not lose them.
    made_at_hz = max(COMMON_RATE_HZ, sample_rate_hz)

    def heard(clip: Clip, environment: Environment) -> Blocks:
        clean = _sound_of(clip, made_at_hz)
        blocks = environment.hear(clean, made_at_hz, int(digest(clip.digest), 16), folder)
        return resample_stream(blocks, made_at_hz, sample_rate_hz)

    pairs = product(environments, clips)
    write_shard(folder, ((each.digest_of(c), [heard(c, each.environment)]) for each, c in pairs))
    for files in (stamps, *(each.stamps for each in environments)):
        check_unchanged(files)


def _sound_of(clip: Clip, rate_hz: int) -> Iterable[Samples]:
    """Returns a clip's samples, or composes those of a stream from its pieces and its bed."""
    if not (isinstance(clip, Stream) and clip.pieces):
        return (np.divide(pcm, FULL_SCALE, dtype=np.float32) for pcm in decoded(clip, rate_hz))
    joined = list(clip.pieces[:1])
    for piece in clip.pieces[1:]:
        if (piece.path, piece.start_s) == (joined[-1].path, joined[-1].end_s):
            joined[-1] = replace(joined[-1], end_s=piece.end_s)
        else:
            joined.append(piece)
    sound = np.concatenate([_faded(piece, rate_hz) for piece in joined])
    stream = np.zeros(round(clip.duration_s * rate_hz), np.float32)
    if clip.bed and len(bed := _faded(clip.bed, rate_hz)):
        stream = np.resize(bed, len(stream))
        stream *= level_gain(stream, sound, rate_hz) * 10 ** (BED_DB / 20)
    within = stream[round(clip.lead_s * rate_hz) :][: len(sound)]
    within += sound[: len(within)]
    return [stream]


def _faded(clip: Clip, rate_hz: int) -> Samples:
    sound = np.concatenate([np.zeros(0, np.float32), *_sound_of(clip, rate_hz)])
    ramp = np.linspace(0, 1, min(round(_FADE_S * rate_hz), len(sound)), dtype=np.float32)
    sound[: len(ramp)] *= ramp
    sound[len(sound) - len(ramp) :] *= ramp[::-1]
    return sound
