"""Decodes a dataset's files, stops at those that cannot be used, and notes faults in the rest."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from soundstudy.datasets.audio_files import FileCheck, OnProgress, Stretches, check_files
from soundstudy.datasets.classes import DROPPED
from soundstudy.datasets.labels import FileListing, LabelledFile
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip, Recording
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import first_few

# Editors and decoders disagree a little about the length of a compressed file.
OVERRUN_S = 0.25


def decode(listing: FileListing, on_progress: OnProgress | None) -> dict[Path, FileCheck]:
    """Gives each file its length, digest and identity, and returns the check of each."""
    paths = [each.file.path for each in listing.files]
    mixed = check_files(paths, listing.root, None, on_progress)
    checks = dict(mixed)
    for channel in {each.file.channel for each in listing.files} - {None}:
        paths = [each.file.path for each in listing.files if each.file.channel == channel]
        checks |= check_files(paths, listing.root, channel, on_progress)
    for each in listing.files:
        path, channel = each.file.path, each.file.channel
        # `channel` is for the recorder of the labelled sound, and other sound comes from anywhere.
        if checks[path].wants_a_channel_of_mono and not each.has_a_class:
            checks[path], channel = mixed[path], None
        each.file = replace(
            each.file,
            channel=channel,
            duration_s=checks[path].duration_s,
            digest=checks[path].content,
            identity=mixed[path].content or checks[path].content,
        )
    return checks


def leave_out_unusable(
    listing: FileListing, checks: Mapping[Path, FileCheck], settings: DatasetSettings
) -> list[str]:
    """Leaves out unusable clips and returns their faults, or stops without `skip_unreadable`."""
    total = sum(len(each.labels) for each in listing.files)
    faults = []
    may_skip = True
    for each in listing.files:
        check = checks[each.file.path]
        problems = [check.problem or _span_problem(clip, check.duration_s) for clip in each.labels]
        if any(problems):
            faults += [f"{each.file.name}: {problem}" for problem in problems if problem]
            may_skip &= settings.skip_unreadable or each.settings.skip_unreadable
            _drop_overruns(each)
    if not may_skip:
        raise InputError(
            f"{listing.root}: {len(faults):,} of {total:,} clips cannot be used:\n"
            + "".join(f"  {fault}\n" for fault in dict.fromkeys(faults))
            + f"Repair them, or give dataset '{settings.name}' `skip_unreadable: true` to leave "
            "them out."
        )
    listing.files = [each for each in listing.files if not checks[each.file.path].problem]
    return faults


def _drop_overruns(each: LabelledFile) -> None:
    """Marks the labels that run past the file's end as dropped, so they are not background."""
    for labels in (each.first_labels, each.labels):
        for at, clip in enumerate(labels):
            if _span_problem(clip, each.file.duration_s):
                labels[at] = replace(clip, label=DROPPED)


def _span_problem(clip: Clip, file_s: float) -> str:
    if clip.start_s < file_s and (clip.end_s or 0) <= file_s + OVERRUN_S:
        return ""
    until = "" if clip.end_s is None else f" to {clip.end_s:g} s"
    return f"lasts {file_s:g} s, but is labelled from {clip.start_s:g} s{until}"


def sound_notes(recordings: Sequence[Recording], checks: Mapping[Path, FileCheck]) -> Iterator[str]:
    """Notes the files that had to be repaired, and the clips that are silent or clipped."""
    concerned = defaultdict(set)
    for recording in recordings:
        check = checks[recording.file.path]
        for note in check.notes:
            concerned[note].add(recording.file.name)
        if not (check.silent or check.clipped):
            continue
        for clip in recording.clips("event", "background", "negative"):
            silent_s = _time_in(check.silent, clip)
            if silent_s > clip.duration_s - 1e-5:
                concerned["Clips that are silent"].add(clip.name)
            elif _time_in(check.clipped, clip) > (clip.duration_s - silent_s) / 2:
                concerned["Clips whose sound is mostly clipped"].add(clip.name)
    for note, cases in sorted(concerned.items()):
        yield f"{note} ({len(cases):,}): {first_few(sorted(cases))}."


def _time_in(stretches: Stretches, clip: Clip) -> float:
    start_s, end_s = clip.start_s, clip.start_s + clip.duration_s
    first = bisect_right(stretches, start_s, key=lambda stretch: stretch[1])
    last = bisect_right(stretches, end_s, key=lambda stretch: stretch[0])
    return sum(min(end, end_s) - max(start, start_s) for start, end in stretches[first:last])
