import csv
import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from soundstudy.audio.decode import to_pcm
from soundstudy.cli.main import make_app
from soundstudy.errors import InputError
from soundstudy.records.bundle import Thresholds, Trigger
from tests.monitoring import tones
from tests.project import STUDY


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tones.tone_bundle().save(tmp_path / "bundle")
    tones.write(tmp_path / "sound.wav")


def classify(arguments, stdin=None):
    command = ["classify", "bundle", *arguments.split()]
    result = CliRunner().invoke(make_app(), command, input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def records(arguments, stdin=None):
    return list(map(json.loads, classify(f"{arguments} --format jsonl", stdin).stdout.splitlines()))


def answers(arguments):
    return [record["label"] or record["status"] for record in records(arguments)]


def test_it_says_which_model_and_thresholds_it_took_and_prints_each_window():
    result = classify("sound.wav")
    assert "tones, float32; the bundle in bundle" in result.stderr
    assert "Platform: this computer, with LiteRT" in result.stderr
    assert "unknown below a score of 0.9; quiet below -60 dBFS" in result.stderr
    names = [line.split()[1] for line in result.stdout.splitlines()]
    assert names[3:9] == ["low", "(unknown)", "(unknown)", "mid", "mid", "(quiet)"]


def test_a_name_may_start_with_a_tilde_that_is_nobodys_home():
    tones.write(Path("~take.wav"))
    assert records("~take.wav") == records("sound.wav")


def test_thresholds_can_be_changed_or_dropped():
    assert {"unknown", "quiet"} & set(answers("sound.wav --no-thresholds")) == set()
    assert {"unknown", "quiet"} & set(answers("sound.wav --confidence 0")) == {"quiet"}
    assert set(answers("sound.wav --level -5")) == {"quiet"}


def test_a_detector_without_thresholds_keeps_the_scores_that_its_classes_need():
    thresholds = Thresholds(level_dbfs=-5, triggers=(Trigger(0.999, 2),) + (Trigger(0.8),) * 2)
    tones.tone_bundle(thresholds=thresholds).save(Path("bundle"))
    assert set(answers("sound.wav --no-thresholds")) == {"unknown", "mid", "high"}


def test_an_audacity_file_holds_events():
    classify("sound.wav -o labels.txt --gap 0.5s")
    assert Path("labels.txt").read_text().splitlines() == [
        "0.000000\t1.000000\tlow",
        "1.500000\t2.000000\tmid",
        "3.000000\t3.500000\tmid",
        "3.500000\t4.000000\thigh",
    ]


def test_a_table_without_events_has_the_header_of_one_with_them():
    header, *events = classify("sound.wav --per event --format csv").stdout.splitlines()
    assert len(events) == 3
    assert classify("sound.wav --per event --format csv --level 0").stdout == header + "\n"


@pytest.mark.slow
def test_intervals_follow_the_clock_and_are_drawn():
    classify("sound.wav --interval 1m --start 2026-05-01T07:59:59 -o out/a.csv --plot out/a.png")
    rows = list(csv.DictReader(Path("out/a.csv").read_text().splitlines()))
    assert [(row["time"], row["label"], row["share"][:4]) for row in rows] == [
        ("2026-05-01T07:59:59.000", "low", "1.0"),
        ("2026-05-01T08:00:00.000", "mid", "0.33"),
    ]
    assert Path("out/a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.slow
def test_a_name_that_the_font_lacks_is_drawn_without_warnings():
    tones.tone_bundle(("犬", "b", "c")).save(Path("bundle"))
    assert "Glyph" not in classify("sound.wav --plot a.png").stderr


def test_an_alert_is_announced_once_for_each_event():
    result = classify("sound.wav --alert mid --alert high --interval 15m")
    alerts = [line.split()[1:3] for line in result.stderr.splitlines() if line.startswith("ALERT")]
    assert alerts == [["00:00:01.5", "mid"], ["00:00:03.5", "high"]]
    assert result.stdout.endswith("ALERT\n")


def test_raw_pcm_gives_what_the_same_sound_gives_as_a_file():
    mono = tones.play(rate_hz=48000)
    stereo = to_pcm(np.stack([mono, mono / 2], 1))
    soundfile.write("stereo.wav", stereo, 48000)
    assert records("- --rate 48000 --channels 2", stereo.tobytes()) == records("stereo.wav")


def test_channels_neither_cancel_nor_drown_the_chosen_one():
    pcm, noise = to_pcm(tones.play()), to_pcm(tones.play("?" * len(tones.SCORE)))
    expected = records("sound.wav")
    for channels, option in (([pcm, -pcm], ""), ([noise, pcm], "--channel 2")):
        soundfile.write("stereo.wav", stereo := np.stack(channels, 1), tones.RATE_HZ)
        assert records(f"stereo.wav {option}") == expected
        assert records(f"- --rate 8000 --channels 2 {option}", stereo.tobytes()) == expected


def test_an_offset_changes_no_answer():
    shifted = to_pcm(tones.play()) + 328
    soundfile.write("offset.wav", shifted, tones.RATE_HZ)
    assert records("offset.wav --no-thresholds") == records("sound.wav --no-thresholds")
    piped = records("- --rate 8000", shifted.tobytes())
    assert [record["label"] or record["status"] for record in piped] == answers("sound.wav")


def test_a_wrong_header_is_noted_and_costs_no_sound():
    content = Path("sound.wav").read_bytes()
    Path("lost.wav").write_bytes(content[:40] + bytes(4) + content[44:])
    assert "Note on lost.wav: The header gives too short" in classify("lost.wav").stderr
    assert records("lost.wav") == records("sound.wav")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.wav", "missing.wav: is missing"),
        ("-", "--rate 8000"),
        ("- --rate 8000", "no sound"),
        ("sound.wav --rate 8000", "its own rate"),
        ("sound.wav --channel 2", "has no channel 2"),
        ("sound.wav --input-device 1", "for the microphone"),
        ("sound.wav --alert hihg", "Did you mean 'high'"),
        ("sound.wav --confidence 80", "from 0 to 1"),
        ("sound.wav --confidence nan", "from 0 to 1"),
        ("sound.wav --level 60", "to 0 dBFS"),
        ("sound.wav --interval soon", "30s, 15m or 1h"),
        ("sound.wav --interval 15", "30s, 15m or 1h"),
        ("sound.wav --interval 0s", "at least"),
        ("sound.wav --start noon", "2026-05-01T08:00"),
        ("sound.wav --start 9999-12-31T23:59:59.9", "the year must be"),
        ("sound.wav -o out.xlsx", "--format"),
        ("sound.wav --plot out.bmp", r"\.png"),
        ("sound.wav --plot sound.wav/out.png", "cannot be written"),
        ("sound.wav -o sound.wav --format csv --force", "named twice"),
        ("sound.wav -o bundle --format csv", "is a folder"),
        ("sound.wav --platform stm32l47", "stm32l476"),
        ("sound.wav --host somewhere", "needs --platform"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_file(arguments, message):
    with pytest.raises(InputError, match=message):
        classify(arguments)
    assert sorted(path.name for path in Path().iterdir()) == ["bundle", "sound.wav"]


def test_an_earlier_output_is_replaced_only_when_asked_and_only_by_a_result():
    Path("out.csv").write_text("mine")
    for arguments in ("sound.wav -o out.csv", "missing.wav -o out.csv --force"):
        with pytest.raises(InputError):
            classify(arguments)
        assert Path("out.csv").read_text() == "mine"
    classify("sound.wav -o out.csv --force")
    assert len(Path("out.csv").read_text().splitlines()) == 1 + len(tones.SCORE)


def test_what_was_heard_before_a_damaged_part_is_kept():
    soundfile.write("damaged.wav", [*tones.play("l" * 200), np.nan], tones.RATE_HZ, "FLOAT")
    with pytest.raises(InputError, match="NaN"):
        classify("damaged.wav -o labels.txt")
    start_s, end_s, label = Path("labels.txt").read_text().split()
    assert (float(start_s), label) == (0, "low")
    assert 30 < float(end_s) <= 50


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file():
    def peak_bytes(minutes):
        soundfile.write("long.wav", np.tile(to_pcm(tones.play()), 15 * minutes), tones.RATE_HZ)
        tracemalloc.start()
        classify("long.wav -o long.csv --force")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(2) + 200_000 > peak_bytes(12)


@pytest.mark.slow
def test_answers_appear_while_the_pipe_is_open_and_stopping_keeps_the_last_event():
    command = [*STUDY, "classify", "bundle", "-", "--rate", "8000", "--format", "audacity"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, "--alert", "high"], bufsize=0, **pipes) as running:
        running.stdin.write(to_pcm(tones.play("lm")).tobytes())
        assert running.stdout.readline().split() == [b"0.000000", b"0.250000", b"low"]
        running.stdin.write(to_pcm(tones.play("hl")).tobytes())
        assert [running.stdout.readline().split()[2] for _ in "mh"] == [b"mid", b"high"]
        running.send_signal(signal.SIGTERM)
        assert running.stdout.read().split()[2:] == [b"low"]
        assert running.wait() == 0
        assert b"ALERT" in running.stderr.read()


@pytest.mark.slow
def test_a_pipe_gets_utf_8_whatever_the_locale():
    tones.tone_bundle(("犬", "b", "c")).save(Path("bundle"))
    command = [*STUDY, "classify", "bundle", "sound.wav", "--format", "audacity"]
    piped = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert piped.decode().split()[2] == "犬"


@pytest.mark.slow
def test_a_bundle_is_classified_without_the_slow_libraries():
    command = [sys.executable, "-X", "importtime", *STUDY[1:], "classify", "bundle", "sound.wav"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "soundfile" in imported
    assert not imported & {"tensorflow", "librosa", "mlflow", "pandas", "scipy", "matplotlib", "av"}


@pytest.mark.slow
def test_a_terminal_shows_the_best_classes_while_results_go_to_a_pipe():
    pty = pytest.importorskip("pty")
    screen, terminal = pty.openpty()
    command = [*STUDY, "classify", "bundle", "-", "--rate", "8000", "--format", "jsonl"]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": terminal}
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams) as running:
        os.close(terminal)
        running.stdin.write(to_pcm(tones.play("h")).tobytes())
        running.stdin.flush()
        shown = b""
        while not all(text in shown for text in (b"high", b"mid", "━".encode())):
            shown += os.read(screen, 4096)
        assert json.loads(running.communicate()[0])["label"] == "high"
    os.close(screen)


@pytest.mark.slow
def test_a_run_gives_the_scores_that_its_study_logged(project):
    import mlflow

    project.write_study(final_model=True, evaluation={"validation": 0.3})
    project.run()
    (row,) = project.rows()
    assert "final model" in project.study("classify", row["run_id"], "sounds/1-low-0.wav").stderr

    client = mlflow.MlflowClient(f"sqlite:///{project.folder}/mlflow/mlflow.db")
    logged = client.download_artifacts(row["run_id"], "predictions.csv", ".")
    clips = csv.DictReader(Path(logged).read_text().splitlines())
    clip = next(each for each in clips if each["fold"] == "2")
    experiment = client.get_run(row["run_id"]).info.experiment_id
    query = f"params.fold = '2' and tags.mlflow.parentRunId = '{row['run_id']}'"
    fold_run = client.search_runs([experiment], query)[0].info.run_id
    result = project.study("classify", fold_run, f"sounds/{clip['clip']}", "--format", "csv")
    assert "fold 2" in result.stderr
    assert "quiet below -80 dBFS" in result.stderr
    windows = list(csv.DictReader(result.stdout.splitlines()))
    amplitudes = [10 ** (float(window["level_dbfs"]) / 20) for window in windows]
    for column in ("score low", "score mid", "score high"):
        mean = np.average([float(window[column]) for window in windows], weights=amplitudes)
        assert mean == pytest.approx(float(clip[column]), abs=1e-6)
