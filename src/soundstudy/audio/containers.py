"""Finds all the sound in a file whose header is wrong, or that is several files joined.

Decoders trust the length in a header, and stop at the end of the first joined file. So a file is
handed to them as parts, each of which looks like a whole, correct file. An exported Pi project
carries this file (Python 3.9).
"""

from __future__ import annotations

import io
import re
import struct
from bisect import bisect_right
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import InputError

MIN_RATE_HZ = 1_000
MAX_RATE_HZ = 768_000
MAX_HOURS = 7 * 24

LONGER_THAN_STATED = "The header gives too short a length, so the sound after it was read too"
CUT_SHORT = "There is less sound than the file states, so it may be damaged or cut short"
DAMAGED = "Some of the file is damaged, and only the rest was read"
JOINED = "Several recordings are joined in one file, and were read one after another"
TRIGGERED = "The pauses of a triggered AudioMoth recording were put back as silence"

_SCAN_BYTES = 1 << 20
# Some writers count the header into the size of the sound, or pad the file.
_SLACK_BYTES = 64
_MAX_HEADER_BYTES = 1 << 24
_MAX_OGG_PAGE_BYTES = 27 + 255 + 255 * 255
_USUAL_TAGS = (b"LIST", b"JUNK", b"bext", b"cue ", b"guan", b"iXML", b"id3 ", b"smpl")
_MPEG_IN_WAV = (b"\x50\0", b"\x55\0")
_ID3_TAG = re.compile(rb"ID3[\2-\4]\0[\0\x10\x40\x80\xc0][\0-\x7f]{4}")
_FLAC_HEADER = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_MP3_LENGTH_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb].{2,4}\0{7,32}\Z", re.S)
# An AudioMoth writes a pause as one block: 32 samples of +1 or -1, which are the bits of the
# number of blocks that it stands for, and then zeros.
_PAUSE_BYTES = 512
_PAUSE_BITS = struct.Struct("<32h")


class AudioError(InputError):
    """A file cannot be decoded. `cause` continues a sentence that starts with the file."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}."


class UnknownFormatError(AudioError):
    """One decoder cannot open a part, though the other may."""


class Piece(NamedTuple):
    """A range of the file's bytes. Without an offset, it stands for so many zeros."""

    offset: int | None
    size: int


@dataclass(frozen=True)
class Part:
    """What a decoder is given as one file: a corrected header, if any, and then the pieces."""

    path: Path
    stamp: tuple[int, int, int]  # the file's size and times, so that no cache outlives a change
    pieces: tuple[Piece, ...]
    header: bytes = b""

    @property
    def size(self) -> int:
        return len(self.header) + sum(piece.size for piece in self.pieces)

    @property
    def is_whole_file(self) -> bool:
        return not self.header and self.pieces == (Piece(0, self.stamp[0]),)

    def open(self) -> BinaryIO:
        return self.path.open("rb") if self.is_whole_file else io.BufferedReader(_Spliced(self))

    def check_limits(self, rate_hz: int, seconds: float) -> None:
        """Refuses a rate or a length that only a damaged header would claim."""
        if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
            limits = f"{MIN_RATE_HZ:,} to {MAX_RATE_HZ:,} Hz"
            raise AudioError(self.path, f"claims {rate_hz:,} Hz; rates from {limits} are read")
        if seconds > MAX_HOURS * 3600:
            cause = f"claims to last longer than the limit of {MAX_HOURS} hours"
            raise AudioError(self.path, cause)


class DecodedBlock(NamedTuple):
    """Holds sound of shape (frames, channels), which starts `frame` frames after `origin_s`."""

    samples: NDArray[np.float32]
    rate_hz: int
    frame: int
    origin_s: float = 0.0  # when the part took on this rate

    @property
    def end_s(self) -> float:
        return self.origin_s + (self.frame + len(self.samples)) / self.rate_hz


