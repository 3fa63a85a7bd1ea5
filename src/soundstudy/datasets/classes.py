"""Gives labels their final classes: splits them into tags, renames or drops them, finds typos."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher

from soundstudy.errors import unknown
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.spec.settings import at
from soundstudy.spec.yaml_files import place_of
from soundstudy.text import normalised_words

# Nothing is known of a span with this label. One of no length lists a file that has no labels.
DROPPED = ""
NO_CLASS = "(none)"  # none of the classes sounds in it
NOT_CLASSES = frozenset({DROPPED, NO_CLASS})
_MIN_LIKENESS = 0.8
# Of two classes with similar names, such as `rain` and `train`, only a rare one counts as a typo.
_RARE_SHARE = 0.25


def tags_of(labels: Collection[str], whole: Iterable[str]) -> dict[str, list[str]]:
    """Splits each label, such as `dog; siren`, into its tags. The names in `whole` stay so.

    A comma may be part of a name, so it separates only tags that occur in other labels as well.
    """
    names = set(map(normalised_words, whole))
    uses = Counter(tag for label in labels for tag in _parts(label, ",;|"))

    def tags(label: str) -> list[str]:
        if label in names:
            return [label]
        by_commas = any(uses[tag] > 1 or tag in names for tag in _parts(label, ",;|"))
        return _parts(label, ",;|" if by_commas else ";|") or [label]

    return {label: tags(label) for label in labels}


def _parts(label: str, separators: str) -> list[str]:
    parts = map(normalised_words, re.split(f"[{separators}]", label))
    return list(dict.fromkeys(filter(None, parts)))


def class_changes(labels: Collection[str], settings: DatasetSettings) -> dict[str, str]:
    """Returns the new label for each that `classes` changes. An unknown name is an error."""
    found = sorted(set(labels) - NOT_CLASSES)
    for name in settings.classes:
        may_lack = name == settings.background_class and isinstance(settings.classes, tuple)
        if normalised_words(name) not in labels and not may_lack:
            message = f"`classes` of '{settings.name}': {unknown('label', name, found)}"
            raise at(place_of(name), message)
    if isinstance(settings.classes, dict):
        return {
            normalised_words(old): normalised_words(new or DROPPED)
            for old, new in settings.classes.items()
        }
    kept = set(map(normalised_words, settings.classes)) or set(found)
    others = NO_CLASS if settings.other_classes == "negatives" else DROPPED
    return dict.fromkeys(set(found) - kept, others)


def relabelled(spans: Iterable[Clip], changes: Mapping[str, str]) -> list[Clip]:
    """Applies the changes. A dropped span stays, so that its time does not become background."""

    def changed(span: Clip) -> Clip:
        label = changes[span.label]
        # A negative keeps its old class as its kind.
        return replace(span, label=label, kind=span.label if label == NO_CLASS else "")

    return [changed(span) if span.label in changes else span for span in spans]


def near_match(label: str, classes: Collection[str]) -> str | None:
    """Returns the class for which the label may be a typo, if there is one."""
    likeness, nearest = max(
        ((_likeness(label, name), name) for name in classes if name != label), default=(0, "")
    )
    return nearest if likeness >= _MIN_LIKENESS else None


def _likeness(one: str, other: str) -> float:
    """Returns from 0 to 1 how alike two names are, whatever their case and punctuation."""
    words, other_words = _words(one), _words(other)
    one, other = "".join(words), "".join(other_words)
    if one == other:
        return 1
    # `song 1` and `song 2` are meant to differ, and so are `call A` and `call B`.
    if _numbering(words) != _numbering(other_words):
        return 0
    swaps = (one[:n] + one[n + 1] + one[n] + one[n + 2 :] for n in range(len(one) - 1))
    return 0.9 if other in swaps else SequenceMatcher(None, one, other).ratio()


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold()) or [name]


def _numbering(words: list[str]) -> list[str]:
    """Returns a name's single letters and its numbers."""
    return [word for word in words if len(word) == 1] + re.findall(r"\d+", "".join(words))


def spelling_notes(counts: Mapping[str, int]) -> Iterator[str]:
    """Notes the classes that look like typos for others, given each one's number of labels."""
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    for rank, name in enumerate(ranked):
        commoner = [
            other
            for other in ranked[:rank]
            if counts[name] <= max(1, _RARE_SHARE * counts[other]) or _likeness(name, other) == 1
        ]
        if nearest := near_match(name, commoner):
            yield (
                f"'{nearest}' and '{name}' are separate classes. Did you mean '{nearest}'? "
                f"`classes: {{{name}: {nearest}}}` merges them."
            )
