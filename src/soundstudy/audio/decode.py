"""Audio files to mono int16 PCM: decode as float, mix, resample, clip, round.

libsndfile reads WAV, AIFF and Ogg, in which it seeks to the sample. FFmpeg reads the rest. An
exported Pi project carries this file, so it also runs on Python 3.9 and without FFmpeg.
"""

from __future__ import annotations

import math
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from soundstudy.audio.containers import (
    CUT_SHORT,
    DAMAGED,
    AudioError,
    DecodedBlock,
    Part,
    UnknownFormatError,
    parts_of,
)
from soundstudy.audio.mono import (
    MAX_FLOAT_PEAK,
    ChannelError,
    OnNote,
    Samples,
    ignore_note,
    to_mono,
)

Pcm = NDArray[np.int16]

INTEGER_SCALE = "The floats are on the scale of integers, and were scaled down to match"

_LIBSNDFILE_SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"caff", b".snd", b"OggS")
_BLOCK_SAMPLES = 1 << 16
_UNKNOWN_FRAMES = 2**63 - 1
# Lossy decoders give the right samples only some way after a seek.
_RUN_UP_FRAMES = 1 << 16
# libsndfile 1.2 lands in the wrong place when it seeks into a Vorbis file's last page.
_MAX_VORBIS_PAGE_FRAMES = 255 * 4096
_SCALE_EXCERPTS = 32


def to_pcm(samples: NDArray[np.floating]) -> Pcm:
    """Clips floats to the range from -1 to 1, and rounds them to int16."""
    return np.rint(np.clip(samples, -1.0, 32767 / 32768) * 32768).astype(np.int16)


