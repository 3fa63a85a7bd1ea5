"""Decides which clips each model may be tested on, and which validate it.

A model that was trained elsewhere may have learnt from a part of a dataset. It is tested on the
rest, which is a contest with a title of its own. Other models are tested there too, for comparison.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from soundstudy.models.family import Family
from soundstudy.records.bundle import IDENTITY_DIGITS
from soundstudy.records.manifest import Clip, Manifest, Split
from soundstudy.records.outcome import CLEAN, TEST_ON
from soundstudy.spec.evaluation import AUTO, EnvironmentSettings, Evaluation, ranked_place
from soundstudy.spec.study import Study
from soundstudy.spec.variations import Candidate

NO_UNSEEN_VALIDATION = "nothing (it may have learnt from all other sound)"


@dataclass(frozen=True)
class Contest:
    """The test clips on which rows are compared: a dataset, less those that are `barred`."""

    title: str
    barred: frozenset[Clip] = frozenset()

    def narrowed(self, manifest: Manifest, split: Split) -> Split:
        """Returns the split without the barred test clips."""
        return replace(
            split,
            test=self._allowed(manifest.clips, split.test),
            test_negatives=self._allowed(manifest.negatives, split.test_negatives),
        )

    def tested(self, manifest: Manifest) -> Manifest:
        """Returns the manifest without the barred clips of its second dataset."""
        return replace(manifest, test_on=tuple(c for c in manifest.test_on if c not in self.barred))

    def validating(self, manifest: Manifest, split: Split) -> Split:
        """Returns the split of a finished model, which validates only on what it has not learnt."""
        if not self.barred:
            return split
        allowed = self._allowed(manifest.clips, split.train)
        validation = self._allowed(manifest.clips, split.validation)
        negatives = self._allowed(manifest.negatives, split.validation_negatives)
        how = split.validated_on
        if allowed and not validation:
            fold = manifest.clips[allowed[0]].fold
            validation = tuple(at for at in allowed if manifest.clips[at].fold == fold)
            in_fold = [at for at, clip in enumerate(manifest.negatives) if clip.fold == fold]
            negatives = self._allowed(manifest.negatives, in_fold)
            how = "another fold that it has not learnt from"
        if not validation:
            negatives, how = (), NO_UNSEEN_VALIDATION
        return replace(
            split,
            train=_without((*split.train, *split.validation), validation),
            validation=validation,
            train_negatives=_without(
                (*split.train_negatives, *split.validation_negatives), negatives
            ),
            validation_negatives=negatives,
            validated_on=how,
        )

    def _allowed(self, clips: Sequence[Clip], positions: Sequence[int]) -> tuple[int, ...]:
        return tuple(at for at in positions if clips[at] not in self.barred)


def _without(positions: Sequence[int], others: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(set(positions) - set(others)))


def own_contest(
    model: Family, manifest: Manifest, splits: Sequence[Split], unseen: Collection[int] | None
) -> Contest:
    """Bars the folds that the model may have learnt, and the recordings that it has learnt."""
    own = (*manifest.clips, *manifest.negatives)
    barred = {clip for clip in own if unseen is not None and clip.fold not in unseen}
    if learnt := model.learnt_from():
        clips = (*own, *manifest.test_on)
        sources = {clip.source for clip in own if clip.identity[:IDENTITY_DIGITS] in learnt}
        barred |= {clip for clip in clips if clip.identity[:IDENTITY_DIGITS] in learnt}
        # Another cut of a recording that it knows is no new sound either.
        barred |= {clip for clip in own if clip.source in sources}
    contest = Contest(manifest.name, frozenset(barred))
    narrowed = [contest.narrowed(manifest, split) for split in splits]
    kept = [split for split in narrowed if split.test]
    if not barred.isdisjoint(manifest.test_on) or any(split not in splits for split in kept):
        return replace(contest, title=f"{manifest.name} (new to {model.name})")
    if 0 < len(kept) < len(splits):
        return replace(contest, title=f"{manifest.name} ({named_folds(kept)})")
    return contest


def named_folds(splits: Sequence[Split]) -> str:
    numbers = ", ".join(str(split.fold) for split in splits)
    return f"folds {numbers}" if len(splits) > 1 else f"fold {numbers}"


def picking_place(study: Study, has_test_on: bool) -> EnvironmentSettings | None:
    """Returns the environment in which a sweep picks, which is the one that ranks, or None.

    A second dataset must stay unseen, so the first environment stands in for it.
    """
    names = [each.name for each in study.environments]
    place = ranked_place(study.options.evaluation.rank_by, names, has_test_on)
    if place == TEST_ON:
        place = names[0] if names else CLEAN
    return next((each for each in study.environments if each.name == place), None)


def evaluation_of(
    study: Study, candidate: Candidate, picked_in: EnvironmentSettings | None
) -> Evaluation:
    """Resolves `validation: auto`: a fold is held out, unless the model cross-validates itself.

    A sweep's candidates must all be judged alike. Cross-validation scores only clean sound and a
    simulated street, so a sweep that picks in another environment holds a fold out.
    """
    evaluation = study.options.evaluation
    if evaluation.validation != AUTO:
        return evaluation
    rivals = [each for each in study.models if each.sweep == candidate.sweep]
    models = [each.settings for each in rivals] if candidate.sweep else [candidate.settings]
    rehearses = all(isinstance(model, Family) and model.rehearses for model in models)
    if candidate.sweep and picked_in and not _is_simulated_street(picked_in):
        rehearses = False
    return evaluation.model_copy(update={"validation": "none" if rehearses else "fold"})


def _is_simulated_street(place: EnvironmentSettings) -> bool:
    return place.source == "simulated" and bool(place.room and place.noise and place.microphone)
