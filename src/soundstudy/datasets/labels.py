"""A dataset's `classes`: merging, renaming and dropping labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

from soundstudy.datasets.listing import some, tidy
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings

# Also the label by which an adapter lists a recording in which nothing is labelled.
DROPPED = ""


def relabel(clips: Sequence[Clip], settings: DatasetSettings) -> list[Clip]:
    """Dropped clips stay, without a label: their time must not become background."""
    found = {clip.label: tidy(clip.label) for clip in clips}
    labels = sorted(set(found.values()) - {DROPPED})
    for name in settings.classes:
        is_background = settings.unlabelled == "background" and name == settings.background_class
        if is_background and isinstance(settings.classes, tuple):
            continue
        if tidy(name) not in labels:
            near = get_close_matches(name, labels, n=1)
            hint = f"Did you mean '{near[0]}'?" if near else f"It has {some(labels, 50)}."
            raise InputError(f"`classes`: dataset '{settings.name}' has no label '{name}'. {hint}")
    if isinstance(settings.classes, dict):
        changes = {tidy(old): tidy(new or DROPPED) for old, new in settings.classes.items()}
    else:
        kept = set(map(tidy, settings.classes)) or set(labels)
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
