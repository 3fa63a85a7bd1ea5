"""Audio files to mono int16 PCM: decode as float, mix, resample, clip, round."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from soundstudy.errors import InputError

Pcm = NDArray[np.int16]
Samples = NDArray[np.float32]

MIN_RATE_HZ = 1_000
MAX_RATE_HZ = 768_000
MAX_HOURS = 7 * 24

_BLOCK_SAMPLES = 1 << 18
_UNKNOWN_FRAMES = 2**63 - 1
# Programs that write to a pipe cannot go back to the header, and leave a size near these.
_PLACEHOLDER_BYTES = (2**31, 2**32, 0x7F000000)
# Some writers count the header into the size of the audio.
_SLACK_BYTES = 64
_SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.M)
# Lossy decoders give the right samples only some way after a seek.
_RUN_UP_FRAMES = 1 << 16


class AudioError(InputError):
    """A file cannot be decoded."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}."


class AudioFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which corrupts the next samples of an MP3.
        return False

    def mono_blocks(self, start_s: float = 0.0, end_s: float | None = None) -> Iterator[Samples]:
        """Call once, on a file that was just opened."""
        start = round(start_s * self.samplerate)
        end = _UNKNOWN_FRAMES if end_s is None else round(end_s * self.samplerate)
        position = self._seek_before(start)
        while position < end:
            count = min(_BLOCK_SAMPLES // self.channels, end - position)
            block = self.read(count, "float32", always_2d=True)
            if not len(block):
                self._check_end(position)
                return
            wanted = block[max(0, start - position) :]
            position += len(block)
            with np.errstate(all="ignore"):
                mono = wanted[:, 0] if self.channels == 1 else wanted.mean(axis=1)
            if not np.isfinite(mono).all():
                raise AudioError(Path(self.name), "holds NaN or infinite samples; export it again")
            yield mono

    def _seek_before(self, frame: int) -> int:
        target = min(frame, self.frames) - _RUN_UP_FRAMES
        return self.seek(target) if target > 0 and super().seekable() else 0

    def _check_end(self, frames: int) -> None:
        if frames < self.frames != _UNKNOWN_FRAMES:
            raise AudioError(Path(self.name), _CUT_SHORT)

    def check_header(self) -> None:
        path = Path(self.name)
        if not MIN_RATE_HZ <= self.samplerate <= MAX_RATE_HZ:
            limits = f"{MIN_RATE_HZ:,} to {MAX_RATE_HZ:,} Hz"
            raise AudioError(path, f"claims {self.samplerate:,} Hz; rates from {limits} are read")
        if MAX_HOURS * 3600 * self.samplerate < self.frames != _UNKNOWN_FRAMES:
            raise AudioError(path, f"claims to last longer than the limit of {MAX_HOURS} hours")
        # libsndfile reads what is left of a truncated file, and says so only in its log.
        for claimed, held in _SHORT_CHUNK.findall(self.extra_info):
            streamed = any(abs(int(claimed) - size) <= 8192 for size in _PLACEHOLDER_BYTES)
            if int(claimed) - int(held) > _SLACK_BYTES and not streamed:
                raise AudioError(path, _CUT_SHORT)


_CUT_SHORT = "ends before its header says that it should; copy or export it again"


@contextmanager
def open_audio(path: Path) -> Iterator[AudioFile]:
    """Every failure, while reading too, is an AudioError."""
    try:
        with path.open("rb") as raw:
            if not raw.read(1):
                raise AudioError(path, "is empty")
    except FileNotFoundError as error:
        raise AudioError(path, "is missing") from error
    except (OSError, ValueError) as error:
        raise AudioError(path, f"cannot be opened ({getattr(error, 'strerror', error)})") from error
    try:
        file = AudioFile(path)
    except (soundfile.SoundFileError, TypeError, UnicodeError) as error:
        cause = "is not audio that libsndfile reads; convert it to WAV or FLAC, as ffmpeg can"
        raise AudioError(path, cause) from error
    with file:
        file.check_header()
        try:
            yield file
        except soundfile.SoundFileError as error:
            raise AudioError(path, "is damaged or cut short; copy or export it again") from error


def to_pcm(samples: NDArray[np.floating]) -> Pcm:
    return np.rint(np.clip(samples, -1.0, 32767 / 32768) * 32768).astype(np.int16)


def resample_stream(
    float_blocks: Iterable[NDArray[np.floating]], from_hz: int, to_hz: int
) -> Iterator[Pcm]:
    """Mono blocks in -1..1. The samples do not depend on how the sound is cut into blocks."""
    if from_hz == to_hz:
        yield from (to_pcm(block) for block in float_blocks if len(block))
        return
    resampler = soxr.ResampleStream(from_hz, to_hz, 1, dtype="float32", quality="HQ")
    taken = given = 0
    for block in float_blocks:
        resampled = resampler.resample_chunk(np.ascontiguousarray(block, np.float32))
        taken, given = taken + len(block), given + len(resampled)
        if len(resampled):
            yield to_pcm(resampled)
    # The length is rounded up, as librosa does.
    if owed := -(-taken * to_hz // from_hz) - given:
        tail = resampler.resample_chunk(np.zeros(0, np.float32), last=True)[:owed]
        yield to_pcm(np.pad(tail, (0, owed - len(tail))))


def stream_pcm(
    path: Path, sample_rate_hz: int, start_s: float = 0.0, end_s: float | None = None
) -> Iterator[Pcm]:
    """The samples of `read_pcm`, in constant memory."""
    with open_audio(Path(path)) as file:
        yield from resample_stream(
            file.mono_blocks(start_s, end_s), file.samplerate, sample_rate_hz
        )


def read_pcm(
    path: Path, sample_rate_hz: int, start_s: float = 0.0, end_s: float | None = None
) -> Pcm:
    blocks = stream_pcm(path, sample_rate_hz, start_s, end_s)
    return np.concatenate([np.zeros(0, np.int16), *blocks])
