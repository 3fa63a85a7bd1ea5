"""Lists a dataset's files with their labels: its own, its negatives, and those that are pooled.

Labels and names are spelt the same on every machine, since folds depend on them.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from soundstudy.audio.folders import real_path
from soundstudy.datasets.audio_files import MovedFiles
from soundstudy.datasets.classes import (
    DROPPED,
    NOT_CLASSES,
    class_changes,
    near_match,
    relabelled,
    tags_of,
)
from soundstudy.datasets.corrections import Correction, as_tags
from soundstudy.datasets.locate import locate
from soundstudy.datasets.negatives import list_negatives
from soundstudy.datasets.sites import Sites, required_match
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip, connected
from soundstudy.spec.catalogue import load_plugin
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import counted, first_few, normalised, normalised_words

# Files get their folds in turns: the dataset's own, its negatives, and then each entry of `pool`.
OWN_TURN, NEGATIVES_TURN = 0, 1
# Negatives are cut to this length if the dataset has no `clip_s`, like a published set's clips.
_NEGATIVE_CLIP_S = 5.0


@dataclass
class LabelledFile:
    """Holds all that a dataset's entries say of one file."""

    file: Clip  # its path, name, source, group and channel
    settings: DatasetSettings  # of the entry that first lists it, by which it is cut
    turn: int  # of that entry; no entry moves the files of an earlier turn to another fold
    first_labels: list[Clip] = field(default_factory=list)  # that entry's, which decide its fold
    labels: list[Clip] = field(default_factory=list)  # the spans and corrections of all entries
    reviewed: bool = False  # whether any entry says that every event in it is labelled
    is_negative: bool = False  # whether `negatives` names it

    @property
    def has_a_class(self) -> bool:
        """Whether any of its labels, apart from corrections, is a class."""
        spans = (clip for clip in self.labels if not isinstance(clip, Correction))
        return any(clip.label not in NOT_CLASSES for clip in spans)


@dataclass
class FileListing:
    """Holds a dataset's files in the order of their names, before they have been decoded."""

    root: Path
    files: list[LabelledFile]
    notes: list[str]
    is_partial: bool


@dataclass
class _Entry:
    settings: DatasetSettings
    root: Path
    labels: list[Clip]
    notes: list[str]
    is_partial: bool = False


def list_files(settings: DatasetSettings, download: bool) -> FileListing:
    """Reads the label files or folders of a dataset, its `negatives` and its `pool`."""
    own = _read_entry(settings, download)
    pool = [_read_entry(entry, download) for entry in settings.pooled_entries]
    _apply_classes(own, pool)
    files: dict[Path, LabelledFile] = {}
    _add(files, own, OWN_TURN)
    _add(files, _negatives(own, files), NEGATIVES_TURN)
    notes = list(own.notes)
    for turn, entry in enumerate(pool, NEGATIVES_TURN + 1):
        _add(files, _as_pooled(entry, files, settings), turn)
        notes += _pool_notes(entry)
    used = sorted(filter(_is_used, files.values()), key=lambda each: each.file.name)
    if added := [each for each in used if each.turn != OWN_TURN]:
        sites = Sites([each.file for each in files.values()], own.root, settings)
        for each in added:
            each.file = sites.placed(each.file)
        notes += _groupless_notes(used)
    return FileListing(own.root, used, notes, any(entry.is_partial for entry in (own, *pool)))


def _read_entry(settings: DatasetSettings, download: bool) -> _Entry:
    root = locate(settings, download)
    labels, notes = _run_adapter(root, settings)
    names = _file_names(labels, root)
    labels, lacking = _in_present_folds(labels, root, settings)
    labels = [_with_file_settings(clip, names[clip.path], settings) for clip in labels]
    if settings.tags:
        tags = tags_of({clip.label for clip in labels}, settings.classes)
        labels = [tagged for clip in labels for tagged in as_tags(clip, tags[clip.label])]
        if several := [f"'{label}'" for label in sorted(tags) if len(tags[label]) > 1]:
            count = f"{len(several):,}"
            notes.append(f"Labels that are read as several tags ({count}): {first_few(several)}.")
    without = [clip.name for clip in labels if clip.fold is None]
    if without and len(without) < len(labels):
        raise InputError(
            f"Dataset '{settings.name}' gives no fold for {first_few(without)}. "
            "Give every clip a fold, or none."
        )
    return _Entry(settings, root, _with_one_origin(labels), notes + lacking, bool(lacking))


