"""Decodes FLAC, MP3, AAC and whatever else libsndfile misreads or lacks, with FFmpeg.

An exported Pi project carries this file, and uses it if PyAV is installed.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import av
import numpy as np

from soundstudy.audio.containers import (
    CUT_SHORT,
    DAMAGED,
    LONGER_THAN_STATED,
    DecodedBlock,
    Part,
    Piece,
    UnknownFormatError,
)
from soundstudy.audio.mono import OnNote, Samples, ignore_note

# Playlists and the like name other files or addresses. Neither their formats nor any way of
# opening a second input is allowed.
_ONE_FILE_ONLY = {
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,caf,eac3,flac,matroska,mov,mp3,ogg,w64,wav,wv",
    "protocol_whitelist": "none",
}
# These formats have no times to seek by. The masks pick the rate out of a frame's third byte.
_RATE_MASKS = {"mp3": 0x0C, "aac": 0x3C}
_DRIFTING_TIMES = ("ac3", "eac3")
_PACKETS_PER_LANDMARK = 64
# Lossy decoders give the right samples only some way after a seek.
_RUN_UP_S = 1.0
_BLOCK_FRAMES = 1 << 14
_LENGTH_TOLERANCE_S = 0.2


@contextmanager
def _opened(part: Part, container_format: str | None = None) -> Iterator[Any]:
    """Yields the first audio stream."""
    with part.open() as file:
        try:
            container = av.open(file, "r", container_format, container_options=_ONE_FILE_ONLY)
        except (av.FFmpegError, OSError) as error:
            raise UnknownFormatError(part.path, str(error)) from error
        with container:
            streams = [stream for stream in container.streams.audio if stream.codec_context]
            if not streams:
                raise UnknownFormatError(part.path, "has no audio stream")
            if streams[0].codec_context.name == "flac":
                streams[0].codec_context.options = {"err_detect": "crccheck+explode"}
            yield streams[0]


def read_blocks(part: Part, start_s: float, on_note: OnNote) -> Generator[DecodedBlock, None, None]:
    """Yields the sound from some time before `start_s` to the part's end."""
    with _opened(part) as stream:
        stated_s = _stated_s(stream)
        frames = _frames(stream, on_note)
        if (first := next(frames, None)) is None:
            raise UnknownFormatError(part.path, "has no frame that can be decoded")
        part.check_limits(first.sample_rate, stated_s)
        if start_s > 2 * _RUN_UP_S and stream.container.format.name not in _DRIFTING_TIMES:
            sought = _from_later(part, stream, first, start_s - _RUN_UP_S)
            block = next(sought, None)
            if (
                block
                and block.rate_hz == first.sample_rate
                and block.frame < start_s * block.rate_hz
            ):
                yield from _without_padding(chain([block], sought), stated_s)
            else:
                yield from read_blocks(part, 0, on_note)
            return
        end_s = origin_s = 0.0
        for block in _without_padding(_blocks(part, chain([first], frames), 0), stated_s):
            end_s, origin_s = block.end_s, block.origin_s
            yield block
        if stated_s and origin_s == 0 and abs(end_s - stated_s) > _LENGTH_TOLERANCE_S:
            on_note(CUT_SHORT if end_s < stated_s else LONGER_THAN_STATED)


def _stated_s(stream: Any) -> float:
    """Returns the length that the file states, or 0 where FFmpeg only guesses it."""
    name = stream.container.format.name.partition(",")[0]
    if name == "matroska" and len(stream.container.streams) == 1:
        return (stream.container.duration or 0) / av.time_base
    # An MP3 with a length header starts after time 0.
    is_stated = name in ("flac", "mov", "wv") or (name == "mp3" and stream.start_time)
    return float((stream.duration or 0) * stream.time_base) if is_stated else 0.0


def _frames(stream: Any, on_note: OnNote = ignore_note) -> Iterator[Any]:
    """Silence takes the place of damaged frames, so that later sound keeps its time."""
    # FLAC's frames are numbered, and FFmpeg passes over some damaged ones without an error.
    numbered = stream.container.format.name == "flac"
    last = None
    due = lost = failures = 0  # the first two are in the stream's time base
    try:
        for packet in stream.container.demux(stream):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                lost += packet.duration or 0
                failures += 1
                continue
            for frame in frames:
                if last and frame.sample_rate != last.sample_rate:
                    numbered = False
                if numbered:
                    pts = due if frame.pts is None else frame.pts
                    lost = pts - due
                    due = pts + frame.samples
                if last and lost > 0:
                    on_note(DAMAGED)
                    yield from _silence(last, round(lost * stream.time_base * last.sample_rate))
                last = frame
                lost = failures = 0
                yield frame
    except (av.FFmpegError, OSError):
        on_note(DAMAGED)
    if last and failures > 1:  # one is a closing tag
        on_note(DAMAGED)


