"""Makes a dataset's checked recordings from its settings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from soundstudy.datasets.audio_files import FileCheck, OnProgress
from soundstudy.datasets.checking import decode, leave_out_unusable, sound_notes
from soundstudy.datasets.classes import NOT_CLASSES, spelling_notes
from soundstudy.datasets.corrections import Correction
from soundstudy.datasets.identity import copy_notes, joined_sources, leak_notes, same_recordings
from soundstudy.datasets.labels import OWN_TURN, FileListing, LabelledFile, list_files
from soundstudy.datasets.second_dataset import (
    comparison_notes,
    refuse_trained_sound,
    under_classes_of,
)
from soundstudy.datasets.spans import as_first_listed, as_recordings, gaps
from soundstudy.datasets.splitting.placing import Placing, place
from soundstudy.errors import InputError, unknown
from soundstudy.records.manifest import Clip, Dataset, Recording
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.spec.settings import at
from soundstudy.spec.yaml_files import place_of
from soundstudy.text import counted, first_few, normalised, normalised_words


@dataclass(frozen=True)
class _Decoded:
    """Holds a dataset's usable files, and the recordings of each, which are in no made fold yet."""

    listing: FileListing
    checks: Mapping[Path, FileCheck]
    skipped: Sequence[str]
    recordings_of: Mapping[Path, list[Recording]]

    @property
    def files(self) -> list[Clip]:
        return [each.file for each in self.listing.files]

    @property
    def recordings(self) -> list[Recording]:
        return [each for of_file in self.recordings_of.values() for each in of_file]

    @property
    def event_counts(self) -> Counter[str]:
        spans = (span for recording in self.recordings for span in recording.spans)
        return Counter(span.label for span in spans if span.role == "event")


def load_dataset(
    settings: DatasetSettings, on_progress: OnProgress | None = None, download: bool = True
) -> Dataset:
    """Lists and decodes a dataset's recordings, and gives each a fold.

    `on_progress(done, total)` counts the files that have to be decoded.
    """
    decoded = _decoded(settings, on_progress, download)
    listing = decoded.listing
    counts = decoded.event_counts
    if not counts:
        raise InputError(
            f"Dataset '{settings.name}' has no clips left of any class. Check its labels and "
            f"`classes`. {' '.join(listing.notes)}".strip()
        )
    typos = list(spelling_notes(counts))
    try:
        placing = place(_turns(listing), settings)
    except InputError as error:
        # A mistyped label is the usual class with too few recordings.
        raise InputError(" ".join([str(error), *typos])) from error
    recordings = _in_folds(decoded, placing)
    notes = [*listing.notes, *_label_notes(decoded, settings), *placing.notes, *typos]
    notes += [*leak_notes(recordings), *copy_notes(recordings)]
    notes += [*_negatives_notes(recordings, placing), *sound_notes(recordings, decoded.checks)]
    synthetic = any(each.synthetic for each in (settings, *settings.pool))
    is_added_to = any(each.turn != OWN_TURN and each.has_a_class for each in listing.files)
    class_names = tuple(sorted(counts))
    dataset = Dataset(
        name=settings.name,
        recordings=_finished(recordings, decoded, settings, class_names),
        class_names=class_names,
        background_class=settings.background_class,
        official_folds=placing.are_given and not (synthetic or is_added_to),
        split_by_time=any(recording.part_s for recording in recordings),
        partial=listing.is_partial,
        synthetic=synthetic,
        skipped=tuple(decoded.skipped),
        notes=tuple(notes),
    )
    if second := settings.test_on:
        tested = _decoded(second, on_progress, download)
        refuse_trained_sound(tested.files, decoded.files, second.name, settings.name)
        dataset = _with_test_on(dataset, tested, second)
    return dataset


def _decoded(settings: DatasetSettings, on_progress: OnProgress | None, download: bool) -> _Decoded:
    listing = list_files(settings, download)
    checks = decode(listing, on_progress)
    skipped = leave_out_unusable(listing, checks, settings)
    _refuse_labelled_negatives(listing.files, settings.name)
    labels = {clip.label for each in listing.files for clip in each.labels} - NOT_CLASSES
    # `study find` gives labels of one class, and a classifier needs the rest as a second one.
    has_background = settings.background_class in labels or len(labels) == 1
    has_background |= any(each.reviewed for each in listing.files)
    recordings_of = {
        each.file.path: as_recordings(each, has_background, by_fold=each.turn == OWN_TURN)
        for each in listing.files
    }
    return _Decoded(listing, checks, skipped, recordings_of)


def _refuse_labelled_negatives(files: Sequence[LabelledFile], name: str) -> None:
    negatives = [each.file for each in files if each.is_negative]
    if shared := same_recordings(negatives, (each.file for each in files if each.has_a_class)):
        pairs = [one if one == other else f"{one} = {other}" for one, other in shared.items()]
        raise InputError(
            f"Dataset '{name}' has `negatives` that are labelled too: {first_few(pairs, 10)}. "
            "A negative holds none of the classes, so remove each from one side."
        )


