"""Gives every recording of a dataset its fold.

Recordings are placed in turns: the dataset's own, its negatives, and then each entry of its pool.
Each turn sees only the labels that it brings, so a later one never moves what is placed.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from soundstudy.datasets.identity import kinship_of
from soundstudy.datasets.sites import recorder_day
from soundstudy.datasets.splitting.by_time import cuts_of, even_cuts_of, parts_of
from soundstudy.datasets.splitting.folds import deal_folds
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip, Recording, connected
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import first_few

DEFAULT_FOLDS = 5
_MIN_RECORDINGS = 3  # one each to train, validate and test on
_MOST_PARTS_A_FOLD = 16

Kin = list[Recording]  # recordings that stay in one fold


@dataclass
class Placing:
    """A dataset's folds, and each file's recording in one of them, or its parts in several."""

    folds: list[int]
    placed: dict[Path, list[Recording]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    are_given: bool = False
    by_day: bool = False

    def applied_to(self, recording: Recording) -> list[Recording]:
        """Gives a recording its file's fold or, if the file was split by time, its parts theirs."""
        placed = self.placed[recording.file.path]
        cuts_s = [part.part_s[0] for part in placed[1:] if part.part_s]
        return [
            _with_file(part, fold=like.file.fold, group=like.file.group)
            for part, like in zip(parts_of(recording, cuts_s), placed, strict=True)
        ]


def place(turns: Sequence[Sequence[Recording]], settings: DatasetSettings) -> Placing:
    """Keeps the folds that the first turn is given, or makes them. The other recordings follow."""
    placer = _Placer(settings)
    if any(recording.file.fold is not None for recording in turns[0]):
        placing = placer.as_given(turns[0])
    else:
        placing = placer.made(turns)
    for turn in turns:
        waiting = [each for each in turn if each.file.path not in placing.placed]
        placer.add([each for each in waiting if _is_labelled(each)], placing)
        placer.add([each for each in waiting if not _is_labelled(each)], placing)
    return placing


