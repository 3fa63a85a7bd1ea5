import struct

import numpy as np
import pytest

from soundstudy.audio.containers import CUT_SHORT, JOINED, LONGER_THAN_STATED, TRIGGERED, AudioError
from soundstudy.audio.decode import read_pcm, to_pcm
from tests.audio.files import encoded, encoded_by_ffmpeg, heard, pitch_hz, saved, sound, tone

PCM = to_pcm(sound(16_000))
WAV = encoded(PCM, "WAV")


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def with_sizes(wav, riff_bytes, data_bytes):
    content = bytearray(wav)
    struct.pack_into("<I", content, 4, riff_bytes)
    struct.pack_into("<I", content, wav.index(b"data") + 4, data_bytes)
    return content


@pytest.mark.parametrize(
    ("riff_bytes", "data_bytes", "notes"),
    [
        (0, 0, [LONGER_THAN_STATED]),
        (36, 0, [LONGER_THAN_STATED]),
        (80, 44, [LONGER_THAN_STATED]),
        (8037, 8001, [LONGER_THAN_STATED]),
        (32_036, 0, [LONGER_THAN_STATED]),
        (0, 32_000, []),
        (32_036, 32_044, []),
        (10**6, 10**6, [CUT_SHORT]),
        (2**32 - 1, 2**32 - 1, [CUT_SHORT]),
    ],
)
def test_a_wav_is_read_whole_whatever_its_header_says(tmp_path, riff_bytes, data_bytes, notes):
    pcm, found = heard(saved(tmp_path, with_sizes(WAV, riff_bytes, data_bytes)))
    np.testing.assert_array_equal(pcm, PCM)
    assert found == notes


@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        *(("WAV", subtype) for subtype in ("PCM_U8", "FLOAT", "IMA_ADPCM")),
        *((container, "PCM_24") for container in ("WAVEX", "RF64", "W64", "AIFF", "AU")),
    ],
)
@pytest.mark.parametrize("stated_frames", [0, 4040])
def test_sound_after_the_last_update_of_the_header_is_read(
    tmp_path, container, subtype, stated_frames
):
    stereo = np.stack([sound(16_000), sound(16_000, seed=1)], axis=1)
    whole, early = (encoded(stereo[:end], container, subtype) for end in (None, stated_frames))
    header_bytes = len(encoded(stereo[:0], container, subtype))
    path = saved(tmp_path, early[:header_bytes] + whole[header_bytes:])
    intact = saved(tmp_path, whole, "intact")
    pcm, notes = heard(path)
    np.testing.assert_array_equal(pcm, read_pcm(intact, 8000))
    assert notes == [LONGER_THAN_STATED]
    np.testing.assert_array_equal(*(read_pcm(each, 8000, 1.5, 1.6) for each in (path, intact)))


def test_sound_that_looks_like_a_chunk_is_still_sound(tmp_path):
    content = with_sizes(WAV, 36, 0)
    content[44:52] = b"loud" + struct.pack("<I", 1000)
    assert len(read_pcm(saved(tmp_path, content), 8000)) == 16_000


def test_a_wav_beyond_4_gib_is_read_to_its_end(tmp_path):
    path = saved(tmp_path, WAV)
    with path.open("r+b") as file:  # sparse, and its 32-bit sizes have wrapped round
        file.seek(44 + 2**32)
        file.write(PCM.tobytes())
        file.seek(len(WAV))
        file.write(PCM.tobytes())
    np.testing.assert_array_equal(read_pcm(path, 8000, 2**31 / 8000), PCM)


@pytest.mark.parametrize(
    "tail",
    [
        chunk(b"LIST", b"INFO" + chunk(b"ICMT", b"word " * 99)),
        chunk(b"wamd", b"odd" * 333) + chunk(b"guan", b"GUANO|Version:1.0" * 9),
        chunk(b"LIST", b"word " * 99)[:300],
        b"TAG" + b"x" * 125,
        bytes(5000),
    ],
    ids=["list", "recorder's own", "cut tag", "ID3", "padding"],
)
def test_what_follows_the_sound_is_not_taken_for_sound(tmp_path, tail):
    pcm, notes = heard(saved(tmp_path, WAV + tail))
    np.testing.assert_array_equal(pcm, PCM)
    assert not notes


