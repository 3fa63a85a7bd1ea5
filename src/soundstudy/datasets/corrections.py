"""Applies the table that a review page saves: new labels in place of old ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from soundstudy.datasets.classes import DROPPED, NO_CLASS
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import first_few

REPLACES = "replaces"  # the column that makes a label table one of corrections
LEFT_OUT = "(leave out)"
# Times are rounded on their way through a table, which must leave no slivers of the old label.
ROUNDING_S = 1e-3
_MIN_REST_S = 0.05


@dataclass(frozen=True)
class Correction(Clip):
    """A span from a review. Its label takes the place of the label `replaces`, if there is one."""

    replaces: str = ""


def as_tags(span: Clip, tags: Sequence[str]) -> list[Clip]:
    """Returns a span for each tag. In a correction, only one of them replaces the old label."""
    if not isinstance(span, Correction):
        return [replace(span, label=tag) for tag in tags]
    replacing = span.replaces if span.replaces in tags else tags[0]
    return [replace(span, label=t, replaces=span.replaces if t == replacing else "") for t in tags]


def apply_corrections(
    spans: Sequence[Clip],
    corrections: Sequence[Correction],
    file_s: float,
    settings: DatasetSettings,
) -> list[Clip]:
    """Returns the spans of one file after its corrections, of which a later may undo an earlier."""
    corrected = list(spans)
    for correction in corrections:
        if spans:
            _refuse_stale(correction, corrected, file_s, settings.background_class)
        corrected = _apply(correction, corrected, file_s, settings)
    return corrected


def _refuse_stale(new: Correction, spans: Sequence[Clip], file_s: float, background: str) -> None:
    """Refuses a correction whose old label is no longer there, as after the labels were edited."""
    if new.replaces in ("", NO_CLASS, background):
        return
    here = {old.label for old in spans if _overlap(old, new, file_s)} - {DROPPED}
    if here.isdisjoint({new.replaces, new.label, NO_CLASS, background}):
        found = first_few([f"'{label}'" for label in sorted(here)]) or "none"
        raise InputError(
            f"A correction replaces '{new.replaces}' in {new.name} at {new.start_s:g} s, "
            f"but the label there is {found}. Mend or delete its line."
        )


def _apply(
    new: Correction, spans: Sequence[Clip], file_s: float, settings: DatasetSettings
) -> list[Clip]:
    """Returns the spans with one correction cut into them."""
    no_events = {NO_CLASS, settings.background_class}
    # An event that is confirmed stays in one piece.
    giving_way = no_events | {DROPPED} | ({new.replaces} - {new.label})
    here = [old for old in spans if _overlap(old, new, file_s)]
    replaced = [old for old in here if old.label in giving_way]
    kept = [old for old in spans if old not in replaced]
    if not settings.excerpt_s:  # what lies beyond an excerpt was never used
        kept += [rest for old in replaced for rest in outside(old, [new], file_s)]
    another_class_sounds = len(replaced) < len(here)
    if new.label in no_events and another_class_sounds:
        return kept
    # It keeps the fold, salience and kind of what it replaces.
    like = replaced[0] if replaced else new
    reaches_the_end = end_of(new, file_s) > file_s - ROUNDING_S
    end_s = None if reaches_the_end else new.end_s
    added = replace(like, label=new.label, band_hz=new.band_hz, start_s=new.start_s, end_s=end_s)
    return [*kept, added]


def outside(span: Clip, holes: Sequence[Clip], file_s: float) -> Iterator[Clip]:
    """Yields what is left of a span when these others of its file are cut out."""
    start_s = span.start_s
    end_s = end_of(span, file_s)
    for hole in sorted(holes, key=lambda hole: hole.start_s):
        until_s = min(hole.start_s, end_s)
        if until_s - start_s >= _MIN_REST_S:
            yield replace(span, start_s=start_s, end_s=until_s)
        start_s = max(start_s, end_of(hole, file_s))
    if end_s - start_s >= _MIN_REST_S or not holes:
        yield replace(span, start_s=start_s)


def _overlap(span: Clip, other: Clip, file_s: float) -> bool:
    shared_s = min(end_of(span, file_s), end_of(other, file_s)) - max(span.start_s, other.start_s)
    return shared_s > ROUNDING_S


def end_of(span: Clip, file_s: float) -> float:
    return file_s if span.end_s is None else min(span.end_s, file_s)
