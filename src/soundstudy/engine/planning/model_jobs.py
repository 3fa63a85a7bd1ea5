"""The jobs that take one model from a dataset's split to a bundle."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property
from typing import Generic, TypeVar

from soundstudy.engine.cache.entries import lease
from soundstudy.engine.execution.jobs import Job, entry_for
from soundstudy.engine.execution.workers import Worker
from soundstudy.engine.planning.contests import Contest
from soundstudy.engine.planning.corpus import audio_seconds
from soundstudy.engine.planning.held_out import HeldOut, WindowsInput
from soundstudy.engine.stages.training import (
    StoredData,
    StoredExamples,
    convert,
    convert_untrained,
    train,
)
from soundstudy.engine.stages.validating import BundleFacts, HeldOutSound, TrainingSound, validate
from soundstudy.errors import InputError
from soundstudy.hashing import code_digest, digest
from soundstudy.models.family import Extractor, Family
from soundstudy.records.bundle import IDENTITY_DIGITS, Bundle, load_bundle
from soundstudy.records.manifest import Clip, Event, Span, Stream
from soundstudy.records.outcome import TestSet
from soundstudy.spec.model import ModelSettings
from soundstudy.spec.study import StudyOptions
from soundstudy.tasks.held_out import Sides
from soundstudy.tasks.intervals import unit_numbers

_CONVERSION_S = 3.0
_QAT_SHARE_OF_TRAINING = 0.3
Stored = TypeVar("Stored")


@dataclass(frozen=True)
class _JobInput(Generic[Stored]):
    """What a job reads from the cache, its part of the job's key, and the jobs that make it."""

    key: str
    needs: tuple[Job, ...]
    stored: Stored


@dataclass(frozen=True)
class BundleJobs:
    """The jobs that lead to one bundle. The last gives it its name and thresholds."""

    training: Job | None
    conversion: Job
    validation: Job