def test_an_ogg_file_with_a_closing_tag_is_whole(tmp_path):
    pcm, notes = heard(saved(tmp_path, encoded(PCM, "OGG") + b"TAG" + bytes(125)))
    assert (len(pcm), notes) == (16_000, [])


EMPTY_ID3V2 = b"ID3\4\0\0\0\0\0\x20" + bytes(32)
LATIN_1_ID3V1 = b"TAGcaf\xe9".ljust(128, b"\0")
ENCODERS = {
    "wav": lambda samples, rate_hz: encoded(samples, "WAV", None, rate_hz),
    "vorbis": lambda samples, rate_hz: encoded(samples, "OGG", "VORBIS", rate_hz),
    "opus": lambda samples, rate_hz: encoded(samples, "OGG", "OPUS", rate_hz),
    "flac": lambda samples, rate_hz: encoded(samples, "FLAC", None, rate_hz),
    "mp3": lambda samples, rate_hz: encoded(samples, "MP3", None, rate_hz),
    "tagged mp3": lambda samples, rate_hz: (
        EMPTY_ID3V2 + encoded(samples, "MP3", None, rate_hz) + LATIN_1_ID3V1
    ),
}


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize("rates_hz", [(8000, 8000, 8000), (16_000, 48_000, 16_000)])
def test_joined_files_are_read_one_after_another(tmp_path, capfd, encode, rates_hz):
    parts = zip((300, 900, 2000), (1, 3, 1), rates_hz, strict=True)
    content = b"".join(encode(tone(pitch, seconds, rate), rate) for pitch, seconds, rate in parts)
    pcm, notes = heard(path := saved(tmp_path, content))
    assert (len(pcm), notes) == (5 * 8000, [JOINED])
    assert [pitch_hz(second) for second in pcm.reshape(5, -1)] == [300, 900, 900, 900, 2000]
    span = read_pcm(path, 8000, 3.5, 4.5)
    np.testing.assert_allclose(span[200:-200], pcm[28_200:35_800], atol=2)
    assert not capfd.readouterr().err


def test_mp3_inside_wav_is_read(tmp_path):
    pcm, notes = heard(saved(tmp_path, encoded_by_ffmpeg(tone(440, 4), "wav", "libmp3lame")))
    assert len(pcm) / 8000 == pytest.approx(4, abs=0.2)
    assert (pitch_hz(pcm), notes) == (440, [])


def triggered(comment, *stretches):
    """A number stands for that many blocks of 256 silent samples."""
    data = b"".join(
        np.pad([1 if each >> bit & 1 else -1 for bit in range(32)], (0, 224)).astype("<i2").data
        if isinstance(each, int)
        else each.data
        for each in stretches
    )
    notes = chunk(b"LIST", b"INFO" + chunk(b"ICMT", comment.ljust(448, b"\0")))
    return chunk(b"RIFF", WAV[8:36] + notes + chunk(b"data", data))


@pytest.mark.parametrize(
    ("name", "comment"),
    [("20260501_080000T.WAV", b""), ("owl.wav", b"By AudioMoth 24. Amplitude threshold was 512.")],
)
def test_an_audiomoths_pauses_take_their_time(tmp_path, name, comment):
    burst = PCM[:2560]
    path = saved(tmp_path, triggered(comment, burst, 1875, burst, 64, 64, burst, 3), name)
    expected = np.concatenate([np.pad(burst, (0, 256 * blocks)) for blocks in (1875, 128, 3)])
    pcm, notes = heard(path)
    np.testing.assert_array_equal(pcm, expected)
    assert notes == [TRIGGERED]
    np.testing.assert_array_equal(read_pcm(path, 8000, 60.32, 60.64), burst)


def test_pauses_cannot_exceed_the_limit_of_length(tmp_path):
    with pytest.raises(AudioError, match="limit of 168 hours"):
        read_pcm(saved(tmp_path, triggered(b"", PCM, 2**31 - 1), "080000T.WAV"), 8000)