class _Spliced(io.RawIOBase):
    """Reads a part's header and pieces as one seekable file."""

    def __init__(self, part: Part) -> None:
        self._part, self._position = part, 0
        self._starts = list(accumulate([len(part.header), *(size for _, size in part.pieces)]))
        self._file = part.path.open("rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._starts[-1])[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        following = bisect_right(self._starts, self._position)
        if following == len(self._starts):
            return 0
        count = min(len(buffer), self._starts[following] - self._position)
        if following == 0:
            data = self._part.header[self._position :][:count]
        elif (offset := self._part.pieces[following - 1].offset) is None:
            data = bytes(count)
        else:
            data = _read(self._file, offset + self._position - self._starts[following - 1], count)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


_Found = tuple[bytes, list[Piece]]  # a part's header and pieces


def parts_of(path: Path) -> tuple[tuple[Part, ...], tuple[str, ...]]:
    """Returns the parts of a file, and notes on what was wrong with it."""
    status = path.stat()
    if not path.is_file():
        raise AudioError(path, "is not a plain file")
    if not status.st_size:
        raise AudioError(path, "is empty")
    return _parts_of(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


# Finding joins and pauses reads the whole file, which must not happen for each of its clips.
@lru_cache(maxsize=4096)
def _parts_of(path: Path, stamp: tuple[int, int, int]) -> tuple[tuple[Part, ...], tuple[str, ...]]:
    size = stamp[0]
    notes: list[str] = []
    with path.open("rb") as file:
        start = _after_tags(file, 0)
        signature = _read(file, start, 4)
        if signature in _CHUNK_FORMATS:
            found = list(_chunked(file, start, size, path.name, notes))
        elif signature == b".snd" and size >= start + 24:
            found = [_sun_audio(file, start, size, notes)]
        else:
            starts = [start]
            if signature == b"OggS":
                starts = _ogg_starts(file, start)
                if _ends_inside_a_page(file, size):
                    notes.append(CUT_SHORT)
            elif signature == b"fLaC":
                later = _find(file, start + 1, b"fLaC")
                starts += [at for at in later if _FLAC_HEADER.match(_read(file, at, 8))]
            elif signature[:1] == b"\xff" or path.suffix.lower() == ".mp3":
                starts = _mpeg_starts(file, start)
            ends = [*starts[1:], size]
            spans = [(_after_tags(file, at), end) for at, end in zip(starts, ends)]
            found = [(b"", [Piece(at, end - at)]) for at, end in spans if at < end]
    parts = tuple(Part(path, stamp, tuple(pieces), header) for header, pieces in found)
    if len(parts) > 1:
        notes.append(JOINED)
    return parts, tuple(notes)


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _find(file: BinaryIO, start: int, *markers: bytes) -> Iterator[int]:
    """Yields the offset of every marker, in order."""
    while data := _read(file, start, _SCAN_BYTES + max(map(len, markers))):
        found = []
        for marker in markers:
            at = -1
            while 0 <= (at := data.find(marker, at + 1)) < _SCAN_BYTES:
                found.append(start + at)
        yield from sorted(found)
        start += _SCAN_BYTES


def _after_tags(file: BinaryIO, offset: int) -> int:
    while _ID3_TAG.match(tag := _read(file, offset, 10)):
        footer_bytes = 10 if tag[5] == 0x10 else 0
        body_bytes = sum(byte << 7 * n for n, byte in enumerate(reversed(tag[6:])))
        offset += len(tag) + body_bytes + footer_bytes
    return offset


def _mpeg_starts(file: BinaryIO, start: int) -> list[int]:
    """An MP3 file starts with a tag, or with a frame that states its length."""
    starts, sound = [start], start
    for at in _find(file, start, b"ID3", b"Xing", b"Info"):
        before = max(start, at - 38)
        if frame := _MP3_LENGTH_FRAME.search(_read(file, before, at - before)):
            at = before + frame.start()
        elif _after_tags(file, at) == at:
            continue
        if at > sound:
            starts.append(at)
            sound = _after_tags(file, at)
    return starts


def _ogg_starts(file: BinaryIO, start: int) -> list[int]:
    """Streams that play together have their first pages side by side; chained ones do not."""
    starts, page_end = [start], start
    for at in _find(file, start, b"OggS\0\2" + bytes(8)):
        if at != page_end:
            starts.append(at)
        page_end = at + _ogg_page_bytes(_read(file, at, 27 + 255))
    return starts


def _ogg_page_bytes(page: bytes) -> int:
    return 27 + page[26] + sum(page[27 : 27 + page[26]]) if len(page) >= 27 else 27


def _ends_inside_a_page(file: BinaryIO, size: int) -> bool:
    tail = _read(file, max(0, size - _MAX_OGG_PAGE_BYTES), _MAX_OGG_PAGE_BYTES)
    page = tail[tail.rfind(b"OggS\0") :]
    return len(page) < _ogg_page_bytes(page)


def _sun_audio(file: BinaryIO, start: int, size: int, notes: list[str]) -> _Found:
    """An .au file may state its length as unknown, and is then read to its end."""
    header, unknown = _read(file, start, 8), b"\xff" * 4
    if (stated := _read(file, start + 8, 4)) != unknown:
        held = size - start - int.from_bytes(header[4:], "big")
        notes += _length_notes(int.from_bytes(stated, "big"), held)
    return header + unknown, [Piece(start + 12, size - start - 12)]


def _length_notes(stated_bytes: int, held_bytes: int) -> list[str]:
    if abs(held_bytes - stated_bytes) <= _SLACK_BYTES:
        return []
    return [LONGER_THAN_STATED if held_bytes > stated_bytes else CUT_SHORT]


class _ChunkFormat(NamedTuple):
    """WAV, AIFF and their kin are chunks, each of which has a name and a size."""

    head: struct.Struct
    first_offset: int = 12
    sound_name: bytes = b"data"
    alignment: int = 2
    counted_bytes: int = 0  # of a chunk's head, in its size


_WAV = _ChunkFormat(struct.Struct("<4sI"))
_CHUNK_FORMATS = {
    **dict.fromkeys((b"RIFF", b"RF64", b"BW64"), _WAV),
    b"RIFX": _ChunkFormat(struct.Struct(">4sI")),
    b"FORM": _ChunkFormat(struct.Struct(">4sI"), sound_name=b"SSND"),
    b"riff": _ChunkFormat(struct.Struct("<4s12xQ"), 40, alignment=8, counted_bytes=24),
}


def _chunks(file: BinaryIO, offset: int, form: _ChunkFormat) -> Iterator[tuple[bytes, int, int]]:
    """Yields each chunk's name, and the offset and size of what it holds."""
    while len(head := _read(file, offset, form.head.size)) == form.head.size:
        name, size = form.head.unpack(head)
        if not re.fullmatch(rb"\w[ -~]{3}", name):
            return
        size = max(0, size - form.counted_bytes)
        yield name, offset + form.head.size, size
        offset = min(offset + form.head.size + size + -size % form.alignment, 1 << 40)


def wav_tags(path: Path, names: Container[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yields the name and content of each such chunk of a WAV file, before its sound or after."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                if _CHUNK_FORMATS.get(file.read(4)) is _WAV:
                    for name, offset, size in _chunks(file, _WAV.first_offset, _WAV):
                        if name in names:
                            yield name, _read(file, offset, min(size, _MAX_HEADER_BYTES))


def _chunked(
    file: BinaryIO, start: int, size: int, name: str, notes: list[str]
) -> Iterator[_Found]:
    """Yields each WAV or AIFF file that begins at `start` or follows it, and adds to `notes`."""
    while form := _CHUNK_FORMATS.get(_read(file, start, 4)):
        chunks = {}
        for chunk, *place in _chunks(file, start + form.first_offset, form):
            chunks[chunk] = place
            if chunk == form.sound_name:
                break
        offset, stated = chunks.get(form.sound_name, (size, 0))
        if form.sound_name not in chunks or offset - start > _MAX_HEADER_BYTES:
            yield b"", [Piece(start, size - start)]
            return
        if b"ds64" in chunks:
            stated = int.from_bytes(_read(file, chunks[b"ds64"][0] + 8, 8), "little")
        end = _end_of_tags(file, min(size, offset + stated), size, form)
        held = size - offset if end is None else min(stated, size - offset)
        notes += _length_notes(stated, held)
        header, pieces = _read(file, start, offset - start), [Piece(offset, held)]
        fmt_offset, fmt_size = chunks.get(b"fmt ", (0, 0))
        fmt = _read(file, fmt_offset, fmt_size) if form is _WAV else b""
        if name.upper().endswith("T.WAV") or re.search(rb"AudioMoth.*(hreshold|rigger)", header):
            pieces = list(_with_pauses(file, offset, offset + held))
            if len(pieces) > 1:
                notes.append(TRIGGERED)
        if fmt.startswith(_MPEG_IN_WAV):
            yield b"", pieces
        elif held == stated and len(pieces) == 1 and form.head.unpack_from(header)[1] >= held:
            yield b"", [Piece(start, (end or size) - start)]
        else:
            yield _mended(header, fmt, form, sum(piece.size for piece in pieces)), pieces
        start = end or size


def _end_of_tags(file: BinaryIO, offset: int, size: int, form: _ChunkFormat) -> int | None:
    """Returns where the file ends or another begins, or None if more sound follows `offset`."""
    for at in sorted({offset, offset + -offset % form.alignment}):
        if _read(file, at, 8).startswith((b"ID3", b"TAG", b"APETAGEX")):
            return size
        # Sound can pass for the head of a chunk, but hardly for one that ends with the file.
        are_tags = False
        for name, inside, length in _chunks(file, at, form):
            if name in _CHUNK_FORMATS:
                return inside - form.head.size
            are_tags |= name in _USUAL_TAGS or abs(inside + length - size) <= _SLACK_BYTES
        if are_tags:
            return size
    file.seek(offset)
    is_padding = not any(data.strip(b"\0") for data in iter(lambda: file.read(_SCAN_BYTES), b""))
    return size if is_padding or size - offset <= _SLACK_BYTES else None


def _mended(header: bytes, fmt: bytes, form: _ChunkFormat, held: int) -> bytes:
    """Returns a header that states the length of the sound that is there."""
    if fmt:
        chunks = form.head.pack(b"fmt ", len(fmt)) + fmt + bytes(len(fmt) % 2)
        if held >= 2**31:  # only RF64 can state any size
            frames = held // (int.from_bytes(fmt[12:14], "little") or 1)
            sizes = struct.pack("<4sIQQQI", b"ds64", 28, len(chunks) + 48 + held, held, frames, 0)
            return b"RF64\xff\xff\xff\xffWAVE" + sizes + chunks + b"data\xff\xff\xff\xff"
        header = b"RIFF....WAVE" + chunks + b"data...."
    mended = bytearray(header)
    byte_order, size_type = form.head.format[0], form.head.format[-1]
    field = struct.Struct(byte_order + size_type)
    # The first chunk's head has the size of the file, and the last one's that of the sound.
    for head_end, size in ((form.head.size, len(header) - form.head.size), (len(header), 0)):
        stated = min(size + held + form.counted_bytes, 256**field.size - 1)
        field.pack_into(mended, head_end - field.size, stated)
    return bytes(mended)


def _with_pauses(file: BinaryIO, start: int, end: int) -> Iterator[Piece]:
    """Yields the pieces of an AudioMoth's triggered recording, with zeros for its pauses."""
    for last_bit in _find(file, start, b"\xff\xff" + bytes(_PAUSE_BYTES - _PAUSE_BITS.size)):
        at = last_bit + 2 - _PAUSE_BITS.size
        if start <= at <= end - _PAUSE_BYTES and (at - start) % 2 == 0:
            bits = _PAUSE_BITS.unpack(_read(file, at, _PAUSE_BITS.size))
            if set(bits) == {1, -1}:
                yield Piece(start, at - start)
                yield Piece(None, _PAUSE_BYTES * sum(1 << n for n in range(32) if bits[n] == 1))
                start = at + _PAUSE_BYTES
    yield Piece(start, end - start)
