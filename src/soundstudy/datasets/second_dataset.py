"""Checks the dataset that `test_on` names against the one that models are trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

from soundstudy.datasets.classes import near_match
from soundstudy.datasets.identity import same_recordings
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip, Dataset, Recording, Span
from soundstudy.text import counted, first_few


def refuse_trained_sound(
    tested: Sequence[Clip], trained: Sequence[Clip], name: str, first_name: str
) -> None:
    """Stops if a file is the same recording as one that is trained on, or has the same source."""
    shared = same_recordings(tested, trained)
    of_source = {file.source: file for file in trained}
    for file in tested:
        # Unless it is stated, a source is the file's name. That both sides have a dog/1.wav says
        # nothing, so one side at least must state it.
        other = of_source.get(file.source)
        if other and not file.source == file.name == other.name:
            shared.setdefault(file.name, f"{other.name} (source '{file.source}')")
    if shared:
        pairs = [f"{one} = {other}" for one, other in sorted(shared.items())]
        raise InputError(
            f"`test_on` '{name}' shares {counted(len(shared), 'recording')} with dataset "
            f"'{first_name}': {first_few(pairs, 10)}. Models would be tested on sound that they "
            "were trained on, so remove each from one side."
        )


def under_classes_of(first: Dataset, recordings: Sequence[Recording], name: str) -> list[Recording]:
    """Returns the recordings without folds. It stops at a class that the first dataset lacks."""

    def renamed(span: Span) -> Span:
        is_background = span.role == "background" and span.label not in first.class_names
        if is_background or (span.role, span.label) == ("event", first.background_class):
            return replace(span, label=first.background_class, role="background")
        return span

    tested = [
        replace(each, file=replace(each.file, fold=None), spans=tuple(map(renamed, each.spans)))
        for each in recordings
    ]
    if all(span.role == "unknown" for each in tested for span in each.spans):
        raise InputError(f"`test_on` '{name}' has no clips left. Check its `classes`.")
    classes = first.class_names
    if foreign := sorted(_classes(tested).difference(classes)):
        typo_of = near_match(foreign[0], classes)
        nearest = typo_of or get_close_matches(foreign[0], classes, n=1, cutoff=0)[0]
        question = f"Did you mean '{typo_of}'? " if typo_of else ""
        raise InputError(
            f"`test_on` '{name}' has classes that dataset '{first.name}' lacks: "
            f"{first_few(foreign, 20)}. The models know {first_few(classes, 20)}. {question}"
            f"Map each in the `test_on` entry, as in `classes: {{{foreign[0]}: {nearest}}}`, or "
            f"drop it with `classes: {{{foreign[0]}: null}}`."
        )
    return tested


def comparison_notes(first: Dataset, tested: Sequence[Recording]) -> Iterator[str]:
    """Notes the classes that the second dataset lacks, and the groups that the two share."""
    if absent := sorted(set(first.class_names) - _classes(tested)):
        yield f"It has no clips of: {first_few(absent, 10)}."
    trained = {recording.file.group for recording in first.recordings}
    if shared := sorted(filter(None, trained & {recording.file.group for recording in tested})):
        yield f"Groups that are trained on too: {first_few(shared, 5)}."


def _classes(recordings: Sequence[Recording]) -> set[str]:
    return {event.label for recording in recordings for event in recording.events}
