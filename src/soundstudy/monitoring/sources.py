"""Sound that is not in an audio file: raw PCM from a pipe, and arrays."""

import itertools
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soundstudy.errors import InputError

Encoding = Literal["s16le", "s32le", "f32le"]
Mono = NDArray[np.float32]

MAX_CHANNELS = 64
BLOCK_FRAMES = 2**16
# Decoders overshoot 1 a little; far above it, the values are on an integer's scale.
_MAX_FLOAT_PEAK = 16
_SAMPLE_TYPES = {"s16le": "<i2", "s32le": "<i4", "f32le": "<f4"}
_FILE_SIGNATURES = (b"RIFF", b"RF64", b"OggS", b"fLaC", b"FORM", b".snd", b"ID3\x03", b"ID3\x04")


def raw_blocks(stream: BufferedIOBase, encoding: Encoding, channels: int) -> Iterator[Mono]:
    """Interleaved samples, handed on as they arrive. A last frame that is cut short is dropped."""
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
        if whole := len(held) - len(held) % frame_bytes:
            samples = np.frombuffer(held[:whole], sample_type).reshape(-1, channels)
            yield _mono(samples, "standard input", "Is --encoding right?")
            held = held[whole:]


def array_pcm(
    arrays: Iterable[ArrayLike], rate_hz: int, wanted_hz: int
) -> Iterator[NDArray[np.int16]]:
    """Arrays that follow one another, as mono PCM at the wanted rate."""
    from soundstudy.audio.decode import MAX_RATE_HZ, MIN_RATE_HZ, resample_stream

    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"the sample rate is from {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz, not {rate_hz}."
        )
    return resample_stream(array_blocks(arrays), rate_hz, wanted_hz)


def array_blocks(arrays: Iterable[ArrayLike]) -> Iterator[Mono]:
    """Each is (samples,) or (samples, channels), of int16 or of floats from -1 to 1."""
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
            yield _mono(samples[start : start + BLOCK_FRAMES], "the audio array", remedy)


def _mono(samples: NDArray[np.generic], place: str, remedy: str) -> Mono:
    values = samples.astype(np.float32)
    if samples.dtype.kind == "i":
        values /= 2 ** (8 * samples.dtype.itemsize - 1)
    elif not np.abs(values).max() <= _MAX_FLOAT_PEAK:
        raise InputError(f"{place}: samples are not numbers, or far outside -1 to 1. {remedy}")
    return values.mean(1)