def _turns(listing: FileListing) -> list[list[Recording]]:
    turns = defaultdict(list)
    for each in listing.files:
        turns[each.turn].append(as_first_listed(each))
    return [turns[turn] for turn in sorted({OWN_TURN, *turns})]


def _in_folds(decoded: _Decoded, placing: Placing) -> list[Recording]:
    recordings = []
    for of_file in decoded.recordings_of.values():
        is_given_several = placing.are_given and len(of_file) > 1
        recordings += of_file if is_given_several else placing.applied_to(of_file[0])
    return recordings


def _finished(
    recordings: Sequence[Recording],
    decoded: _Decoded,
    settings: DatasetSettings,
    class_names: Sequence[str],
) -> tuple[Recording, ...]:
    """Gives copies one source, and marks the classes that nobody listened for."""
    files = decoded.files
    source_of = dict(zip((file.path for file in files), joined_sources(files), strict=True))
    unsure = _not_reviewed(files, settings, class_names)
    finished = []
    for recording in recordings:
        file = recording.file
        source = file.source if recording.part_s else source_of[file.path]
        if source != file.source or file.path in unsure:
            file = replace(file, source=source, unsure=tuple(sorted(unsure.get(file.path, ()))))
            recording = replace(recording, file=file)
        finished.append(recording)
    return tuple(finished)


def _not_reviewed(
    files: Sequence[Clip], settings: DatasetSettings, class_names: Sequence[str]
) -> dict[Path, set[str]]:
    unsure = defaultdict(set)
    for label, patterns in settings.not_reviewed.items():
        if (name := normalised_words(label)) not in class_names:
            raise at(place_of(label), f"`not_reviewed`: {unknown('class', name, class_names)}")
        for pattern in patterns:
            if not (named := [file for file in files if _matches(file.name, pattern)]):
                raise at(
                    place_of(label),
                    f"`not_reviewed`: '{pattern}' names no recording. They have names such as "
                    f"{first_few([file.name for file in files])}.",
                )
            for file in named:
                unsure[file.path].add(name)
    return unsure


def _matches(name: str, pattern: str) -> bool:
    """Says whether a pattern names the file, with or without its folders, or one of those."""
    pattern = normalised(pattern).replace("\\", "/").strip("/")
    ways = (pattern, f"*/{pattern}", f"{pattern}/*", f"*/{pattern}/*")
    return f"/{pattern}/" in f"/{name}/" or any(fnmatchcase(name, way) for way in ways)


def _label_notes(decoded: _Decoded, settings: DatasetSettings) -> Iterator[str]:
    """Notes what a review has changed, and the sound that the labels leave unused."""
    changed = 0
    unused_s = 0.0
    for each in decoded.listing.files:
        corrections = [clip for clip in each.labels if isinstance(clip, Correction)]
        if len(corrections) == len(each.labels):
            continue
        changed += sum(clip.replaces not in ("", clip.label) for clip in corrections)
        if not (each.reviewed or each.settings.unlabelled or each.settings.excerpt_s):
            recordings = decoded.recordings_of[each.file.path]
            spans = [span for recording in recordings for span in recording.spans]
            unused_s += sum(end - start for start, end in gaps(spans, each.file.duration_s))
    # A review sees only the clips that a model got wrong, so its corrections favour that model.
    if changed:
        count = sum(len(each.clips("event", "background")) for each in decoded.recordings)
        yield (
            f"A review changed {counted(changed, 'label')}, of {count:,} clips. That can flatter "
            f"the reviewed model and its like by up to {100 * min(1, changed / count):.1f} points."
        )
    if unused_s >= 1:
        yield (
            f"The time between labels ({unused_s:,.0f} s) is not used. If every event is labelled, "
            "add `unlabelled: background`; `unlabelled: ignore` says that not all are."
        )
    if settings.unlabelled_audio:
        yield "`unlabelled_audio` is ignored, as models no longer learn from it. Remove the key."


def _negatives_notes(recordings: Sequence[Recording], placing: Placing) -> Iterator[str]:
    folds = {each.file.fold for each in recordings if each.stretches("negative")}
    if 0 < len(folds) < len(placing.folds):
        yield (
            f"Only {len(folds)} of {len(placing.folds)} folds have negatives to test on, because "
            "each recording stays in one fold. Add more recordings to `negatives`."
        )


def _with_test_on(dataset: Dataset, tested: _Decoded, second: DatasetSettings) -> Dataset:
    recordings = under_classes_of(dataset, tested.recordings, second.name)
    notes = [*tested.listing.notes, *_label_notes(tested, second)]
    notes += [*sound_notes(recordings, tested.checks), *comparison_notes(dataset, recordings)]
    return replace(
        dataset,
        test_on=_finished(recordings, tested, second, dataset.class_names),
        test_on_name=second.name,
        skipped=(*dataset.skipped, *(f"{second.name}: {fault}" for fault in tested.skipped)),
        notes=(*dataset.notes, *(f"test_on {second.name}: {note}" for note in notes)),
    )
