"""Makes the sound that a task holds out of a split, and cuts it into a model's windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from soundstudy.engine.execution.jobs import Job
from soundstudy.engine.planning.corpus import Corpus, audio_seconds
from soundstudy.engine.stages.hearing import (
    OpenEnvironment,
    curve_environments,
    hear_clips,
    unchanged_environment,
    validation_environment,
)
from soundstudy.engine.stages.sound import ClipWindows
from soundstudy.hashing import code_digest, digest
from soundstudy.models.family import Family
from soundstudy.records.manifest import Clip, Manifest, Split, Stream
from soundstudy.records.outcome import CLEAN_CLIPS, TestSet
from soundstudy.spec.evaluation import Evaluation
from soundstudy.tasks.held_out import VALIDATION_STREET, Sides, Sound
from soundstudy.tasks.task import task_named

_MOST_STAND_INS = 400  # training clips that choose the thresholds where nothing else can


@dataclass(frozen=True)
class WindowsInput:
    """Clips to be cut into a model's windows, once the jobs in `needs` have made their PCM."""

    key: str
    needs: tuple[Job, ...]
    clips: Sequence[Clip]
    windows: ClipWindows
    heard_in: str = ""  # a digest of the environment

    @property
    def rough_seconds(self) -> float:
        return 0.2 + 0.002 * audio_seconds(self.clips)

    def followed_by(self, other: "WindowsInput") -> "WindowsInput":
        shards = self.windows.pcm_shards + other.windows.pcm_shards
        digests = self.windows.clip_digests + other.windows.clip_digests
        return WindowsInput(
            digest(self.key, other.key),
            self.needs + other.needs,
            [*self.clips, *other.clips],
            replace(self.windows, pcm_shards=shards, clip_digests=digests),
        )


@dataclass
class HeldOut:
    """The sound that one model is validated and tested on, in one split."""

    corpus: Corpus
    model: Family
    evaluation: Evaluation
    environments: Mapping[str, OpenEnvironment]
    split: Split

    def __post_init__(self) -> None:
        self.task = task_named(self.corpus.manifest.task)
        self.sides = Sides.of(self.corpus.manifest, self.split)

    def test_sets(self, manifest: Manifest, sides: Sides) -> dict[TestSet, WindowsInput]:
        """Returns each test set's windows. The arguments lack any clips that a contest bars."""
        sounds = self.task.test_sound(manifest, sides, list(self.environments), self.evaluation)
        return {name: self._windows(name, sound) for name, sound in sounds.items() if sound.clips}

    @property
    def validates(self) -> bool:
        return bool(self.task.for_training(self.sides).validation)

    def validation_sets(self) -> dict[TestSet, WindowsInput]:
        sounds = self.task.validation_sound(self.corpus.manifest, self.sides)
        return {name: self._windows(name, sound) for name, sound in sounds.items()}

    def validation_in(self, environment: str) -> WindowsInput:
        """Returns the validation sound as the test sound is heard in an environment."""
        name = TestSet("clips", environment)
        sides = self.sides.testing_validation()
        sounds = self.task.test_sound(self.corpus.manifest, sides, [environment], self.evaluation)
        return self._windows(name, sounds[name])

    def stand_ins(self) -> WindowsInput:
        """Returns training clips to validate on, unless the model is overconfident on those."""
        may_stand_in = self.model.has_soft_targets or self.model.rehearses
        clips = self.task.for_training(self.sides).train if may_stand_in else []
        step = 1 + len(clips) // _MOST_STAND_INS
        return self._windows(CLEAN_CLIPS, Sound(clips[::step]))

    @cached_property
    def _new_environments(self) -> dict[str, OpenEnvironment]:
        """The study's environments, less the noise recordings that this split's model learns."""
        for name, environment in self.environments.items():
            environment.check_is_new_to(self.model.learnt_responses(), f"'{name}'")
        learnt = self.sides.seen
        return {
            name: environment.without_noise_of(learnt, f"'{name}' in fold {self.split.fold}")
            for name, environment in self.environments.items()
        }

    def _windows(self, name: TestSet, sound: Sound) -> WindowsInput:
        if name.environment:
            return self._heard(sound, [self._new_environments[name.environment]])
        if name == VALIDATION_STREET:
            return self._heard(sound, [validation_environment()])
        if name.kind == "curves":
            return self._heard(sound, curve_environments())
        wholes = {recording.whole.digest for recording in self.corpus.manifest.recordings}
        stored: list[Clip] = []
        made: list[Clip] = []  # composed, or cut from a recording
        for clip in sound.clips:
            is_stored = not isinstance(clip, Stream) or clip.digest in wholes
            if is_stored:
                stored.append(clip)
            else:
                made.append(clip)
        windows = self._stored(sound._replace(clips=stored))
        if not made:
            return windows
        return windows.followed_by(
            self._heard(sound._replace(clips=made), [unchanged_environment()])
        )

    def _stored(self, sound: Sound) -> WindowsInput:
        pcm = self.corpus.pcm(sound.clips, self.model.frontend.sample_rate_hz)
        return self._cut(sound, pcm, [clip.digest for clip in sound.clips], ClipWindows.__module__)

    def _heard(self, sound: Sound, environments: Sequence[OpenEnvironment]) -> WindowsInput:
        """Returns the windows of all the clips, once for each environment."""
        pcm = self.corpus.heard(sound.clips, self.model.frontend.sample_rate_hz, environments)
        digests = [each.digest_of(clip) for each in environments for clip in sound.clips]
        repeated = sound._replace(clips=[*sound.clips] * len(environments))
        windows = self._cut(repeated, pcm, digests, hear_clips.__module__)
        return replace(windows, heard_in=digest([each.key for each in environments]))

    def _cut(
        self, sound: Sound, pcm: tuple[Job, ...], digests: Sequence[str], made_by: str
    ) -> WindowsInput:
        frontend = self.model.frontend
        limit = None if sound.is_stream else self.model.max_windows
        cutting = frontend.window_samples, self.model.hop_samples, limit, sound.is_stream
        return WindowsInput(
            digest(code_digest(made_by), digests, frontend.sample_rate_hz, cutting),
            pcm,
            sound.clips,
            ClipWindows(tuple(job.folder for job in pcm), tuple(digests), *cutting),
        )
