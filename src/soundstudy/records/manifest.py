"""What a dataset holds, what a task makes of it, and which of its clips belong together."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

Salience = Literal["foreground", "background"]
Role = Literal[
    "event",  # a class sounds
    "background",  # no class sounds, and a classifier learns that as a class of its own
    "negative",  # no class sounds: it is another class, or one of the dataset's `negatives`
    "unknown",  # nothing can be said: it is mapped to null, unlabelled, or left out by a review
]
Unit = list[int]  # positions of clips that stay on one side of every split


@dataclass(frozen=True)
class Event:
    """A labelled stretch of a long recording."""

    label: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Clip:
    """A labelled span of a file, which is the unit that accuracy counts.

    An adapter gives the fields that it knows, and the loader fills in the rest.
    """

    path: Path
    label: str
    fold: int | None = None
    source: str = ""  # the recording that it was cut from
    group: str | None = None  # a site or sensor, kept on one side of every split
    start_s: float = 0.0
    end_s: float | None = None  # None: to the end of the file
    salience: Salience | None = None
    name: str = ""  # unique in its dataset and free of machine paths, for predictions
    duration_s: float = 0.0
    digest: str = ""  # of the file's bytes and the span
    channel: int | None = None  # counted from 1; None for the mix of all
    # For detection: the other classes that sound in it, and those of which that is not known.
    also: tuple[str, ...] = ()
    unsure: tuple[str, ...] = ()
    # Where an unsure class is known to sound in only a part of it, from the clip's own start.
    partly: tuple[Event, ...] = ()
    identity: str = ""  # of its file's sound, whatever the file's name, format or chosen channel
    kind: str = ""  # of a negative: its own class, or else its folder or site
    band_hz: tuple[float, float] | None = None  # the label's lowest and highest frequency

    @property
    def paths(self) -> set[Path]:
        """The files that its sound comes from."""
        return {self.path}


def part_of(clip: Clip, content: str, start_s: float, end_s: float) -> Clip:
    """Returns a piece of a clip, with its own name and digest. `content` is the file's digest."""
    return replace(
        clip,
        start_s=start_s,
        end_s=end_s,
        duration_s=end_s - start_s,
        name=f"{clip.name}@{start_s:.3f}-{end_s:.3f}",
        digest=hashlib.sha256(f"{content} {start_s!r} {end_s!r}".encode()).hexdigest(),
    )


@dataclass(frozen=True)
class Span:
    """A labelled stretch of a recording. Its times count from the start of the file."""

    label: str  # the class; for a negative, its kind
    start_s: float
    end_s: float
    role: Role = "event"
    salience: Salience | None = None
    band_hz: tuple[float, float] | None = None


@dataclass(frozen=True)
class Recording:
    """A stretch of sound in one fold, with all that is known of it.

    Spans of one class never overlap. Nothing is known of time that no span covers, unless the
    recording is `reviewed`: then no class sounds there.
    """

    file: Clip  # all of the file, with its identity, source, group and fold; the label is empty
    spans: tuple[Span, ...]
    reviewed: bool = True
    timed: bool = True  # False for a bare clip, which is labelled as a whole
    clip_s: float | None = None  # longer spans are cut into equal clips of about this length
    excerpt_s: float | None = None  # only this much of each span becomes clips
    part_s: tuple[float, float] | None = None  # where it lies in a file that is split by time

    @property
    def whole(self) -> Clip:
        """All of its sound, as one clip."""
        return part_of(self.file, self.file.digest, *self.part_s) if self.part_s else self.file

    @property
    def events(self) -> tuple[Event, ...]:
        return self.stretches("event")

    def stretches(self, *roles: Role) -> tuple[Event, ...]:
        """Returns the spans of these roles, with times from the start of `whole`."""
        zero_s = self.part_s[0] if self.part_s else 0.0
        spans = (span for span in self.spans if span.role in roles)
        return tuple(Event(s.label, s.start_s - zero_s, s.end_s - zero_s) for s in spans)

    def clips(self, *roles: Role) -> list[Clip]:
        """Cuts the spans of these roles into clips. A negative has a `kind`, and no label."""
        clips = []
        seen: Counter[str] = Counter()
        for span in self.spans:
            if span.role == "unknown":
                continue
            for clip in self._pieces(span):
                seen[clip.name] += 1
                if seen[clip.name] > 1:  # one span may carry two labels
                    clip = replace(clip, name=f"{clip.name}#{seen[clip.name]}")
                if span.role in roles:
                    clips.append(clip)
        return clips

    def _pieces(self, span: Span) -> Iterator[Clip]:
        """Cuts a span into clips of equal length, so that no short remainder is left over."""
        file = self.file
        kinds = {"negative": span.label, "background": file.group or span.label}
        like = replace(
            file,
            label="" if span.role == "negative" else span.label,
            kind=kinds.get(span.role, ""),
            salience=span.salience,
            band_hz=span.band_hz,
            unsure=tuple(name for name in file.unsure if name != span.label),
        )
        end_s = min(span.end_s, span.start_s + self.excerpt_s) if self.excerpt_s else span.end_s
        length_s = end_s - span.start_s
        count = max(1, int(length_s / self.clip_s + 0.5)) if self.clip_s else 1
        cuts_s = [round(span.start_s + length_s * piece / count, 6) for piece in range(1, count)]
        for start_s, stop_s in zip([span.start_s, *cuts_s], [*cuts_s, end_s]):
            is_whole = start_s == 0 and stop_s == file.duration_s
            yield like if is_whole else part_of(like, file.digest, start_s, stop_s)


