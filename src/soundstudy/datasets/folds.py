"""Makes folds for clips that have none, and checks those that are given."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from soundstudy.datasets.grouping import class_counts, deal_folds, units_of
from soundstudy.datasets.text import some
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings

DEFAULT_FOLDS = 5
_MIN_RECORDINGS = 3  # one each to train, validate and test on


def make_folds(clips: Sequence[Clip], settings: DatasetSettings) -> tuple[list[Clip], list[str]]:
    units = units_of(clips)
    count = settings.folds or max(2, min(DEFAULT_FOLDS, len(units)))
    kind = "groups" if any(clip.group for clip in clips) else "separate recordings"
    labels, counts = class_counts(clips, units)
    have = dict(zip(labels, (counts > 0).sum(axis=0), strict=True))
    needed = min(count, _MIN_RECORDINGS)
    if scarce := [f"'{label}' has {n}" for label, n in have.items() if n < needed]:
        # More recordings make more folds, so `needed` would be too few by the time they came.
        wanted = min(settings.folds or DEFAULT_FOLDS, _MIN_RECORDINGS)
        raise InputError(
            f"Dataset '{settings.name}' has classes with too few recordings: {some(scarce, 20)}. "
            f"Each needs {wanted} {kind}, so that it is tested on sound that it was not trained "
            "on; clips of one recording, and copies of it, count once. Add recordings, or merge "
            "or drop the class with `classes`."
        )
    if len(units) < count:
        raise InputError(
            f"Dataset '{settings.name}' has {len(units)} {kind}, too few for {count} folds. "
            "Lower its `folds`."
        )
    notes = []
    if not settings.folds and count < DEFAULT_FOLDS:
        notes.append(f"Made {count} folds, as there are only {count} {kind}.")
    dealt = deal_folds(clips, units, count, settings.seed)
    return [replace(clip, fold=fold) for clip, fold in zip(clips, dealt, strict=True)], notes


def check_folds(clips: Sequence[Clip], name: str) -> Iterator[str]:
    """Stops unless every class can be tested unseen. Notes classes that some folds lack."""
    folds = {clip.fold for clip in clips}
    if len(folds) < 2:
        raise InputError(
            f"Dataset '{name}' has fold {clips[0].fold} only. It needs two: one to train on and "
            "one to test on. Add another fold."
        )
    folds_of = defaultdict(set)
    for clip in clips:
        folds_of[clip.label].add(clip.fold)
    if alone := sorted(f"'{label}'" for label, held in folds_of.items() if len(held) < 2):
        raise InputError(
            f"Dataset '{name}' has classes with too few recordings, all in one fold: "
            f"{some(alone, 20)}. That fold would test a class that was never trained. Add "
            "recordings to another fold, or merge or drop the class with `classes`."
        )
    if patchy := sorted(label for label, held in folds_of.items() if held != folds):
        yield f"Some folds have no clips of: {some(patchy, 10)}."
