"""Arranges held-out sound as the streams in which a detector's events are counted.

An event is heard in its own recording wherever there is one. Only a bare clip, which has no sound
before or after it, is laid in other sound.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from soundstudy.hashing import digest
from soundstudy.records.manifest import Clip, Event, Recording, Span, Stream, part_of
from soundstudy.tasks.matching import SpanIndex, Timed

# An environment sets its noise by a stream's loudest second, which would drown a longer stream.
LONGEST_S = 20.0
# A shorter negative is laid in a bed, as an event is, so that the model hears it begin and end.
_SHORTEST_BARE_S = 3.0
_LEAD_S = (1.0, 2.0)  # the least and the most of a bed that comes before its clip
_TAIL_S = 1.5  # of a bed, after its clip
_CONTEXT_S = 3.0  # of a partly labelled recording, kept on either side of each label

Stretch = tuple[float, float]


def streams_of(clips: Sequence[Clip], recordings: Sequence[Recording] = ()) -> list[Stream]:
    """Returns streams that hold each of these events and negatives once."""
    in_file = defaultdict(list)
    for recording in recordings:
        in_file[recording.file.path, recording.file.fold].append((recording.whole, recording))
    recorded: dict[Clip, Recording] = {}
    tagged: dict[str, list[Clip]] = defaultdict(list)
    negatives: list[Clip] = []
    for clip in clips:
        middle_s = clip.start_s + clip.duration_s / 2
        for whole, recording in in_file[clip.path, clip.fold]:
            if 0 <= middle_s - whole.start_s <= whole.duration_s:
                recorded[whole] = recording
                break
        else:
            if clip.label:
                tagged[clip.digest].append(clip)
            else:
                negatives.append(clip)
    known = [clip for clip in clips if not clip.label and not clip.unsure]
    beds = [clip for clip in known if clip.duration_s >= _SHORTEST_BARE_S] or known
    return [
        *(stream for recording in recorded.values() for stream in _as_recorded(recording)),
        *(_composed(same[:1], [clip.label for clip in same], beds) for same in tagged.values()),
        *(_composed(run, [], beds) for run in _runs(negatives)),
    ]


def in_stretches(streams: Iterable[Stream]) -> list[Stream]:
    """Cuts long recordings between their events, so that each part gets its own noise level."""
    stretches: list[Stream] = []
    for stream in streams:
        cuts_s = [] if stream.pieces else list(_cuts(stream))
        edges_s = [0, *cuts_s, stream.duration_s]
        stretches += _parts(stream, list(pairwise(edges_s))) if cuts_s else [stream]
    return stretches


def as_stream(clip: Clip) -> Stream:
    """Returns a clip as a stream, in which each of its classes lasts from start to end."""
    labels = filter(None, (clip.label, *clip.also))
    return Stream(**vars(clip), events=tuple(Span(label, 0, clip.duration_s) for label in labels))


def _as_recorded(recording: Recording) -> list[Stream]:
    whole = recording.whole
    spans = SpanIndex(span for span in recording.spans if span.role == "event")
    events = _within(spans, whole.start_s, whole.start_s + whole.duration_s)
    unknown = recording.stretches("unknown")
    if recording.reviewed:
        return [Stream(**vars(whole), events=events, unknown=unknown)]
    # Time that nobody has listened to shows nothing, so only what is labelled is heard.
    labelled = recording.stretches("event", "background", "negative")
    edges_s = [0, *(edge for stretch in _joined(labelled) for edge in stretch), whole.duration_s]
    gaps = [Event("", *gap) for gap in zip(edges_s[::2], edges_s[1::2], strict=True)]
    unknown += tuple(gap for gap in gaps if gap.end_s > gap.start_s)
    stream = Stream(**vars(whole), events=events, unknown=unknown)
    heard = _joined(labelled, _CONTEXT_S)
    return list(_parts(stream, [(max(a_s, 0), min(b_s, whole.duration_s)) for a_s, b_s in heard]))


def _joined(spans: Iterable[Span | Event], margin_s: float = 0) -> list[Stretch]:
    """Returns the stretches that the spans cover, with a margin on either side of each."""
    joined: list[Stretch] = []
    for start_s, end_s in sorted((s.start_s - margin_s, s.end_s + margin_s) for s in spans):
        if joined and start_s <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end_s)
        else:
            joined.append((start_s, end_s))
    return joined


def _cuts(stream: Stream) -> Iterator[float]:
    """Yields times about `LONGEST_S` apart, each moved out of any event that it falls in."""
    busy = SpanIndex(Event("", *stretch) for stretch in _joined(stream.events, _TAIL_S))
    last_s = 0.0
    while True:
        cut_s = last_s + LONGEST_S
        for event in busy.between(cut_s, cut_s):
            cut_s = event.start_s if event.start_s - last_s >= _SHORTEST_BARE_S else event.end_s
        if stream.duration_s - cut_s < _SHORTEST_BARE_S:
            return
        yield cut_s
        last_s = cut_s


def _parts(stream: Stream, stretches: Iterable[Stretch]) -> Iterator[Stream]:
    """Cuts out these stretches, whose times count from the stream's start."""
    events, unknown = SpanIndex(stream.events), SpanIndex(stream.unknown)
    for start_s, end_s in stretches:
        part = part_of(stream, stream.digest, stream.start_s + start_s, stream.start_s + end_s)
        own: dict[str, Any] = {
            "name": stream.name,  # mistakes are listed under the recording
            "events": _within(events, start_s, end_s),
            "unknown": _within(unknown, start_s, end_s),
        }
        yield Stream(**vars(part) | own)