class SplitJobs:
    """Makes the jobs of one model on one split."""

    def __init__(self, held_out: HeldOut, options: StudyOptions, judged_in: str | None) -> None:
        """A bundle's merit is taken on clean sound, or in the environment `judged_in`."""
        self.held_out = held_out
        self.split = held_out.split
        self._corpus, self._model, self._task = held_out.corpus, held_out.model, held_out.task
        self._options, self._judged_in = options, judged_in
        self._train = held_out.sides.train
        self._data = self._stored_data()
        self.bundle = cache(self._bundle)
        self.test_sets = cache(self._test_sets)
        self._training = cache(self._training_job)

    def _test_sets(self, contest: Contest) -> dict[TestSet, WindowsInput]:
        manifest = self._corpus.manifest
        sides = Sides.of(manifest, contest.narrowed(manifest, self.split))
        return self.held_out.test_sets(contest.tested(manifest), sides)

    def label(self, seed: int) -> str:
        fold = "all folds" if self.split.fold is None else f"fold {self.split.fold}"
        seeded = f", seed {seed}" if len(self._options.seeds) > 1 else ""
        return f"{self._model.name} on {self._corpus.manifest.name}, {fold}{seeded}"

    def _training_job(self, seed: int) -> Job:
        model, data = self._model, self._data
        objective = code_digest(type(self._task.objective).__module__)
        return Job(
            entry_for("train", train, model.training_identity(), objective, data.key, seed),
            f"train {self.label(seed)}",
            train,
            lambda: (model, data.stored, seed),
            needs=data.needs,
            rough_seconds=model.rough_seconds(len(self._train), audio_seconds(self._train)),
        )

    def _bundle(self, seed: int, precision: str) -> BundleJobs:
        model, data = self._model, self._data
        training = self._training(seed) if model.trainable else None
        tuning_s = _QAT_SHARE_OF_TRAINING * training.rough_seconds if training else 0
        settings = model.conversion_identity(precision), precision
        inputs = training and training.key, *settings, data.stored.class_names, model.hop_samples
        conversion = Job(
            entry_for("convert", convert, *inputs),
            f"convert {self.label(seed)} to {precision}",
            convert,
            lambda: (model, data.stored, seed, training and training.folder, precision),
            needs=(training, *data.needs) if training else (),
            rough_seconds=_CONVERSION_S + (tuning_s if precision == "int8-qat" else 0),
        )
        return BundleJobs(training, conversion, self._validation_job(training, conversion, seed))

    def _validation_job(self, training: Job | None, conversion: Job, seed: int) -> Job:
        sound, heard = self._validation_sound(training)
        monitoring = None if self._model.has_thresholds else self._options.monitoring
        voting = self._options.evaluation.voting
        facts = self._facts
        inputs = (
            (conversion.key, list(map(_labelled_key, heard)), self._judged_in),
            vars(facts) | {"learnt_from": sorted(facts.learnt_from or ())},
            monitoring and monitoring.as_json(),
            (voting, code_digest(type(self._task).__module__)),
        )
        needs = (conversion, training, *(job for each in heard for job in each.needs))
        return Job(
            entry_for("validate", validate, inputs),
            f"validate {self.label(seed)}",
            validate,
            lambda: (conversion.folder, facts, sound, monitoring, voting),
            needs=tuple(filter(None, needs)),
            rough_seconds=sum(each.rough_seconds for each in heard),
        )

    def _validation_sound(
        self, training: Job | None
    ) -> tuple[HeldOutSound | TrainingSound, list[WindowsInput]]:
        """Returns the sound that chooses the thresholds, and the windows that it consists of."""
        if not self.held_out.validates:
            stand_ins = self.held_out.stand_ins()
            sound = TrainingSound(
                self._model,
                training.folder if training else None,
                (stand_ins.clips, stand_ins.windows),
                self._learnt,
                judged_in_street=bool(self._judged_in),
            )
            return sound, [stand_ins]
        sets = self.held_out.validation_sets()
        sounds = {name: (each.clips, each.windows) for name, each in sets.items()}
        if not self._judged_in:
            return HeldOutSound(sounds), list(sets.values())
        judged = self.held_out.validation_in(self._judged_in)
        return HeldOutSound(sounds, (judged.clips, judged.windows)), [*sets.values(), judged]

    @cached_property
    def _facts(self) -> BundleFacts:
        model, manifest, sides = self._model, self._corpus.manifest, self.held_out.sides
        validated = [*sides.validation, *sides.validation_negatives]
        learnt_from = frozenset[str]() if model.trainable else model.learnt_from()
        if learnt_from is not None:
            learnt_from |= {clip.identity[:IDENTITY_DIGITS] for clip in (*self._learnt, *validated)}
        return BundleFacts(model.name, self._task.name, manifest.background_class, learnt_from)

    @cached_property
    def _learnt(self) -> list[Clip]:
        """The clips, and then the negatives, that the family trains on."""
        if not self._model.trainable:
            return []
        sides = self._task.for_training(self.held_out.sides)
        return sides.train + (sides.train_negatives if self._model.uses_negatives else [])

    def _stored_data(self) -> _JobInput[StoredData]:
        model, learnt = self._model, self._learnt
        sides = self._task.for_training(self.held_out.sides)
        units = unit_numbers(learnt).tolist()
        names = sorted({clip.kind for clip in learnt if not clip.label})
        number_of = {name: number for number, name in enumerate(names)}
        kinds = [-1 if clip.label else number_of[clip.kind] for clip in learnt]
        count = len(sides.train)
        clips = self._examples(learnt[:count], model.extractors(), units[:count], kinds[:count])
        negatives = self._examples(learnt[count:], model.extractors(), units[count:], kinds[count:])
        validated = sides.validation if model.trainable else []
        validation = self._examples(validated, model.validation_extractors())
        class_names = self._corpus.manifest.class_names
        return _JobInput(
            digest(clips.key, validation.key, negatives.key, len(class_names)),
            clips.needs + validation.needs + negatives.needs,
            StoredData(clips.stored, validation.stored, class_names, negatives.stored),
        )

    def _examples(
        self,
        clips: Sequence[Clip],
        extractors: dict[str, Extractor],
        units: Sequence[int] = (),
        kinds: Sequence[int] = (),
    ) -> _JobInput[StoredExamples]:
        corpus, names = self._corpus, self._corpus.manifest.class_names
        labels, targets = self._task.targets(clips, names)
        jobs = {name: corpus.features(clips, each) for name, each in extractors.items()}
        stored = StoredExamples(
            tuple(clip.digest for clip in clips),
            tuple(labels),
            {name: tuple(job.folder for job in shards) for name, shards in jobs.items()},
            targets,
            tuple([(names.index(e.label), e.start_s, e.end_s) for e in c.partly] for c in clips),
            units,
            kinds,
        )
        # Shards also hold other clips, so the key names the clips and not the shards.
        identities = {name: corpus.identity_of(each) for name, each in extractors.items()}
        known = hashlib.sha256(targets.tobytes()).hexdigest(), stored.partly, units, kinds
        key = digest(stored.clip_digests, labels, identities, known)
        return _JobInput(key, tuple(job for shards in jobs.values() for job in shards), stored)


def _labelled_key(sound: WindowsInput) -> str:
    """Returns a digest of the windows and of their clips' labels."""
    labels = []
    for clip in sound.clips:
        spans: list[Span | Event] = []
        if isinstance(clip, Stream):
            spans = [*clip.events, *clip.unknown]
        labels.append((clip.label, clip.unsure, *map(astuple, spans)))
    return digest(sound.key, labels)


def as_family(model: ModelSettings) -> Family:
    if not isinstance(model, Family):
        raise InputError(f"The family '{model.family}' must be a subclass of {Family.__name__}.")
    return model


def untrained_job(model: Family, class_count: int, precision: str) -> Job:
    """Returns the job of a bundle with random weights, which costs what a trained one does."""
    identity = model.training_identity(), model.conversion_identity(precision), model.hop_samples
    return Job(
        entry_for("untrained", convert_untrained, identity, class_count, precision),
        f"build {model.name} in {precision}",
        convert_untrained,
        lambda: (model, class_count, precision),
        rough_seconds=3,
    )


def untrained_bundle(model: ModelSettings, class_count: int, precision: str) -> Bundle:
    """Returns a model with random weights, which it builds in a worker unless it is cached."""
    family = as_family(model)
    family.prepare()
    job = untrained_job(family, class_count, precision)
    with lease() as held, closing(Worker()) as worker:
        held.hold([job.entry])
        if not job.entry.is_whole():
            worker.run(job.call())
        return replace(load_bundle(job.folder), model=model.name)
