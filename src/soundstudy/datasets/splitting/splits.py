"""Decides which clips train, validate and test each model."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from soundstudy.datasets.splitting.folds import deal_folds, hold_out, shuffle_key
from soundstudy.errors import InputError
from soundstudy.inference.windows import window_count
from soundstudy.records.manifest import Clip, Manifest, Split, Unit, part_of, ties_of, units_of
from soundstudy.records.outcome import Protocol
from soundstudy.spec.evaluation import Evaluation

DEFAULT_SHARE = 0.15
# With fewer, the validation fold would take as much as is left for training.
MIN_FOLDS_TO_VALIDATE_ON_ONE = 4
_PREVIOUS_FOLD = "previous fold"
_WINDOW_FOLDS = 5
_TICKS_PER_S = 1_000_000


def make_splits(manifest: Manifest, evaluation: Evaluation, protocol: Protocol) -> list[Split]:
    """Returns a split for each tested fold. Random windows need `windows_as_clips` first."""
    folds = manifest.folds
    tested = folds if evaluation.folds == "all" else sorted(set(evaluation.folds))
    if unknown := [fold for fold in tested if fold not in folds]:
        raise InputError(
            f"`evaluation.folds` names fold {unknown[0]}, but dataset '{manifest.name}' has "
            f"{', '.join(map(str, folds))}. Choose among those."
        )
    if protocol != "folds":
        splits = [_window_split(manifest, fold) for fold in tested]
    else:
        units = units_of(manifest.clips)
        splits = [_fold_split(manifest, units, fold, evaluation) for fold in tested]
    return [_with_negatives(manifest, split, evaluation) for split in splits]


def final_split(manifest: Manifest, evaluation: Evaluation) -> Split:
    """The model to deploy trains on every fold, less a share to validate on."""
    split = _share_split(manifest, units_of(manifest.clips), None, evaluation)
    return _with_negatives(manifest, split, evaluation)


def _share(evaluation: Evaluation, default: float = DEFAULT_SHARE) -> float:
    return default if isinstance(evaluation.validation, str) else evaluation.validation


def _with_negatives(manifest: Manifest, split: Split, evaluation: Evaluation) -> Split:
    """Splits the negatives too. Each stays on the side of the clips of its source or group."""
    if not (negatives := manifest.negatives):
        return split
    test = [at for at, clip in enumerate(negatives) if clip.fold == split.fold]
    trained, validated = (
        {tie for at in side for tie in ties_of(manifest.clips[at])}
        for side in (split.train, split.validation)
    )
    validation: set[int] = set()
    free = []
    for whole_unit in units_of(negatives):
        # Given folds may part a source, and what lies in the test fold must not validate.
        unit = [at for at in whole_unit if negatives[at].fold != split.fold]
        if not unit:
            continue
        ties = {tie for at in unit for tie in ties_of(negatives[at])}
        if ties & validated:
            validation.update(unit)
        elif not ties & trained:
            free.append(unit)
    if free:
        validation |= _validating_negatives(manifest, free, split, evaluation)
    return replace(
        split,
        train_negatives=tuple(sorted(set(range(len(negatives))) - validation - set(test))),
        validation_negatives=tuple(sorted(validation)),
        test_negatives=tuple(test),
    )


def _validating_negatives(
    manifest: Manifest, units: list[Unit], split: Split, evaluation: Evaluation
) -> set[int]:
    """Picks the negatives to validate on, among those that are tied to no clip."""
    negatives = manifest.negatives
    if manifest.negatives_share and evaluation.validation != "none":
        share = _share(evaluation, manifest.negatives_share)
        return hold_out(negatives, units, share, seed=split.fold)
    if not split.validation:
        return set()
    fold = manifest.clips[split.validation[0]].fold
    in_fold = [unit for unit in units if negatives[unit[0]].fold == fold]
    # With few recordings, the previous fold may hold none of them, or all.
    if split.validated_on == _PREVIOUS_FOLD and 0 < len(in_fold) < len(units):
        return {at for unit in in_fold for at in unit}
    return hold_out(negatives, units, _share(evaluation), seed=split.fold)


def _in_fold(manifest: Manifest, fold: int | None) -> set[int]:
    return {at for at, clip in enumerate(manifest.clips) if fold is not None and clip.fold == fold}


def _split(
    manifest: Manifest, fold: int | None, validation: Collection[int], test: set[int], how: str
) -> Split:
    train = set(range(len(manifest.clips))) - test - set(validation)
    return Split(fold, tuple(sorted(train)), tuple(sorted(validation)), tuple(sorted(test)), how)


def _fold_split(manifest: Manifest, units: list[Unit], fold: int, evaluation: Evaluation) -> Split:
    """Validates on the previous fold if one can be spared, or else on a share of the rest."""
    if evaluation.validation not in ("auto", "fold"):
        return _share_split(manifest, units, fold, evaluation)
    folds = manifest.folds
    previous = folds[folds.index(fold) - 1]
    trained = {clip.label for clip in manifest.clips if clip.fold not in (fold, previous)}
    if manifest.partial:
        why = "partial copy"
    elif len(folds) < MIN_FOLDS_TO_VALIDATE_ON_ONE:
        why = "too few folds to spare one"
    elif not trained.issuperset(manifest.class_names):
        why = "a class is in too few folds to spare one"
    else:
        validation, test = _in_fold(manifest, previous), _in_fold(manifest, fold)
        return _split(manifest, fold, validation, test, _PREVIOUS_FOLD)
    split = _share_split(manifest, units, fold, evaluation)
    if not split.validation:
        return split
    return replace(split, validated_on=f"{split.validated_on} ({why})")


def _share_split(
    manifest: Manifest, units: list[Unit], fold: int | None, evaluation: Evaluation
) -> Split:
    test = _in_fold(manifest, fold)
    if evaluation.validation == "none":
        return _split(manifest, fold, (), test, "nothing")
    share = _share(evaluation)
    training = [rest for unit in units if (rest := [at for at in unit if at not in test])]
    validation = hold_out(manifest.clips, training, share, seed=fold)
    if not validation:
        return _split(manifest, fold, (), test, "nothing (too few recordings)")
    return _split(manifest, fold, validation, test, f"{share * 100:g}% of training recordings")


def windows_as_clips(
    manifest: Manifest, window_s: float, hop_s: float, max_windows: int | None
) -> Manifest:
    """Deals windows to folds at random, as some papers do. This leaks, on purpose."""
    windows: list[Clip] = []
    for clip in manifest.clips:
        ticks = (round(seconds * _TICKS_PER_S) for seconds in (clip.duration_s, window_s, hop_s))
        count = window_count(*ticks)
        for number in range(min(count, max_windows or count)):
            start_s = clip.start_s + number * hop_s
            end_s = min(start_s + window_s, clip.start_s + clip.duration_s)
            windows.append(part_of(clip, clip.digest, start_s, end_s))
    for turn, at in enumerate(_shuffled_by_class(windows, range(len(windows)), "folds")):
        windows[at] = replace(windows[at], fold=turn % _WINDOW_FOLDS + 1)
    negatives = manifest.negatives
    dealt = deal_folds(negatives, units_of(negatives), _WINDOW_FOLDS, 0) if negatives else []
    negatives = tuple(replace(c, fold=fold) for c, fold in zip(negatives, dealt, strict=True))
    return replace(
        manifest, clips=tuple(windows), official_folds=False, recordings=(), negatives=negatives
    )


def _shuffled_by_class(clips: Sequence[Clip], positions: Iterable[int], seed: str) -> list[int]:
    return sorted(positions, key=lambda at: (clips[at].label, shuffle_key(seed, clips[at].name)))


def _window_split(manifest: Manifest, fold: int) -> Split:
    """Validates on half of a fold's windows, and tests on the other half."""
    held = _shuffled_by_class(manifest.clips, _in_fold(manifest, fold), "halves")
    return _split(manifest, fold, held[1::2], set(held[::2]), "10% of windows")