def resample_stream(
    float_blocks: Iterable[NDArray[np.floating]], from_hz: int, to_hz: int
) -> Iterator[Pcm]:
    """Takes mono blocks in -1..1. The samples do not depend on how the sound is cut into blocks."""
    if from_hz == to_hz:
        yield from (to_pcm(block) for block in float_blocks if len(block))
        return
    resampler = soxr.ResampleStream(from_hz, to_hz, 1, dtype="float32", quality="HQ")
    taken = given = 0
    for block in float_blocks:
        resampled = resampler.resample_chunk(np.ascontiguousarray(block, np.float32))
        taken += len(block)
        given += len(resampled)
        if len(resampled):
            yield to_pcm(resampled)
    # The length is rounded up, as librosa does.
    if owed := -(-taken * to_hz // from_hz) - given:
        tail = resampler.resample_chunk(np.zeros(0, np.float32), last=True)[:owed]
        yield to_pcm(np.pad(tail, (0, owed - len(tail))))


def stream_pcm(
    path: Path,
    sample_rate_hz: int,
    start_s: float = 0.0,
    end_s: float | None = None,
    channel: int | None = None,
    on_note: OnNote = ignore_note,
) -> Iterator[Pcm]:
    """Yields the samples of `read_pcm` in constant memory. `on_note` gets each note once."""
    for rate_hz, blocks in mono_by_rate(Path(path), start_s, end_s, channel, on_note):
        yield from resample_stream(blocks, rate_hz, sample_rate_hz)


def read_pcm(
    path: Path,
    sample_rate_hz: int,
    start_s: float = 0.0,
    end_s: float | None = None,
    channel: int | None = None,
) -> Pcm:
    """Returns a span of a file as mono PCM: one channel, counted from 1, or the mix of all.

    Every failure is an AudioError.
    """
    blocks = stream_pcm(path, sample_rate_hz, start_s, end_s, channel)
    return np.concatenate([np.zeros(0, np.int16), *blocks])


def mono_by_rate(
    path: Path, start_s: float, end_s: float | None, channel: int | None, on_note: OnNote
) -> Iterator[tuple[int, Iterator[Samples]]]:
    """Yields a rate with its mono blocks, and again wherever the rate or the channels change."""
    on_note = lru_cache(maxsize=None)(on_note)

    def mono(blocks: Iterator[DecodedBlock], rate_hz: int) -> Iterator[Samples]:
        try:
            yield from to_mono((block.samples for block in blocks), rate_hz, channel, on_note)
        except ChannelError as error:
            raise AudioError(path, str(error)) from error

    span = _span(path, start_s, math.inf if end_s is None else end_s, on_note)
    for (rate_hz, _), blocks in groupby(span, lambda b: (b.rate_hz, b.samples.shape[1])):
        yield rate_hz, mono(blocks, rate_hz)


def _span(path: Path, start_s: float, end_s: float, on_note: OnNote) -> Iterator[DecodedBlock]:
    """Yields the blocks between two times, across all the file's parts."""
    try:
        parts, notes = parts_of(path)
        for note in notes:
            on_note(note)
        for number, part in enumerate(parts, 1):
            if start_s > 0 and number < len(parts) and start_s >= _length_s(part):
                part_s = _length_s(part)
            else:
                blocks = _decoded(part, start_s, on_note, is_only_part=len(parts) == 1)
                part_s = yield from _trimmed(part, blocks, start_s, end_s)
            start_s, end_s = start_s - part_s, end_s - part_s
            if end_s <= 0:
                return
    except FileNotFoundError as error:
        raise AudioError(path, "is missing") from error
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AudioError(path, f"cannot be read ({reason})") from error


def _trimmed(
    part: Part, blocks: Generator[DecodedBlock, None, None], start_s: float, end_s: float
) -> Generator[DecodedBlock, None, float]:
    """Yields what lies in the span, and returns the time up to which the part was decoded."""
    reached_s = 0.0
    with closing(blocks):
        for block in blocks:
            reached_s = block.end_s
            first, last = _index_at(start_s, block), _index_at(end_s, block)
            if first < last:
                if not np.isfinite(samples := block.samples[first:last]).all():
                    raise AudioError(part.path, "holds NaN or infinite samples; export it again")
                yield block._replace(samples=samples)
            if reached_s >= end_s:
                break
    return reached_s


def _index_at(time_s: float, block: DecodedBlock) -> int:
    """Returns where a time lies in the block, or else the nearer of its ends."""
    frame = round((min(time_s, block.end_s) - block.origin_s) * block.rate_hz)
    return max(0, frame - block.frame)


@lru_cache(maxsize=4096)
def _length_s(part: Part) -> float:
    blocks = _decoded(part, 0, ignore_note, is_only_part=False)
    return max((block.end_s for block in blocks), default=0.0)


def _decoded(
    part: Part, start_s: float, on_note: OnNote, is_only_part: bool
) -> Generator[DecodedBlock, None, None]:
    with part.open() as file:
        suits_libsndfile = file.read(4) in _LIBSNDFILE_SIGNATURES
    for decoder in (_libsndfile, _ffmpeg) if suits_libsndfile else (_ffmpeg, _libsndfile):
        try:
            yield from decoder(part, start_s, on_note)
        except UnknownFormatError:
            continue
        return
    if is_only_part:
        remedy = "copy or export it again" if find_spec("av") else "try after `pip install av`"
        raise AudioError(part.path, f"is damaged, or not audio in a known format; {remedy}")
    on_note(DAMAGED)


def _ffmpeg(part: Part, start_s: float, on_note: OnNote) -> Iterator[DecodedBlock]:
    try:
        from soundstudy.audio.ffmpeg import read_blocks
    except ImportError as error:
        raise UnknownFormatError(part.path, str(error)) from error
    return read_blocks(part, start_s, on_note)


class _SoundFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which corrupts the samples of lossy formats.
        return False


@contextmanager
def _opened(part: Part) -> Iterator[tuple[_SoundFile, BinaryIO]]:
    with part.open() as raw:
        # By name it reads faster. As bytes, a name that is not UTF-8 opens too.
        name = part.path if os.name == "nt" else os.fsencode(part.path)
        by_name = part.is_whole_file and raw.read(4) in _LIBSNDFILE_SIGNATURES
        raw.seek(0)
        try:
            file = _SoundFile(name if by_name else raw)
        except (soundfile.SoundFileError, TypeError) as error:
            raise UnknownFormatError(part.path, str(error)) from error
        with file:
            yield file, raw


def _libsndfile(part: Part, start_s: float, on_note: OnNote) -> Iterator[DecodedBlock]:
    with _opened(part) as (file, raw):
        rate_hz = file.samplerate
        stated = 0 if file.frames == _UNKNOWN_FRAMES else file.frames
        part.check_limits(rate_hz, stated / rate_hz)
        scale = _full_scale(part) if file.subtype in ("FLOAT", "DOUBLE") else 1
        if scale != 1:
            on_note(INTEGER_SCALE)
        try:
            position = _seek_before(file, round(start_s * rate_hz))
            # Asked for more than there is, the ADPCM decoder may hand back an unfilled buffer.
            while count := min(_BLOCK_SAMPLES // file.channels, file.frames - position):
                if not len(samples := file.read(count, "float32", always_2d=True)):
                    break
                yield DecodedBlock(samples if scale == 1 else samples / scale, rate_hz, position)
                position += len(samples)
        except soundfile.SoundFileError as error:
            raise AudioError(part.path, "is damaged; copy or export it again") from error
        # libsndfile gets these formats only where FFmpeg is missing, and may stop early in them.
        if file.format in ("MP3", "FLAC") and part.size - raw.tell() > 4096:
            raise AudioError(part.path, "can be read to its end only after `pip install av`")
        if position < stated and file.format != "MP3":
            on_note(CUT_SHORT)


def _seek_before(file: _SoundFile, frame: int) -> int:
    run_up = _RUN_UP_FRAMES if file.format in ("OGG", "MP3") else 0
    unsafe = _MAX_VORBIS_PAGE_FRAMES if file.subtype == "VORBIS" else 1
    target = min(frame, file.frames - unsafe) - run_up
    return file.seek(target) if target > 0 and soundfile.SoundFile.seekable(file) else 0


@lru_cache(maxsize=4096)
def _full_scale(part: Part) -> int:
    """Returns the value that stands for full scale in a file of floats.

    Some programs write floats from -32,768 to 32,767, or on a 24- or 32-bit scale.
    """
    heard = beyond = fractions = peak = 0
    with _opened(part) as (file, _):
        count = _BLOCK_SAMPLES // file.channels
        # Excerpts tell as much as all of a long file does, unless they are silent.
        for step in (max(count, file.frames // _SCALE_EXCERPTS), count):
            if heard:
                break
            for start in range(0, file.frames, step):
                file.seek(start)
                sizes = np.abs(file.read(count, "float32"))
                sizes = sizes[(sizes > 0) & (sizes < 2**32)]
                heard += len(sizes)
                beyond += (sizes > MAX_FLOAT_PEAK).sum()
                fractions += (sizes != np.rint(sizes)).sum()
                peak = max(peak, sizes.max(initial=0))
    # A few wild samples are a glitch. Faint sound on that scale shows by being whole numbers.
    if beyond > heard / 100 or (peak > 1 and not fractions):
        return next(scale for scale in (2**15, 2**23, 2**31) if peak <= 2 * scale)
    return 1