def _run_adapter(root: Path, settings: DatasetSettings) -> tuple[list[Clip], list[str]]:
    items = list(load_plugin("adapters", settings.adapter)(root, settings))
    notes = [item for item in items if isinstance(item, str)]
    listed = [item for item in items if not isinstance(item, str)]
    if not listed:
        raise InputError(
            f"{root}: holds no recordings in the layout of '{settings.adapter}'. "
            f"Check the `path` of dataset '{settings.name}'. {' '.join(notes)}".strip()
        )
    # Of equal labels the last is kept, since the order of corrections matters.
    clips = list(dict.fromkeys(reversed(listed)))[::-1]
    if len(clips) < len(listed):
        notes.append(
            f"Labels that repeat an earlier one are used once: {len(listed) - len(clips)}."
        )
    return clips, notes


def _file_names(clips: Iterable[Clip], root: Path) -> dict[Path, str]:
    """Names each file by its path from the dataset's folder, or from the folder that they share."""
    given = {clip.path: clip.name for clip in clips}
    base = os.path.join(root if root.is_dir() else root.parent, "")  # noqa: PTH118
    if not all(str(path).startswith(base) for path in given):
        base = os.path.commonprefix([str(path) for path in given])  # noqa: RUF071
        base = base[: base.rfind(os.sep) + 1]
    return {
        path: name or normalised(str(path)[len(base) :].replace(os.sep, "/"))
        for path, name in given.items()
    }


def _with_file_settings(clip: Clip, name: str, settings: DatasetSettings) -> Clip:
    source = required_match(settings.source_pattern, name, "source_pattern")
    group = required_match(settings.group_pattern, name, "group_pattern")
    return replace(
        clip,
        label=normalised_words(clip.label),
        name=name,
        channel=settings.channel,
        source=source or clip.source or name,
        group=group or clip.group,
    )


def _with_one_origin(labels: list[Clip]) -> list[Clip]:
    """Merges the sources, and the groups, that one file's rows name, so that it stays whole."""
    if len({(c.path, c.source, c.group) for c in labels}) == len({c.path for c in labels}):
        return labels
    for unit in connected(labels, lambda clip: [clip.path, clip.source]):
        source = min(labels[at].source for at in unit)
        for at in unit:
            labels[at] = replace(labels[at], source=source)
    for unit in connected(labels, lambda clip: [clip.path, clip.group or clip.path]):
        group = min(filter(None, (labels[at].group for at in unit)), default=None)
        for at in unit:
            labels[at] = replace(labels[at], group=group)
    return labels


def _in_present_folds(
    clips: list[Clip], root: Path, settings: DatasetSettings
) -> tuple[list[Clip], list[str]]:
    """Leaves out the folds that a copy of a published set lacks, and notes if it is not whole."""
    lacking = []
    if settings.official_folds:
        present = set()
        for clip in clips:
            if clip.fold not in present and os.path.lexists(clip.path):
                present.add(clip.fold)
        if not present:
            raise InputError(f"{root}: none of its audio is there, such as {clips[0].path}.")
        clips = [clip for clip in clips if clip.fold in present]
        if len(present) < settings.official_folds:
            lacking.append(f"{len(present)} of {settings.official_folds} folds")
    count = len({clip.path for clip in clips})
    if count < (settings.recording_count or 0):
        lacking.append(f"{count:,} of {settings.recording_count:,} recordings")
    return clips, [f"A partial copy: {', '.join(lacking)}."] if lacking else []


def _apply_classes(own: _Entry, pool: Sequence[_Entry]) -> None:
    """Applies each pooled entry's `classes`, and then the dataset's own to every entry.

    Pooled corrections were made on a study's final classes, so the dataset's are not applied to
    them.
    """
    known = {clip.label for clip in own.labels}
    for entry in pool:
        changes = class_changes({clip.label for clip in entry.labels}, entry.settings)
        entry.labels = relabelled(entry.labels, changes)
        _refuse_typos(entry, known, own.settings)
        known |= {clip.label for clip in entry.labels}
    changes = class_changes(known, own.settings)
    own.labels = relabelled(own.labels, changes)
    for entry in pool:
        if not isinstance(entry.labels[0], Correction):
            entry.labels = relabelled(entry.labels, changes)