class _Placer:
    def __init__(self, settings: DatasetSettings) -> None:
        self._settings = settings
        self._day_of = cache(recorder_day)
        self._kinship_of = cache(kinship_of)
        is_published = settings.official_folds or settings.synthetic
        self._may_group = settings.group_by_day and not is_published

    def as_given(self, recordings: Sequence[Recording]) -> Placing:
        if self._settings.folds:
            raise InputError(
                f"Dataset '{self._settings.name}' comes with its folds, so its `folds` cannot make "
                "others. Remove it; `evaluation: {folds: [1, 2]}` chooses which are tested."
            )
        folds = sorted({each.file.fold or 0 for each in recordings})
        placed = {each.file.path: [each] for each in recordings}
        return Placing(folds, placed, are_given=True)

    def made(self, turns: Sequence[Sequence[Recording]]) -> Placing:
        """Makes the folds from the fewest turns that have enough recordings."""
        labelled: list[Recording] = []
        for turn in turns:
            labelled += filter(_is_labelled, turn)
            if placing := self._by_day(labelled) or self._by_kin(labelled):
                return placing
        raise InputError(self._shortage(self._units(labelled)))

    def _by_day(self, recordings: Sequence[Recording]) -> Placing | None:
        """Keeps each recorder's day in one fold, if there are enough of those."""
        if not any(map(self._day, recordings)):
            return None
        units = self._units(self._with_days(recordings))
        if _scarce(units, _MIN_RECORDINGS) or self._shortage(units):
            return None
        days = sorted(set(filter(None, map(self._day, recordings))))
        note = f"Recordings of one recorder and day stay in one fold: {first_few(days)}."
        return self._dealt(units, [note], by_day=True)

    def _by_kin(self, recordings: Sequence[Recording]) -> Placing | None:
        """Keeps related recordings in one fold or, if they are too few, splits them by time."""
        units = self._units(recordings)
        if self._shortage(units):
            return self._by_time(units)
        notes = []
        if any(map(self._day, recordings)):
            notes.append(
                "There are too few recorders and days to keep each in one fold, so models are "
                "tested on days that they were trained on. Expect less on a new day or site."
            )
        # If none of these files has a date, those that are added later may still have one.
        return self._dealt(units, notes, by_day=self._may_group and not notes)

    def _by_time(self, units: Sequence[Kin]) -> Placing | None:
        """Splits the recordings of the scarce classes, into as few parts as will do."""
        scarce = _scarce(units, _MIN_RECORDINGS)
        long = [unit[0] for unit in units if _may_be_split(unit) and _classes(unit) & scarce.keys()]
        paths = {each.file.path for each in long}
        if not long:
            return None
        others = [unit for unit in units if unit[0].file.path not in paths]
        for parts_a_fold in range(1, _MOST_PARTS_A_FOLD + 1):
            count = parts_a_fold * (self._settings.folds or DEFAULT_FOLDS)
            parts = [[part] for each in long for part in parts_of(each, cuts_of(each, count))]
            split = [*others, *parts]
            if not (_scarce(split, _MIN_RECORDINGS) or self._shortage(split)):
                note = (
                    f"Split by time, for lack of other recordings of {first_few(sorted(scarce))}: "
                    f"{first_few([each.file.name for each in long])}. Models are not tested on "
                    "other recordings, so expect less of them there."
                )
                return self._dealt(split, [note], by_day=False)
        return None

    def _fold_count(self, units: Sequence[Kin]) -> int:
        with_events = sum(bool(_classes(unit)) for unit in units)
        return self._settings.folds or max(2, min(DEFAULT_FOLDS, with_events))

    def _shortage(self, units: Sequence[Kin]) -> str:
        """Says why these cannot fill the folds, or returns an empty string."""
        name = self._settings.name
        count = self._fold_count(units)
        if scarce := _scarce(units, min(count, _MIN_RECORDINGS)):
            # More recordings make more folds, which then need more than the present ones do.
            wanted = min(self._settings.folds or DEFAULT_FOLDS, _MIN_RECORDINGS)
            have = [f"'{label}' has {number}" for label, number in sorted(scarce.items())]
            return (
                f"Dataset '{name}' has classes with too few recordings: {first_few(have, 20)}. "
                f"Each needs {wanted} {_kind_of(units)}, so that it is tested on sound that it was "
                "not trained on; clips of one recording, and copies of it, count once. Add "
                "recordings, or merge or drop the class with `classes`."
            )
        if len(units) < count or not any(map(_classes, units)):
            return (
                f"Dataset '{name}' has {len(units)} {_kind_of(units)}, too few for {count} folds. "
                "Lower its `folds`."
            )
        return ""

    def _dealt(self, units: Sequence[Kin], notes: list[str], by_day: bool) -> Placing:
        count = self._fold_count(units)
        if count < DEFAULT_FOLDS and not self._settings.folds:
            which = " with events" if len(units) > count else ""
            made = f"Made {count} folds, as there are only {count} {_kind_of(units)}{which}."
            notes = [*notes, made]
        placing = Placing(list(range(1, count + 1)), notes=notes, by_day=by_day)
        self._deal(units, placing)
        return placing

    def add(self, recordings: Sequence[Recording], placing: Placing) -> None:
        """Puts each recording in the fold of its kin, or else the one it is given, or deals it."""
        if not recordings:
            return
        fold_of: dict[Hashable, int | None] = {}
        for parts in placing.placed.values():
            for tie in self._ties_with_day(parts[0], placing):
                fold_of.setdefault(tie, parts[0].file.fold)
        free = []
        for unit in self._added_units(recordings, placing):
            ties = {tie for each in unit for tie in self._ties_with_day(each, placing)}
            kin_folds = [fold_of[tie] or 0 for tie in ties & fold_of.keys()]
            given = [each.file.fold for each in unit if each.file.fold is not None]
            if kin_folds:
                _put(unit, min(kin_folds), placing)
            elif given:
                wrapped = placing.folds[(given[0] - 1) % len(placing.folds)]
                _put(unit, given[0] if given[0] in placing.folds else wrapped, placing)
            else:
                free.append(unit)
        if free:
            self._deal(_with_scarce_negatives_split(free, placing), placing)

    def _added_units(self, recordings: Sequence[Recording], placing: Placing) -> list[Kin]:
        """Groups by day too, unless that would leave some folds without negatives."""
        if placing.by_day:
            units = self._units(self._with_days(recordings))
            if _is_labelled(recordings[0]) or len(units) >= len(placing.folds):
                return units
        return self._units(recordings)

    def _ties_with_day(self, recording: Recording, placing: Placing) -> Iterator[Hashable]:
        yield from self._kinship_of(recording.file)
        if placing.by_day and (day := self._day(recording)):
            yield "group", day

    def _deal(self, units: Sequence[Kin], placing: Placing) -> None:
        clips: list[Clip] = []
        positions = []
        for unit in units:
            own = [clip for recording in unit for clip in _weights(recording)]
            positions.append(list(range(len(clips), len(clips) + len(own))))
            clips += own
        number_of = {fold: number for number, fold in enumerate(placing.folds, 1)}
        placed = Counter(
            (clip.label, number_of[clip.fold or 0])
            for parts in placing.placed.values()
            for part in parts
            for clip in _weights(part)
        )
        dealt = deal_folds(clips, positions, len(placing.folds), self._settings.seed, placed)
        for unit, (first, *_) in zip(units, positions, strict=True):
            _put(unit, placing.folds[dealt[first] - 1], placing)

    def _day(self, recording: Recording) -> str | None:
        is_free = self._may_group and not recording.file.group
        return self._day_of(recording.file.path) if is_free else None

    def _with_days(self, recordings: Sequence[Recording]) -> list[Recording]:
        return [_with_file(r, group=day) if (day := self._day(r)) else r for r in recordings]

    def _units(self, recordings: Sequence[Recording]) -> list[Kin]:
        units = connected([each.file for each in recordings], self._kinship_of)
        return [[recordings[at] for at in unit] for unit in units]


