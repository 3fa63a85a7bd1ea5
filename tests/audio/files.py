"""Sound files in many forms, and what the decoder makes of them."""

import io

import av
import numpy as np
import soundfile

from soundstudy.audio.decode import stream_pcm


def sound(frames, seed=0):
    """A rising tone with bursts of noise, so that no two moments are alike."""
    time = np.arange(frames) / 8000
    noise = np.random.default_rng(seed).normal(0, 0.05, frames) * (np.sin(time) > 0)
    return (0.3 * np.sin(2 * np.pi * (200 * time + 4 * time**2)) + noise).astype(np.float32)


def tone(pitch_hz, seconds, rate_hz=8000):
    return 0.25 * np.sin(2 * np.pi * pitch_hz * np.arange(round(seconds * rate_hz)) / rate_hz)


def pitch_hz(pcm, rate_hz=8000):
    return round(np.abs(np.fft.rfft(pcm)).argmax() * rate_hz / len(pcm), -1)


def encoded(samples, container, subtype=None, rate_hz=8000, **options):
    """Returns the bytes that libsndfile writes."""
    buffer, channels = io.BytesIO(), samples.shape[1] if samples.ndim > 1 else 1
    with soundfile.SoundFile(
        buffer, "w", rate_hz, channels, subtype, format=container, **options
    ) as file:
        for start in range(0, len(samples), 8192):  # the Vorbis encoder crashes on long blocks
            file.write(samples[start : start + 8192])
    return buffer.getvalue()


def encoded_by_ffmpeg(samples, container, codec, rate_hz=8000, **options):
    buffer = io.BytesIO()
    with av.open(buffer, "w", container, container_options=options) as output:
        stream = output.add_stream(codec, rate_hz, layout="mono")
        stream.codec_context.bit_rate = 32_000
        frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate_hz, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return buffer.getvalue()


def _crc(data, polynomial, bits):
    value = 0
    for byte in data:
        value ^= byte << bits - 8
        for _ in range(8):
            value = (value << 1 ^ polynomial * (value >> bits - 1)) % 2**bits
    return value.to_bytes(bits // 8)


def flac_by_hand(stretches, bits=16):
    """Returns a FLAC file of verbatim frames (RFC 9639), from pairs of a rate and its samples."""
    size, frames = 200, []
    for rate_hz, samples in stretches:
        for block in np.rint(samples * 2 ** (bits - 1)).astype(int).reshape(-1, size).tolist():
            head = bytes([0xFF, 0xF8, 0x6C, {12: 2, 16: 4, 32: 7}[bits] << 1])
            head += chr(len(frames)).encode() + bytes([size - 1, rate_hz // 1000])
            digits = "".join(f"{value % 2**bits:0{bits}b}" for value in block)
            frame = head + _crc(head, 7, 8) + b"\2" + int(digits, 2).to_bytes(size * bits // 8)
            frames.append(frame + _crc(frame, 0x8005, 16))
    stream = stretches[0][0] << 44 | bits - 1 << 36 | size * len(frames)
    info = size.to_bytes(2) * 2 + bytes(6) + stream.to_bytes(8) + bytes(16)
    return b"fLaC\x80\0\0\x22" + info + b"".join(frames)


def saved(folder, content, name="sound"):
    (folder / name).write_bytes(content)
    return folder / name


def heard(path, rate_hz=8000, **options):
    """Returns the file's samples and its notes."""
    notes = []
    return np.concatenate(list(stream_pcm(path, rate_hz, on_note=notes.append, **options))), notes
