"""Makes a recording of a file's labels: corrected, merged, and with the time between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from soundstudy.datasets.classes import DROPPED, NO_CLASS, NOT_CLASSES
from soundstudy.datasets.corrections import (
    ROUNDING_S,
    Correction,
    apply_corrections,
    end_of,
    outside,
)
from soundstudy.datasets.labels import LabelledFile
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip, Recording, Span

# Shorter gaps between labels are mostly the edges of the events.
MIN_BACKGROUND_S = 0.5


def as_first_listed(each: LabelledFile) -> Recording:
    """Returns the recording without what later entries add, which must not change its fold."""
    reviewed = each.settings.unlabelled == "background"
    return _recording(each, each.first_labels, reviewed, has_background=reviewed)


def as_recordings(each: LabelledFile, has_background: bool, by_fold: bool) -> list[Recording]:
    """Returns the file's recording or, `by_fold`, one for each fold that its labels are given.

    With `has_background`, what was found to hold no class is background, and not a negative.
    """
    folds = sorted({clip.fold or 0 for clip in each.first_labels}) if by_fold else []
    if len(folds) < 2:
        return [_recording(each, each.labels, each.reviewed, has_background)]
    if each.reviewed:
        raise InputError(
            f"{each.file.path}: its labels are in several folds, so its unlabelled time belongs "
            "to none. Give the whole recording one fold, or set `unlabelled: ignore`."
        )
    recordings = []
    for fold in folds:
        labels = [clip for clip in each.labels if _given_fold(clip, each) == fold]
        recording = _recording(each, labels, False, has_background)
        recordings.append(replace(recording, file=replace(each.file, fold=fold)))
    return recordings


def _given_fold(label: Clip, each: LabelledFile) -> int | None:
    """Returns a label's own fold or, if a later entry added it, that of the nearest label."""
    if label in each.first_labels:
        return label.fold
    file_s = each.file.duration_s

    def distance_s(given: Clip) -> float:
        return max(given.start_s - end_of(label, file_s), label.start_s - end_of(given, file_s))

    return min(each.first_labels, key=distance_s).fold


def _recording(
    each: LabelledFile, labels: Sequence[Clip], reviewed: bool, has_background: bool
) -> Recording:
    file, settings = each.file, each.settings
    file_s = file.duration_s
    background = settings.background_class
    listed = [clip for clip in labels if not isinstance(clip, Correction)]
    corrections = [clip for clip in labels if isinstance(clip, Correction)]
    corrected = apply_corrections(listed, corrections, file_s, settings)
    spans = [
        _as_span(clip, file, background, has_background)
        for clip in _without_contradictions(corrected, file_s)
        if end_of(clip, file_s) > clip.start_s
    ]
    is_timed = any(span.end_s - span.start_s < file_s - ROUNDING_S for span in spans)
    is_bare = any(c.label not in NOT_CLASSES and not c.start_s and not c.end_s for c in listed)
    if reviewed:
        spans += [
            Span(background, start_s, end_s, "background")
            for start_s, end_s in gaps(spans, file_s)
            if end_s - start_s >= MIN_BACKGROUND_S
        ]
    return Recording(
        replace(file, fold=each.first_labels[0].fold),
        tuple(_merged(spans)),
        reviewed,
        timed=(is_timed or reviewed) and not (is_bare or settings.excerpt_s),
        clip_s=settings.clip_s,
        excerpt_s=settings.excerpt_s,
    )


def _without_contradictions(labels: Sequence[Clip], file_s: float) -> Iterator[Clip]:
    """Cuts other labels out of a label that says that the whole file has no class."""
    others = [clip for clip in labels if clip.label != NO_CLASS and clip.end_s != 0]
    for clip in labels:
        if clip.label == NO_CLASS and not clip.kind and not clip.start_s and not clip.end_s:
            yield from outside(clip, others, file_s)
        else:
            yield clip


def _as_span(clip: Clip, file: Clip, background: str, has_background: bool) -> Span:
    start_s = clip.start_s
    end_s = end_of(clip, file.duration_s)
    if clip.label == DROPPED:
        return Span(DROPPED, start_s, end_s, "unknown")
    if clip.label == background or (clip.label == NO_CLASS and has_background and not clip.kind):
        return Span(background, start_s, end_s, "background", clip.salience)
    if clip.label == NO_CLASS:
        kind = clip.kind or file.group or file.name.rpartition("/")[0] or background
        return Span(kind, start_s, end_s, "negative", clip.salience)
    return Span(clip.label, start_s, end_s, "event", clip.salience, clip.band_hz)


def gaps(spans: Sequence[Span], file_s: float) -> Iterator[tuple[float, float]]:
    """Yields the start and end of each stretch of a file that no span covers."""
    covered_s = 0.0
    for start_s, end_s in [*sorted((span.start_s, span.end_s) for span in spans), (file_s, file_s)]:
        if start_s > covered_s:
            yield covered_s, start_s
        covered_s = max(covered_s, end_s)


def _merged(spans: Sequence[Span]) -> list[Span]:
    """Sorts the spans, and merges those of one class that overlap by more than rounding."""
    merged: list[Span] = []
    latest: dict[tuple[str, str], int] = {}
    for span in sorted(spans, key=lambda span: (span.start_s, span.end_s, span.label)):
        at = latest.get((span.role, span.label))
        if at is not None and span.start_s < merged[at].end_s - ROUNDING_S:
            merged[at] = _union(merged[at], span)
        else:
            latest[span.role, span.label] = len(merged)
            merged.append(span)
    return merged


def _union(first: Span, second: Span) -> Span:
    edges_hz = [*(first.band_hz or ()), *(second.band_hz or ())]
    return replace(
        first,
        end_s=max(first.end_s, second.end_s),
        salience=second.salience if second.salience == "foreground" else first.salience,
        band_hz=(min(edges_hz), max(edges_hz)) if edges_hz else None,
    )
