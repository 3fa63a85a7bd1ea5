"""From the labels of each file to its clips and, where it can be scored as a stream, its events."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from soundstudy.datasets import spans
from soundstudy.datasets.labels import DROPPED
from soundstudy.datasets.probes import Probe
from soundstudy.datasets.text import some
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip, Event, Recording
from soundstudy.spec.dataset import DatasetSettings


def clips_by_file(clips: Sequence[Clip]) -> dict[Path, list[Clip]]:
    by_file = defaultdict(list)
    for clip in clips:
        by_file[clip.path].append(clip)
    return by_file


def overlap_notes(by_file: Mapping[Path, list[Clip]], probes: Mapping[Path, Probe]) -> list[str]:
    counts = {
        listed[0].name: spans.count_overlaps(
            [clip for clip in listed if clip.label != DROPPED], probes[path].duration_s
        )
        for path, listed in by_file.items()
        if len(listed) > 1
    }
    if not (files := [name for name, count in counts.items() if count]):
        return []
    return [
        f"Labels that overlap one of another class ({sum(counts.values()):,}) are each a clip of "
        f"their own class, in: {some(files)}."
    ]


def cut_files(
    by_file: Mapping[Path, list[Clip]], probes: Mapping[Path, Probe], settings: DatasetSettings
) -> list[Clip]:
    clips: list[Clip] = []
    for path, listed in by_file.items():
        content, file_s, _ = probes[path]
        wanted = [clip for clip in listed if clip.label != DROPPED]
        if settings.unlabelled == "background":
            if len({clip.fold for clip in listed}) > 1:
                raise InputError(
                    f"{path}: its labels are in several folds, so its unlabelled time belongs to "
                    "none. Give the whole recording one fold, or set `unlabelled: ignore`."
                )
            quiet = replace(listed[0], label=settings.background_class, salience=None)
            wanted += [replace(quiet, start_s=a, end_s=b) for a, b in spans.gaps(listed, file_s)]
            wanted.sort(key=lambda clip: clip.start_s)
        for span in wanted:
            clips += spans.cut(span, file_s, content, settings)
    return list(spans.with_unique_names(clips))


def whole_recordings(
    by_file: Mapping[Path, list[Clip]],
    clips: Sequence[Clip],
    probes: Mapping[Path, Probe],
    settings: DatasetSettings,
) -> Iterator[Recording]:
    if settings.unlabelled != "background":
        return
    for path, (first, *_) in clips_by_file(clips).items():
        content, file_s, _ = probes[path]
        whole = Clip(
            path,
            label="",
            fold=first.fold,
            source=first.source,
            group=first.group,
            name=by_file[path][0].name,
            duration_s=file_s,
            digest=content,
        )
        events = [
            Event(clip.label, clip.start_s, spans.end_of(clip, file_s))
            for clip in by_file[path]
            if clip.label not in (DROPPED, settings.background_class)
        ]
        yield Recording(whole, tuple(events))