def _within(spans: SpanIndex[Timed], start_s: float, end_s: float) -> tuple[Timed, ...]:
    """Returns the spans cut to a stretch of time, and counted from its start."""
    return tuple(
        replace(s, start_s=max(s.start_s, start_s) - start_s, end_s=min(s.end_s, end_s) - start_s)
        for s in spans.between(start_s, end_s)
    )


def _runs(negatives: Sequence[Clip]) -> Iterator[list[Clip]]:
    """Joins the negatives of each source, in their own order, into runs of up to `LONGEST_S`."""
    run: list[Clip] = []
    for clip in sorted(negatives, key=lambda c: (c.source, c.name.partition("@")[0], c.start_s)):
        is_full = sum(each.duration_s for each in (*run, clip)) > LONGEST_S + 1e-6
        if run and (is_full or (clip.source, clip.unsure) != (run[0].source, run[0].unsure)):
            yield run
            run = []
        run.append(clip)
    if run:
        yield run


def _composed(pieces: Sequence[Clip], labels: Sequence[str], beds: Sequence[Clip]) -> Stream:
    """Returns a stream of the pieces. An event or a short negative is laid in one of the beds."""
    first = pieces[0]
    sound_s = sum(piece.duration_s for piece in pieces)
    bed = None
    lead_s = tail_s = 0.0
    if labels or sound_s < _SHORTEST_BARE_S:
        # The clip's own digest draws these, so every model is tested on the same stream.
        bed_draw, lead_draw = divmod(int(digest("stream", first.digest), 16), 256)
        bed = beds[bed_draw % len(beds)] if beds else None
        lead_s = _LEAD_S[0] + (_LEAD_S[1] - _LEAD_S[0]) * lead_draw / 256
        tail_s = _TAIL_S
    whole = replace(
        first,
        duration_s=lead_s + sound_s + tail_s,
        digest=digest([piece.digest for piece in pieces], bed and bed.digest, lead_s, tail_s),
        # Another class that sounds here has a clip of its own, which counts that event.
        unsure=tuple(sorted({*first.also, *first.unsure} - set(labels))),
    )
    events = tuple(
        Span(label, lead_s, lead_s + sound_s, salience=first.salience)
        for label in dict.fromkeys(labels)
    )
    return Stream(**vars(whole), events=events, pieces=tuple(pieces), bed=bed, lead_s=lead_s)
