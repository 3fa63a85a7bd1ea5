"""The Task seam: what is learnt from a dataset, what is held out, and how answers are judged.

A task is a subclass of `Task` that an entry point in `soundstudy.tasks` names. A study, a bundle
and a row hold that name, and `task_named` is the only way from the name to the task.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundstudy.records.bundle import Bundle, Thresholds
from soundstudy.records.manifest import Clip, Dataset, Manifest
from soundstudy.records.outcome import CLEAN_CLIPS, TEST_ON, Outcome, ScoredClips, TestSet, Voting
from soundstudy.spec.catalogue import load_plugin
from soundstudy.spec.evaluation import Evaluation, Monitoring
from soundstudy.spec.task import TaskSettings
from soundstudy.tasks.held_out import Sides, Sound, Validation
from soundstudy.tasks.objectives import Objective
from soundstudy.tasks.scores import Scores, flat, sound_digest

Line = Mapping[str, str]  # of a CSV file, by the columns' names


class Targets(NamedTuple):
    """What a model should answer for some clips."""

    labels: list[int]  # each clip's class, by its position
    scores: NDArray[np.float32]  # (clips, classes), with NaN for what is not known


@dataclass(frozen=True)
class Mistake:
    """A stretch of a file that a model got wrong, which a person can listen to and relabel."""

    kind: str  # mistakes of different kinds take turns on a page
    order: tuple[bool, float]  # the lowest is the worst
    clip: Clip
    start_s: float
    end_s: float
    label: str  # the one that a correction would replace, or "" for no class
    title: str
    details: str
    scores: Mapping[str, float] = field(default_factory=dict)  # by class


class Task(TaskSettings, ABC):
    """The interface of a task. Its methods are in the order in which a study calls them."""

    objective: ClassVar[Objective]
    trains_as: ClassVar[str]  # the families that list this among their `tasks` can learn it
    report: ClassVar[str]  # the module, or `module:object`, that is its `TaskReport`
    mistakes_table: ClassVar[str]  # the one of its `tables` that `mistakes` reads

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def examples(self, dataset: Dataset) -> Manifest:
        """Derives the clips and negatives from the recordings, which already have their folds."""

    def obstacle(self, manifest: Manifest) -> str | None:
        """Says why no model can be trained on these examples, if that is so."""
        return None

    def advice(
        self, manifest: Manifest, monitoring: Monitoring, folds: Sequence[int] | None = None
    ) -> list[str]:
        """Returns notes, before any training, on what a test on these folds, or all, can show."""
        return []

    def for_training(self, sides: Sides) -> Sides:
        """Returns the sides as a family is given them."""
        return sides

    @abstractmethod
    def targets(self, clips: Sequence[Clip], class_names: Sequence[str]) -> Targets: ...

    def bundle_fields(self, class_count: int) -> dict[str, Any]:
        """Returns the fields that make a newly converted bundle one of this task."""
        return {"task": self.name, "thresholds": Thresholds()}

    @abstractmethod
    def validation_sound(self, manifest: Manifest, sides: Sides) -> dict[TestSet, Sound]:
        """Returns the sound that thresholds are chosen on. It includes `CLEAN_CLIPS`."""

    def as_tested(self, clip: Clip) -> Clip:
        """Returns a training clip in the form that `thresholds` and `merit` take."""
        return clip

    @abstractmethod
    def thresholds(
        self, bundle: Bundle, validation: Validation, monitoring: Monitoring
    ) -> Thresholds: ...

    @abstractmethod
    def merit(self, bundle: Bundle, scored: ScoredClips, voting: Voting) -> float | None:
        """Returns the score, on validation sound, by which a sweep picks its winner."""

    @abstractmethod
    def test_sound(
        self, manifest: Manifest, sides: Sides, environments: Sequence[str], evaluation: Evaluation
    ) -> dict[TestSet, Sound]:
        """Returns all that a split's models are scored on, with `CLEAN_CLIPS` first."""

    @abstractmethod
    def ranking_metric(self, manifest: Manifest) -> str:
        """Returns the field of its `scores` that ranks the rows. More of it is better."""

    def chief_metric(self, ranked_by: str) -> str:
        """Returns the field in which reports give the loss from quantisation."""
        return ranked_by

    @abstractmethod
    def scores(self, outcome: Outcome, bundles: Sequence[Bundle], test_set: TestSet) -> Scores:
        """Returns the figures of one kind of sound. There is a bundle for each fold."""

    def details(self, outcome: Outcome, bundles: Sequence[Bundle]) -> object | None:
        """Returns a dataclass of the figures that a row has only once."""
        return None

    @abstractmethod
    def tables(self, outcome: Outcome) -> dict[str, Iterable[Sequence[object]]]:
        """Returns the lines of each CSV file that holds a row's single answers, by its name."""

    @abstractmethod
    def mistakes(self, lines: Sequence[Line], manifest: Manifest) -> Iterator[Mistake | None]:
        """Reads one seed's lines of `mistakes_table`. None stands for a clip that has gone."""

    def figures(self, outcome: Outcome, bundles: Sequence[Bundle]) -> dict[str, Any]:
        """Returns the scores of every kind of sound, and the details, under a row's keys."""

        def figures_on(test_set: TestSet) -> dict[str, Any]:
            scores = flat(self.scores(outcome, bundles, test_set))
            return scores | {"sound_digest": sound_digest(outcome, test_set)}

        row = figures_on(CLEAN_CLIPS)
        row["test_set"] = row["sound_digest"]
        if details := self.details(outcome, bundles):
            row |= flat(details)
        row["environments"] = {
            name: facts | figures_on(TestSet("clips", name))
            for name, facts in outcome.environments.items()
        }
        row[TEST_ON] = None
        if TestSet("test_on") in outcome.folds[0].scored:
            row[TEST_ON] = outcome.facts_of_test_on() | figures_on(TestSet("test_on"))
        clean = [fold.scored[CLEAN_CLIPS] for fold in outcome.folds]
        row["fold_count"] = len({fold.split.fold for fold in outcome.folds})
        row["seed_count"] = len({fold.seed for fold in outcome.folds})
        row["checked_windows"] = sum(each.checked_windows for each in clean) or None
        return row


@cache
def task_named(name: str) -> Task:
    return load_plugin("tasks", name)(str(name))
