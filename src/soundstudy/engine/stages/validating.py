"""Has the task choose a bundle's thresholds, on sound that its model has not learnt from."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from soundstudy.engine.cache.entries import Advance
from soundstudy.engine.stages.sound import ClipWindows
from soundstudy.inference.pipeline import Pipeline
from soundstudy.models.family import Family
from soundstudy.records.bundle import Bundle, load_bundle
from soundstudy.records.manifest import Clip
from soundstudy.records.outcome import CLEAN_CLIPS, ScoredClips, TestSet, Voting
from soundstudy.spec.evaluation import Monitoring
from soundstudy.tasks.held_out import VALIDATION_STREET, Validation
from soundstudy.tasks.task import Task, task_named

ToScore = tuple[Sequence[Clip], ClipWindows]
_REHEARSED = {"clean": CLEAN_CLIPS, "street": VALIDATION_STREET}


@dataclass(frozen=True)
class BundleFacts:
    """The fields of a bundle that the study fills in, so that a family need not."""

    model: str
    task: str
    background_class: str | None
    learnt_from: frozenset[str] | None


@dataclass(frozen=True)
class HeldOutSound:
    """A split's validation sound. Any of it may be empty."""

    sounds: dict[TestSet, ToScore]
    judged_on: ToScore | None = None  # for the merit, in place of the clean sound


@dataclass(frozen=True)
class TrainingSound:
    """What a split without validation sound has: the family's cross-validation, or stand-ins."""

    model: Family
    trained_folder: Path | None
    stand_ins: ToScore
    examples: Sequence[Clip] = field(
        default_factory=list
    )  # in the order of a rehearsal's positions
    judged_in_street: bool = False


class Validated(NamedTuple):
    merit: float | None  # by which a sweep picks
    rehearsed_on: list[str]  # the digests of the training clips that chose the thresholds, if any


def validate(
    folder: Path,
    advance: Advance,
    converted: Path,
    facts: BundleFacts,
    sound: HeldOutSound | TrainingSound,
    monitoring: Monitoring | None,
    voting: Voting,
) -> None:
    """Saves the bundle with its facts and thresholds, and its merit on the validation sound.

    Without `monitoring`, it keeps the thresholds that it came with.
    """
    task = task_named(facts.task)
    bundle = replace(load_bundle(converted), **vars(facts))
    if monitoring:
        bundle = replace(bundle, thresholds=replace(bundle.thresholds, wake_db=monitoring.wake_db))
    judged: ScoredClips | None
    if isinstance(sound, HeldOutSound):
        validation, judged = _held_out(bundle, sound)
    else:
        validation, judged = _from_training(task, bundle, sound)
    if monitoring:
        thresholds = task.thresholds(bundle, validation, monitoring)
        bundle = replace(bundle, thresholds=replace(thresholds, wake_db=monitoring.wake_db))
    bundle.save(folder)
    merit = task.merit(bundle, judged, voting) if judged else None
    rehearsals = validation.scored.values() if validation.origin == "rehearsed" else ()
    rehearsed_on = {clip.digest for scored in rehearsals for clip in scored.clips}
    validated = Validated(merit, sorted(rehearsed_on))
    (folder / "validated.json").write_bytes(json.dumps(validated).encode())


def read_validated(folder: Path) -> Validated:
    return Validated(*json.loads((folder / "validated.json").read_bytes()))


def _held_out(bundle: Bundle, sound: HeldOutSound) -> tuple[Validation, ScoredClips]:
    scored = {name: _scored(bundle, *each) for name, each in sound.sounds.items()}
    judged = _scored(bundle, *sound.judged_on) if sound.judged_on else scored[CLEAN_CLIPS]
    return Validation(scored), judged


def _from_training(
    task: Task, bundle: Bundle, sound: TrainingSound
) -> tuple[Validation, ScoredClips | None]:
    rehearsals = sound.model.rehearsal(sound.trained_folder) if sound.trained_folder else {}
    if not rehearsals:
        clips, windows = sound.stand_ins
        stand_ins = _scored(bundle, list(map(task.as_tested, clips)), windows)
        return Validation({CLEAN_CLIPS: stand_ins}, "trained on"), None
    scored = {}
    for name, each in rehearsals.items():
        clips = tuple(task.as_tested(sound.examples[at]) for at in each.positions)
        scored[_REHEARSED[name]] = ScoredClips(
            clips, each.window_counts, each.scores, each.levels_dbfs
        )
    judged = scored.get(VALIDATION_STREET if sound.judged_in_street else CLEAN_CLIPS)
    return Validation(scored, "rehearsed"), judged


def _scored(bundle: Bundle, clips: Sequence[Clip], windows: ClipWindows) -> ScoredClips:
    pipeline = Pipeline(bundle)
    restart = pipeline.restart if pipeline.keeps_state else None
    scored = windows.scored(pipeline.scores, len(bundle.class_names), restart)
    return ScoredClips(tuple(clips), *scored)