def _refuse_typos(entry: _Entry, known: set[str], whole: DatasetSettings) -> None:
    """Refuses a pooled label that is spelt almost as a known one, and would become a class."""
    meant = {*NOT_CLASSES, *map(normalised_words, whole.classes)}
    for classes in (entry.settings.classes, whole.classes):
        if isinstance(classes, dict):
            meant |= {normalised_words(new) for new in classes.values() if new}
    for label in sorted({clip.label for clip in entry.labels} - known - meant):
        if nearest := near_match(label, known - NOT_CLASSES):
            raise InputError(
                f"'{entry.settings.name}' has the label '{label}', which dataset '{whole.name}' "
                f"lacks. Did you mean '{nearest}'? Merge them in its `pool` entry with "
                f"`classes: {{{label}: {nearest}}}`, or keep both with "
                f"`classes: {{{label}: {label}}}`."
            )


def _negatives(own: _Entry, files: dict[Path, LabelledFile]) -> _Entry:
    """Returns `negatives` as an entry, and removes its files that have no class from `files`."""
    labels: dict[Path, Clip] = {}
    for clip in list_negatives(own.settings):
        labels.setdefault(real_path(clip.path), clip)
    for path in labels.keys() & files.keys():
        # A label table may well list such a file, with a class that is dropped or with none.
        if all(clip.label in NOT_CLASSES for clip in files[path].labels):
            del files[path]
    clip_s = own.settings.clip_s or _NEGATIVE_CLIP_S
    cut = own.settings.model_copy(update={"clip_s": clip_s, "excerpt_s": None, "unlabelled": None})
    return _Entry(cut, own.root, list(labels.values()), [])


def _as_pooled(entry: _Entry, files: dict[Path, LabelledFile], whole: DatasetSettings) -> _Entry:
    """Puts the entry's name before those of its files, and finds the files that it corrects."""
    prefix = entry.settings.name
    while any(each.file.name.startswith(f"{prefix}/") for each in files.values()):
        prefix += "+"
    moved = MovedFiles(each.file.path for each in files.values())
    labels = []
    for clip in entry.labels:
        name = f"{prefix}/{clip.name}"
        clip = replace(clip, name=name, source=name if clip.source == clip.name else clip.source)
        if isinstance(clip, Correction):
            clip = replace(clip, channel=clip.channel or whole.channel)
            # Only a label that is replaced is sure to be in a file of the dataset.
            if clip.replaces not in NOT_CLASSES:
                clip = replace(clip, path=moved.find(clip.path))
        labels.append(clip)
    return replace(entry, labels=labels)


def _add(files: dict[Path, LabelledFile], entry: _Entry, turn: int) -> None:
    """Adds an entry's labels. A file that is there already keeps its name, source and group."""
    found: dict[Path, LabelledFile] = {}
    for clip in entry.labels:
        if clip.path not in found:
            file = Clip(
                clip.path,
                label="",
                source=clip.source,
                group=clip.group,
                name=clip.name,
                channel=clip.channel,
            )
            new = LabelledFile(file, entry.settings, turn)
            known = files.setdefault(real_path(clip.path), new)
            if not _is_used(known):
                known.turn = turn
            found[clip.path] = known
        each = found[clip.path]
        if clip.name != each.file.name:
            clip = replace(clip, name=each.file.name)
        if each.turn == turn:
            each.first_labels.append(clip)
        each.labels.append(clip)
        each.is_negative |= turn == NEGATIVES_TURN
        each.reviewed |= entry.settings.unlabelled == "background"


def _is_used(each: LabelledFile) -> bool:
    return each.reviewed or any(clip.label != DROPPED for clip in each.labels)


def _pool_notes(entry: _Entry) -> list[str]:
    name, licence = entry.settings.name, entry.settings.licence
    credit = name if licence == "unknown" else f"{name} ({licence})"
    count = sum(clip.label != DROPPED or isinstance(clip, Correction) for clip in entry.labels)
    notes = [f"{name}: {note}" for note in entry.notes]
    return [f"Pooled with {counted(count, 'label')} of {credit}.", *notes]


def _groupless_notes(files: Sequence[LabelledFile]) -> list[str]:
    names = [each.file.name for each in files if each.turn != OWN_TURN and not each.file.group]
    if not names or not any(each.file.group for each in files if each.turn == OWN_TURN):
        return []
    return [
        f"Added recordings that belong to no group ({len(names):,}): {first_few(names)}. If they "
        "come from one of the dataset's groups, put its name in their paths."
    ]
