"""Sound that is not in an audio file: raw PCM from a pipe, arrays and the microphone."""

import itertools
import queue
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from io import BufferedIOBase
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soundstudy.audio.containers import MAX_RATE_HZ, MIN_RATE_HZ
from soundstudy.audio.mono import (
    MAX_FLOAT_PEAK,
    ChannelError,
    OnNote,
    Samples,
    ignore_note,
    to_mono,
)
from soundstudy.errors import InputError, StudyError, UnavailableError

Encoding = Literal["s16le", "s32le", "f32le"]

MAX_CHANNELS = 64
BLOCK_FRAMES = 2**16
_SAMPLE_TYPES = {"s16le": "<i2", "s32le": "<i4", "f32le": "<f4"}
_FILE_SIGNATURES = (b"RIFF", b"RF64", b"OggS", b"fLaC", b"FORM", b".snd", b"ID3\x03", b"ID3\x04")
BLOCK_S = 0.05
MAX_BACKLOG_S = 60
STALL_S = 5


def raw_blocks(stream: BufferedIOBase, encoding: Encoding, channels: int) -> Iterator[Samples]:
    """Yields interleaved samples as they arrive. A last frame that is cut short is dropped."""
    sample_type = np.dtype(_SAMPLE_TYPES[encoding])
    frame_bytes = channels * sample_type.itemsize
    start = stream.read(max(frame_bytes, 4))
    if len(start) < frame_bytes:
        raise InputError("standard input: no sound arrived.")
    if start.startswith(_FILE_SIGNATURES):
        raise InputError(
            "standard input: this is an audio file with a header, not raw PCM. Give the file's "
            "path in place of `-`, or send raw samples: `arecord -t raw`, `ffmpeg -f s16le`."
        )
    held = b""
    for data in itertools.chain([start], iter(lambda: stream.read1(BLOCK_FRAMES), b"")):
        held += data
        whole = len(held) - len(held) % frame_bytes
        if whole:
            samples = np.frombuffer(held[:whole], sample_type).reshape(-1, channels)
            yield _as_floats(samples, "standard input", "Is --encoding right?")
            held = held[whole:]


def array_pcm(
    arrays: Iterable[ArrayLike],
    rate_hz: int,
    wanted_hz: int,
    channel: int | None = None,
    on_note: OnNote = ignore_note,
    live: bool = False,
) -> Iterator[NDArray[np.int16]]:
    """Turns arrays that follow one another into mono PCM at the wanted rate.

    Each is (samples,) or (samples, channels), of int16 or of floats from -1 to 1. Live sound is
    handed on as it arrives; other sound gives the samples that it would give as a file.
    """
    from soundstudy.audio.decode import resample_stream

    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"the sample rate is from {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz, not {rate_hz}."
        )

    def mono() -> Iterator[Samples]:
        tell = cache(on_note)
        try:
            for _, alike in itertools.groupby(_array_blocks(arrays), lambda block: block.shape[1]):
                yield from to_mono(alike, rate_hz, channel, tell, live)
        except ChannelError as error:
            raise InputError(f"the sound {error}.") from error

    return resample_stream(mono(), rate_hz, wanted_hz)


def _array_blocks(arrays: Iterable[ArrayLike]) -> Iterator[Samples]:
    remedy = "Give int16, or floats from -1 to 1."
    for samples in map(np.asarray, arrays):
        if samples.dtype != np.int16 and samples.dtype.kind != "f":
            raise InputError(f"the audio array: the scale of {samples.dtype} is unclear. {remedy}")
        if samples.ndim == 1:
            samples = samples[:, None]
        if samples.ndim != 2 or not 1 <= samples.shape[1] <= MAX_CHANNELS:
            raise InputError(
                f"the audio array has shape {samples.shape}. Give (samples,) or "
                "(samples, channels); librosa's (channels, samples) needs `.T`."
            )
        for start in range(0, len(samples), BLOCK_FRAMES):
            yield _as_floats(samples[start : start + BLOCK_FRAMES], "the audio array", remedy)


def _as_floats(samples: NDArray[np.generic], place: str, remedy: str) -> Samples:
    values = samples.astype(np.float32)
    if samples.dtype.kind == "i":
        values /= 2 ** (8 * samples.dtype.itemsize - 1)
    elif not np.abs(values).max() <= MAX_FLOAT_PEAK:
        raise InputError(f"{place}: samples are not numbers, or far outside -1 to 1. {remedy}")
    return values


class Microphone:
    """Records on PortAudio's own thread, so that no sound is lost while a window is scored."""

    def __init__(self, device: str | None, rate_hz: int | None, channels: int) -> None:
        self._library = _sounddevice()
        self._device = int(device) if device and device.isdecimal() else device
        self._channels = channels
        try:
            described = self._library.query_devices(self._device, "input")
        except (ValueError, self._library.PortAudioError) as error:
            raise InputError(
                f"no such microphone: {str(error).rstrip('.')}. `python -m sounddevice` lists "
                "them, and --input-device picks one by number or name."
            ) from error
        self.name: str = described["name"]
        self.rate_hz = rate_hz or round(described["default_samplerate"])
        self._backlog: queue.Queue[tuple[Samples, bool]] = queue.Queue(
            round(MAX_BACKLOG_S / BLOCK_S)
        )
        self._fell_behind = False

    def blocks(self, warn: Callable[[str], None]) -> Iterator[Samples]:
        """Yields the sound as it arrives. `warn` is told if some of it was dropped."""
        try:
            with self._library.InputStream(
                device=self._device,
                samplerate=self.rate_hz,
                channels=self._channels,
                blocksize=round(BLOCK_S * self.rate_hz),
                dtype="float32",
                callback=self._receive,
            ):
                while True:
                    yield self._waiting_sound(warn)
        except self._library.PortAudioError as error:
            raise UnavailableError(
                f"cannot record from '{self.name}': {error}. Another program may be using it, or "
                "it may need another --rate or --channels."
            ) from error

    def _receive(self, samples: Samples, _frames: int, _time: Any, status: Any) -> None:
        self._fell_behind = self._fell_behind or self._backlog.full()
        if not self._fell_behind:
            self._backlog.put((samples.copy(), bool(status.input_overflow)))

    def _waiting_sound(self, warn: Callable[[str], None]) -> Samples:
        if self._fell_behind and self._backlog.empty():
            raise StudyError(
                f"the model fell {MAX_BACKLOG_S} s behind the microphone. Choose a faster model "
                "or platform, or record to a file and classify that."
            )
        try:
            waiting = [self._backlog.get(timeout=STALL_S)]
        except queue.Empty:
            raise UnavailableError(
                f"'{self.name}' gave no sound for {STALL_S} s. Is it still plugged in?"
            ) from None
        waiting += [self._backlog.get() for _ in range(self._backlog.qsize())]
        if any(overflowed for _, overflowed in waiting):
            warn(f"'{self.name}' dropped some sound; later times are a little early.")
        return np.concatenate([samples for samples, _ in waiting])


def _sounddevice() -> Any:
    try:
        import sounddevice
    except ImportError as error:
        raise InputError("the microphone needs another package: pip install sounddevice") from error
    except OSError as error:
        raise InputError(
            f"the microphone needs PortAudio ({error}). On Debian, Ubuntu and Raspberry Pi OS: "
            "sudo apt install libportaudio2"
        ) from error
    return sounddevice
