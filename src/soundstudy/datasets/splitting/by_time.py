"""Splits a long recording into parts, where there are too few recordings to fill the folds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from soundstudy.records.manifest import Recording

_MIN_PIECE_S = 0.05  # of a span that a cut leaves on one side


def cuts_of(recording: Recording, part_count: int) -> list[float]:
    """Returns the times that give each part about as many events. Each lies between two events."""
    pauses_s = []
    heard_until_s = None
    for event in recording.events:
        if heard_until_s is not None and event.start_s >= heard_until_s:
            pauses_s.append(round((heard_until_s + event.start_s) / 2, 6))
        heard_until_s = max(heard_until_s or 0, event.end_s)
    if len(pauses_s) < part_count:
        return pauses_s
    step = (len(pauses_s) + 1) / part_count
    return [pauses_s[int(step * part) - 1] for part in range(1, part_count)]


def even_cuts_of(recording: Recording, most_parts: int) -> list[float]:
    """Returns the times that cut a recording into equal parts, each at least one clip long."""
    duration_s = recording.file.duration_s
    if not recording.clip_s or recording.excerpt_s:
        return []
    count = min(most_parts, int(duration_s / recording.clip_s))
    return [round(duration_s * part / count, 6) for part in range(1, count)]


def parts_of(recording: Recording, cuts_s: Sequence[float]) -> list[Recording]:
    """Cuts a recording at these times. Each part counts as a source of its own."""
    if not cuts_s:
        return [recording]
    parts = []
    for start_s, end_s in pairwise([0.0, *cuts_s, recording.file.duration_s]):
        spans = []
        for span in recording.spans:
            piece = replace(span, start_s=max(span.start_s, start_s), end_s=min(span.end_s, end_s))
            if piece == span or piece.end_s - piece.start_s >= _MIN_PIECE_S:
                spans.append(piece)
        part = replace(recording, spans=tuple(spans), part_s=(start_s, end_s))
        parts.append(replace(part, file=replace(part.file, source=part.whole.name)))
    return parts
