import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from soundstudy.audio.decode import read_pcm
from soundstudy.inference.windows import cut_windows
from soundstudy.platforms.linux.export import export_tflite
from soundstudy.records.bundle import Thresholds, load_bundle
from tests.agent import tiny
from tests.audio import files

BUNDLE = replace(tiny.tiny_bundle(), thresholds=Thresholds(confidence=0.7, level_dbfs=-50.0))


@pytest.fixture
def classify(tmp_path, installed, python39):
    """Runs the exported script where soundstudy is not installed."""
    export_tflite(BUNDLE, tmp_path / "export")

    def run(sound, packages=installed / "python39/audio"):
        command = [python39, tmp_path / "export/classify.py", sound]
        environment = os.environ | {"PYTHONPATH": str(packages)}
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    return run


def test_the_exported_folder_is_a_bundle(tmp_path):
    export_tflite(BUNDLE, tmp_path)
    assert load_bundle(tmp_path).digest == BUNDLE.digest


def test_each_source_file_says_its_licence_and_the_weights_carry_their_credits(tmp_path):
    export_tflite(replace(BUNDLE, credits=("Sounds by the tests, CC0",)), tmp_path)
    for path in (*tmp_path.rglob("*.py"), tmp_path / "requirements.txt", tmp_path / "README.md"):
        assert "SPDX-License-Identifier: Apache-2.0" in path.read_text("utf-8").splitlines()[0]
    assert "Apache License" in (tmp_path / "LICENSES/Apache-2.0.txt").read_text("utf-8")
    credits = (tmp_path / "LICENSES/LicenseRef-model-weights.txt").read_text("utf-8")
    assert "Sounds by the tests, CC0" in credits


def test_the_script_answers_as_the_study_does_on_python_3_9(classify, tmp_path):
    sound = np.random.default_rng(0).uniform(-0.5, 0.5, (3 * 44_100, 2))
    sound[:22_050] = 0
    soundfile.write(tmp_path / "street.wav", sound, 44_100, "PCM_24", format="WAVEX")
    windows = cut_windows(read_pcm(tmp_path / "street.wav", 8000), 1024, 512)
    is_heard = windows.std(1) >= 104
    scores, names = tiny.expected_scores(windows), ['"dog"', '"unknown"', '"rain"']
    expected = [
        "quiet" if window.std() < 104 else "unknown" if max(row) < 0.7 else names[row.argmax()]
        for window, row in zip(windows, scores, strict=True)
    ]
    assert set(expected) == {"quiet", "unknown", *names}

    result = classify(tmp_path / "street.wav")
    assert (result.returncode, result.stderr) == (0, "")
    *lines, overall = (line.split("\t") for line in result.stdout.splitlines())
    assert [line[2] for line in lines] == expected
    assert lines[1][:2] == ["0.064", "0.192"]
    assert overall[:3] == ["all", "", names[scores[is_heard].mean(0).argmax()]]


def test_the_script_names_no_class_for_silence_and_hears_the_last_moment(classify, tmp_path):
    soundfile.write(tmp_path / "silent.wav", np.zeros(2048 + 100), 8000)
    assert classify(tmp_path / "silent.wav").stdout.endswith("\tquiet\t\nall\t\tquiet\t\n")
    soundfile.write(tmp_path / "late.wav", np.pad(tiny.noise(1)[0][:100], (2048, 0)), 8000)
    *_, last, _ = classify(tmp_path / "late.wav").stdout.splitlines()
    assert last.split("\t")[:2] == ["0.141", "0.269"] and "quiet" not in last


@pytest.mark.slow
def test_without_ffmpeg_the_script_loses_no_sound_in_silence(classify, tmp_path):
    half = files.tone(440, 2)
    opposite = np.stack([half, -half], 1)
    wav = files.encoded(np.tile(opposite, (2, 1)), "WAV")
    joined = (2 * files.encoded(opposite, container) for container in ("OGG", "MP3", "FLAC"))
    for content in (wav[:40] + bytes(4) + wav[44:], *joined):
        result = classify(files.saved(tmp_path, content))
        assert (result.returncode, result.stderr.count("Note: ")) == (0, 2)
        assert len(result.stdout.splitlines()) == 1 + (4 * 8000 - 1024 + 256) // 512 + 1
        assert "quiet" not in result.stdout

    fading = np.pad(files.sound(3 * 44_100), (0, 6 * 44_100))
    mp3 = files.encoded(fading, "MP3", None, 44_100, bitrate_mode="VARIABLE", compression_level=0.5)
    refused = classify(files.saved(tmp_path, mp3[mp3.index(b"\xff\xfb", 100) :]))
    assert refused.returncode == 2
    assert "pip install av" in refused.stderr


def test_a_missing_file_or_package_gets_a_message(classify, tmp_path):
    missing_file = classify(tmp_path / "absent.wav")
    assert (missing_file.returncode, missing_file.stderr) == (
        2,
        f"{tmp_path}/absent.wav: is missing.\n",
    )
    assert classify("absent.wav", packages="").stderr.endswith(
        "install.py with this Python first.\n"
    )


def test_the_script_prints_any_class_name_whatever_the_locale(tmp_path):
    export_tflite(replace(tiny.tiny_bundle(), class_names=("犬", "犬犬", "犬犬犬")), tmp_path)
    soundfile.write(tmp_path / "street.wav", tiny.noise(1)[0], 8000)
    command = [sys.executable, tmp_path / "classify.py", tmp_path / "street.wav"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert printed.decode().split("\t")[2].startswith('"犬')


@pytest.mark.parametrize(
    ("bits", "minor", "expected"),
    [
        (64, 13, "requirements.txt"),
        (32, 11, "tflite-runtime numpy<2 soundfile soxr"),
        (32, 13, "32-bit Python 3.13. Install the 64-bit Raspberry Pi OS"),
    ],
)
def test_the_installer_asks_for_what_exists_or_says_what_is_needed(tmp_path, bits, minor, expected):
    export_tflite(BUNDLE, tmp_path)
    # A Python of that kind with no packages, whose pip only prints what it is asked for.
    pretence = (
        "import runpy, subprocess, sys; subprocess.call = lambda words: print(*words); "
        f"sys.maxsize, sys.version_info = 2**{bits - 1} - 1, (3, {minor}); "
        "runpy.run_path('install.py', run_name='__main__')"
    )
    command = [sys.executable, "-E", "-S", "-c", pretence]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert expected in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert done.returncode == ("Install" in expected)
