import numpy as np
import pytest

from soundstudy.audio import ffmpeg
from soundstudy.audio.containers import CUT_SHORT, DAMAGED, AudioError
from soundstudy.audio.decode import read_pcm, to_pcm
from tests.audio.files import (
    encoded,
    encoded_by_ffmpeg,
    flac_by_hand,
    heard,
    pitch_hz,
    saved,
    sound,
    tone,
)
from tests.loopback import serving


@pytest.mark.parametrize(
    ("container", "codec", "tolerance_s"),
    [
        ("ipod", "aac", 0),
        ("ipod", "alac", 0),
        ("wv", "wavpack", 0),
        ("webm", "libopus", 0.001),
        ("adts", "aac", 0.3),
        ("asf", "wmav2", 0.1),
    ],
)
def test_the_formats_of_phones_and_voice_recorders_are_read(
    tmp_path, container, codec, tolerance_s
):
    samples = np.concatenate([tone(300, 4), tone(900, 2)])
    pcm, notes = heard(path := saved(tmp_path, encoded_by_ffmpeg(samples, container, codec)))
    assert len(pcm) / 8000 == pytest.approx(6, abs=tolerance_s)
    assert 20 * np.log10(pcm.std() / 32768) == pytest.approx(-15, abs=0.5)
    assert [pitch_hz(read_pcm(path, 8000, at, at + 0.5)) for at in (3.4, 4.2)] == [300, 900]
    assert not notes


def test_a_tag_that_is_not_utf_8_is_no_obstacle(tmp_path):
    content = encoded_by_ffmpeg(tone(300, 1), "ipod", "alac")
    assert b"Lavf" in content
    pcm, notes = heard(saved(tmp_path, content.replace(b"Lavf", b"caf\xe9")))
    assert (len(pcm), notes) == (8000, [])


@pytest.mark.parametrize("bits", [12, 32])
def test_flac_of_any_depth_is_read(tmp_path, bits):
    samples = np.rint(sound(2000) * 2048) / 2048
    path = saved(tmp_path, flac_by_hand([(8000, samples)], bits))
    np.testing.assert_array_equal(read_pcm(path, 8000), to_pcm(samples))


def test_a_flac_whose_rate_changes_keeps_its_pitch_and_length(tmp_path):
    stretches = [(2000, tone(300, 1, 2000)), (4000, tone(900, 3, 4000)), (3000, tone(500, 1, 3000))]
    pcm, notes = heard(path := saved(tmp_path, flac_by_hand(stretches)))
    assert [pitch_hz(second) for second in pcm.reshape(5, 8000)] == [300, 900, 900, 900, 500]
    np.testing.assert_allclose(read_pcm(path, 8000, 3, 3.5)[200:-200], pcm[24_200:27_800], atol=2)
    assert not notes


def test_mp3_without_length_headers_is_read_through_changes_of_rate(tmp_path):
    def bare(pitch, seconds, rate_hz):
        samples = tone(pitch, seconds, rate_hz)
        return encoded_by_ffmpeg(
            samples, "mp3", "libmp3lame", rate_hz, write_xing="0", id3v2_version="0"
        )

    path = saved(tmp_path, bare(300, 3, 16_000) + bare(900, 6, 32_000) + bare(500, 6, 16_000))
    assert len(read_pcm(path, 8000)) / 8000 == pytest.approx(15, abs=0.3)
    pitches = [pitch_hz(read_pcm(path, 8000, at, at + 0.5)) for at in (2, 8.4, 9.4, 14)]
    assert pitches == [300, 900, 500, 500]


def test_a_variable_rate_mp3_needs_no_length_header(tmp_path):
    samples = np.pad(sound(3 * 44_100), (0, 3 * 44_100))
    content = encoded(samples, "MP3", None, 44_100, bitrate_mode="VARIABLE", compression_level=0.5)
    pcm, notes = heard(saved(tmp_path, content[content.index(b"\xff\xfb", 100) :]))
    assert (len(pcm) / 8000, notes) == (pytest.approx(6, abs=0.1), [])


def test_sound_after_a_damaged_frame_keeps_its_time(tmp_path):
    expected = to_pcm(sound(80_000))
    content = bytearray(encoded(expected, "FLAC"))
    content[len(content) // 3 : len(content) // 3 + 500] = bytes(500)
    pcm, notes = heard(saved(tmp_path, content))
    np.testing.assert_array_equal(pcm[40_000:], expected[40_000:])
    assert notes == [DAMAGED]


def test_a_flac_whose_header_claims_too_much_is_read_with_a_note(tmp_path):
    content = bytearray(encoded(sound(8000), "FLAC"))
    content[23] = 0x40  # a high byte of the number of samples
    pcm, notes = heard(saved(tmp_path, content))
    assert (len(pcm), notes) == (8000, [CUT_SHORT])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("container", "codec"), [("flac", "flac"), ("mp3", "libmp3lame"), ("ipod", "alac")]
)
def test_a_late_span_is_reached_without_decoding_what_comes_before(
    tmp_path, monkeypatch, container, codec
):
    path = saved(tmp_path, encoded_by_ffmpeg(sound(200 * 8000), container, codec))
    whole, decoded, convert = read_pcm(path, 8000), [], ffmpeg._samples
    monkeypatch.setattr(ffmpeg, "_samples", lambda f: decoded.append(f.samples) or convert(f))
    np.testing.assert_allclose(read_pcm(path, 8000, 150, 151), whole[1_200_000:1_208_000], atol=1)
    assert 8000 < sum(decoded) < 15 * 8000


@pytest.mark.parametrize("name", ["list.wav", "list.m3u8", "list.ffconcat"])
def test_a_playlist_opens_neither_a_file_nor_an_address(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    content = encoded(sound(8000), "MP3")
    saved(tmp_path, content, "other.mp3")
    with serving(content) as (url, requests):
        for entry in ("other.mp3", f"{url}/other.mp3"):
            for playlist in (
                f"ffconcat version 1.0\nfile {entry}\n",
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{entry}\n#EXT-X-ENDLIST\n",
            ):
                with pytest.raises(AudioError, match="not audio"):
                    read_pcm(saved(tmp_path, playlist.encode(), name), 8000)
    assert not requests