def _with_scarce_negatives_split(units: list[Kin], placing: Placing) -> list[Kin]:
    """Splits negatives by time if they are too few for every model to train and validate on."""
    needed = min(len(placing.folds), _MIN_RECORDINGS)
    if len(units) >= needed:
        return units
    placed = (part for parts in placing.placed.values() for part in parts)
    supplied = {part.file.fold for part in placed if part.stretches("background", "negative")}
    if len(supplied) + len(units) >= needed:
        return units
    split: list[Kin] = []
    for unit in units:
        cuts_s = even_cuts_of(unit[0], len(placing.folds)) if _is_lone_negative(unit) else []
        if not cuts_s:
            split.append(unit)
            continue
        split += [[part] for part in parts_of(unit[0], cuts_s)]
        placing.notes.append(
            f"Split by time, for lack of other negatives: {unit[0].file.name}. Models are tested "
            "on other parts of it, so expect more false alarms on other sound."
        )
    return split


def _is_lone_negative(unit: Kin) -> bool:
    """Says whether the unit is one recording, in no group, that holds no class from end to end."""
    recording = unit[0]
    if len(unit) > 1 or recording.file.group or recording.timed:
        return False
    return all(span.role == "negative" for span in recording.spans)


def _put(unit: Kin, fold: int, placing: Placing) -> None:
    for recording in unit:
        placing.placed.setdefault(recording.file.path, []).append(_with_file(recording, fold=fold))


def _with_file(recording: Recording, **changes: Any) -> Recording:
    return replace(recording, file=replace(recording.file, **changes))


def _weights(recording: Recording) -> list[Clip]:
    """Returns the clips by whose labels the folds are balanced. Negatives count by their kind."""
    if labelled := recording.clips("event", "background"):
        return labelled
    negatives = [replace(clip, label=f"({clip.kind})") for clip in recording.clips("negative")]
    return negatives or [recording.whole]


def _is_labelled(recording: Recording) -> bool:
    return any(span.role in ("event", "background") for span in recording.spans)


def _may_be_split(unit: Kin) -> bool:
    """Allows it for a timed recording that has no copy and no group, which must stay whole."""
    return len(unit) == 1 and unit[0].timed and not unit[0].file.group


def _classes(unit: Kin) -> set[str]:
    return {span.label for each in unit for span in each.spans if span.role == "event"}


def _scarce(units: Sequence[Kin], needed: int) -> Mapping[str, int]:
    have = Counter(label for unit in units for label in _classes(unit))
    return {label: count for label, count in have.items() if count < needed}


def _kind_of(units: Sequence[Kin]) -> str:
    if any(unit[0].part_s for unit in units):
        return "stretches of time"
    has_groups = any(each.file.group for unit in units for each in unit)
    return "groups" if has_groups else "separate recordings"
