"""A dataset's `classes`: merging, renaming and dropping labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from soundstudy.datasets.text import tidy_label
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.spec.text import place_of
from soundstudy.spec.validation import at, unknown

# An adapter lists a recording without events as a span of no length with this label.
DROPPED = ""


def relabel(clips: Sequence[Clip], settings: DatasetSettings) -> list[Clip]:
    """Dropped clips stay, without a label: their time must not become background."""
    found = {clip.label: tidy_label(clip.label) for clip in clips}
    labels = sorted(set(found.values()) - {DROPPED})
    for name in settings.classes:
        is_background = settings.unlabelled == "background" and name == settings.background_class
        if is_background and isinstance(settings.classes, tuple):
            continue
        if tidy_label(name) not in labels:
            message = f"`classes` of '{settings.name}': {unknown('label', name, labels)}"
            raise at(place_of(name), message)
    if isinstance(settings.classes, dict):
        changes = {
            tidy_label(old): tidy_label(new or DROPPED) for old, new in settings.classes.items()
        }
    else:
        kept = set(map(tidy_label, settings.classes)) or set(labels)
        changes = dict.fromkeys(set(labels) - kept, DROPPED)
    new = {raw: changes.get(label, label) for raw, label in found.items()}
    return [c if new[c.label] == c.label else replace(c, label=new[c.label]) for c in clips]


def spelling_notes(class_names: Sequence[str]) -> Iterator[str]:
    spellings = defaultdict(list)
    for name in class_names:
        spellings["".join(name.casefold().replace("_", " ").split())].append(f"'{name}'")
    for alike in spellings.values():
        if len(alike) > 1:
            yield f"{' and '.join(alike)} are separate classes. `classes` can merge them."