@dataclass(frozen=True)
class Dataset:
    """Checked recordings in folds. They are the same whatever the task."""

    name: str
    recordings: tuple[Recording, ...]  # its own, those that are pooled, and its negatives
    class_names: tuple[str, ...]  # the labels of its events, in order; never the background
    background_class: str = "background"  # the label of its background spans
    official_folds: bool = False  # False when soundstudy made the folds
    split_by_time: bool = False  # whether parts of one recording lie in several folds
    partial: bool = False
    synthetic: bool = False
    skipped: tuple[str, ...] = ()  # unreadable clips that the study chose to leave out
    notes: tuple[str, ...] = ()
    test_on: tuple[Recording, ...] = ()  # a second dataset's, under these classes and in no fold
    test_on_name: str = ""

    def with_examples(self, **examples: Any) -> Manifest:
        """Returns a manifest with this dataset's facts, and the fields that a task has derived."""
        kept = ("name", "class_names", "official_folds", "split_by_time", "partial", "synthetic")
        facts = {key: getattr(self, key) for key in (*kept, "skipped", "notes", "test_on_name")}
        return Manifest(**(facts | examples))


@dataclass(frozen=True)
class Stream(Clip):
    """A stretch of sound in which a detector's events are counted.

    It is a recording or a part of one, unless it has `pieces`. Then it is composed: those clips
    follow one another, from `lead_s` on, over a faint background clip, the `bed`.
    """

    # Times count from the stream's start. There may be thousands, so they are not hashed.
    events: tuple[Span, ...] = field(default=(), hash=False)
    unknown: tuple[Event, ...] = field(default=(), hash=False)  # no alarm is false there
    pieces: tuple[Clip, ...] = ()
    bed: Clip | None = None
    lead_s: float = 0.0

    @property
    def sound_s(self) -> float:
        """Its duration, less the time in which only the bed is heard."""
        return sum(piece.duration_s for piece in self.pieces) or self.duration_s

    @property
    def paths(self) -> set[Path]:
        return {clip.path for clip in (self, *self.pieces, self.bed) if clip}


@dataclass(frozen=True)
class Manifest:
    """The examples that a task derives from a dataset, in their folds."""

    name: str
    clips: tuple[Clip, ...]
    class_names: tuple[str, ...]
    official_folds: bool = False  # False when soundstudy made the folds
    partial: bool = False
    synthetic: bool = False
    skipped: tuple[str, ...] = ()  # unreadable clips that the study chose to leave out
    notes: tuple[str, ...] = ()  # such as identical audio in two folds
    recordings: tuple[Recording, ...] = ()  # those that are scored as they were recorded
    background_class: str | None = None  # the class that stands for unlabelled time
    negatives: tuple[Clip, ...] = ()  # hold none of the classes; each has a fold and no label
    test_on: tuple[Clip, ...] = ()  # a second dataset's, under these classes and without folds
    test_on_name: str = ""
    task: str = "classification"
    split_by_time: bool = False  # so models are not tested on other recordings
    negatives_share: float | None = None  # held out for validation; None: as for the clips

    @property
    def folds(self) -> list[int]:
        return sorted({clip.fold for clip in self.clips if clip.fold is not None})


@dataclass(frozen=True)
class Split:
    """Says which clips train, validate and test one model, by their positions in `Manifest.clips`.

    The final model's split has no fold and no test clips.
    """

    fold: int | None
    train: tuple[int, ...]
    validation: tuple[int, ...]
    test: tuple[int, ...]
    validated_on: str  # for reports: "previous fold", "15% of training recordings", "nothing"
    # These are positions in `Manifest.negatives`.
    train_negatives: tuple[int, ...] = ()
    validation_negatives: tuple[int, ...] = ()
    test_negatives: tuple[int, ...] = ()


def connected(clips: Sequence[Clip], ties: Callable[[Clip], Iterable[Hashable]]) -> list[Unit]:
    """Groups the clips that share a key, directly or through other clips (union-find)."""
    leaders = list(range(len(clips)))

    def leader(position: int) -> int:
        while leaders[position] != position:
            leaders[position] = leaders[leaders[position]]
            position = leaders[position]
        return position

    first_with: dict[Hashable, int] = {}
    for position, clip in enumerate(clips):
        for tie in ties(clip):
            first = first_with.setdefault(tie, position)
            if first != position:
                leaders[leader(position)] = leader(first)
    members = defaultdict(list)
    for position in range(len(clips)):
        members[leader(position)].append(position)
    return list(members.values())


def ties_of(clip: Clip) -> list[Hashable]:
    """Returns the keys by which clips must stay on the same side of a split."""
    keys = {"source": clip.source, "group": clip.group, "digest": clip.digest}
    return [(name, value) for name, value in keys.items() if value]


def units_of(clips: Sequence[Clip]) -> list[Unit]:
    """Groups the clips that share a source, a group or their sound."""
    return connected(clips, ties_of)