def _silence(like: Any, count: int) -> Iterator[Any]:
    for done in range(0, count, _BLOCK_FRAMES):
        frame = av.AudioFrame("flt", like.layout, min(count - done, _BLOCK_FRAMES))
        frame.planes[0].update(bytes(frame.planes[0].buffer_size))
        frame.sample_rate = like.sample_rate
        yield frame


def _from_later(part: Part, stream: Any, first: Any, time_s: float) -> Iterator[DecodedBlock]:
    """Seeks, and yields the blocks from about `time_s` on, or none if their place is not exact."""
    origin, name = first.pts or 0, stream.container.format.name
    target = origin + round(time_s / stream.time_base)

    def blocks(frames: Iterator[Any], pts: int) -> Iterator[DecodedBlock]:
        return _blocks(part, frames, round((pts - origin) * stream.time_base * first.sample_rate))

    if name in _RATE_MASKS:
        times, offsets = _landmarks(part)
        if (nearest := bisect_right(times, target) - 1) > 0:
            start, size = part.pieces[0]
            skipped = int(offsets[nearest])
            rest = replace(part, pieces=(Piece((start or 0) + skipped, size - skipped),))
            with _opened(rest, name) as later:
                yield from blocks(_frames(later), int(times[nearest]))
        return
    try:
        stream.container.seek(target, stream=stream)
    except av.FFmpegError:
        return
    frames = _frames(stream)
    if (landed := next(frames, None)) and landed.pts is not None:
        yield from blocks(chain([landed], frames), landed.pts)


@lru_cache(maxsize=1024)
def _landmarks(part: Part) -> Any:
    """Returns the times and offsets of some packets, up to the first change of rate."""
    found, rates = [], set()
    with _opened(part) as stream:
        mask = _RATE_MASKS[stream.container.format.name]
        for number, packet in enumerate(stream.container.demux(stream)):
            if packet.size > 2 and (head := memoryview(packet))[0] == 0xFF:
                rates.add((head[1] & 0x18, head[2] & mask))
            if len(rates) > 1:
                break
            if number % _PACKETS_PER_LANDMARK == 0 and None not in (packet.pts, packet.pos):
                found.append((packet.pts, packet.pos))
    return np.array(found, np.int64).reshape(-1, 2).T


def _blocks(part: Part, frames: Iterator[Any], position: int) -> Iterator[DecodedBlock]:
    origin_s, block = 0.0, None
    for (rate_hz, *_), alike in groupby(frames, attrgetter("sample_rate", "layout", "format.name")):
        if block and block.rate_hz != rate_hz:
            origin_s, position = block.end_s, 0
        for frame in _joined(alike):
            block = DecodedBlock(_samples(frame), rate_hz, position, origin_s)
            part.check_limits(rate_hz, block.end_s)
            yield block
            position += frame.samples


def _joined(frames: Iterator[Any]) -> Iterator[Any]:
    """Joins small frames, since converting each to an array takes longer than decoding it."""
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        queue.write(frame)
        if queue.samples >= _BLOCK_FRAMES:
            yield queue.read()
    if queue.samples:
        yield queue.read()


def _samples(frame: Any) -> Samples:
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    samples = values.astype(np.float32, copy=False)
    if values.dtype.kind == "f":
        return samples
    scaled = samples / 2 ** (8 * values.itemsize - 1)
    return scaled - 1 if values.dtype.kind == "u" else scaled


def _without_padding(blocks: Iterator[DecodedBlock], stated_s: float) -> Iterator[DecodedBlock]:
    """Cuts off the samples with which a lossy encoder filled its last frame."""
    last = next(blocks)
    for block in blocks:
        yield last
        last = block
    if stated_s and last.origin_s == 0 and 0 < last.end_s - stated_s < _LENGTH_TOLERANCE_S:
        wanted = max(0, round(stated_s * last.rate_hz) - last.frame)
        last = last._replace(samples=last.samples[:wanted])
    yield last
