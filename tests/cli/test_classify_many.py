"""`study classify` on folders, and the labels that it writes."""

import csv
import errno
import json
import os
import re
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from filelock import FileLock
from matplotlib import rc_context
from typer.testing import CliRunner

from soundstudy import load_model
from soundstudy.api.survey import ModelSurvey
from soundstudy.cli.main import make_app
from soundstudy.errors import InputError, StudyError
from tests.datasets.recordings import load, spans
from tests.monitoring import tones
from tests.project import STUDY, wait_for

SCORES = {
    "season/north/20260501_080000.WAV": "llll??mmmm",
    "season/south/S4A_20260502_230000.flac": "mmmmllll??",
    "season/take.wav": "??llllmmmm",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STUDY_CACHE", str(tmp_path / "cache"))
    tones.tone_bundle().save(tmp_path / "bundle")
    for name, score in SCORES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        tones.write(Path(name), score)
    Path("season/CONFIG.TXT").write_text("Gain: medium")


def classify(arguments):
    command = ["classify", "bundle", *arguments.split()]
    return CliRunner().invoke(make_app(), command, catch_exceptions=False)


def records(arguments):
    return list(map(json.loads, classify(f"{arguments} --format jsonl").stdout.splitlines()))


def table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


@pytest.mark.slow
def test_a_folder_gives_each_files_own_lines_with_its_name_and_time():
    together = records("season season/take.wav")
    alone = [{"file": name, "time": None} | line for name in SCORES for line in records(name)]
    assert together == alone
    assert [together[at]["time"] for at in (1, 10, 20)] == [
        "2026-05-01T08:00:00.250",
        "2026-05-02T23:00:00.000",
        None,
    ]
    assert {line["time"] for line in records("season --start none")} == {None}
    alerts = classify("season --alert mid --per event").stderr
    assert re.search(r"ALERT 2026-05-01 08:00:01  mid .* season/north/2026\S+WAV\n", alerts)


@pytest.mark.slow
def test_bad_files_are_listed_and_a_repaired_one_is_all_that_is_read_again():
    Path("season/empty.wav").touch()
    Path("season/north/text.wav").write_text("words")
    with pytest.raises(StudyError, match=r"Left out \(3\)") as raised:
        classify("season lost.wav -o all.csv")
    for fault in ("season/empty.wav: is empty", "text.wav: is damaged", "lost.wav: is missing"):
        assert fault in str(raised.value)
    assert list(dict.fromkeys(line["file"] for line in table("all.csv"))) == list(SCORES)

    Path("season/north/text.wav").unlink()
    tones.write(Path("season/empty.wav"), "hh")
    assert "done earlier: 3 of 4" in classify("season -o all.csv --force").stderr
    tones.write(Path("season/empty.wav"), "ll")
    assert records("season")[0]["label"] == "low"


@pytest.mark.slow
def test_a_killed_run_leaves_no_table_and_goes_on_where_it_stopped():
    *early, last = ModelSurvey([Path("season")], load_model("bundle")).entries.values()
    command = [*STUDY, "classify", "bundle", "season", "-o", "all.csv", "--jobs", "1"]
    last.folder.parent.mkdir(parents=True)
    # While its entry is locked, the last recording cannot be finished.
    with FileLock(last.folder.with_suffix(".lock")), subprocess.Popen(command) as running:
        try:
            wait_for(lambda: all(entry.is_whole() for entry in early))
            assert running.poll() is None
        finally:
            running.send_signal(signal.SIGKILL)
    assert not Path("all.csv").exists()
    assert "done earlier: 2 of 3" in classify("season -o all.csv").stderr
    assert len(table("all.csv")) == 30
    assert not [path for path in Path().iterdir() if path.name.startswith(".")]


EVENTS = [[("low", 0, 1), ("mid", 1.5, 2.5)], [("mid", 0, 1), ("low", 1, 2)]]
EVENTS += [[("low", 0.5, 1.5), ("mid", 1.5, 2.5)]]


def read_back(use, path, **more):
    manifest = load(use, Path(path).absolute(), unlabelled="ignore", **more)
    return [spans(manifest, Path(name).name) for name in SCORES]


@pytest.mark.slow
def test_one_table_of_a_folder_reads_back_as_a_dataset():
    classify("season --per event -o out/events.csv")
    assert table("out/events.csv")[-1]["file"] == "../season/take.wav"
    classify("season -o out/all.selections.txt --sensitivity -26")
    lines = Path("out/all.selections.txt").read_text().splitlines()
    rows = list(csv.DictReader(lines, delimiter="\t"))
    assert [row["Selection"] for row in rows] == list("123456")
    wanted = {"Begin Time (s)": 5.5, "End Time (s)": 6.5, "File Offset (s)": 0.5}
    assert {key: float(rows[4][key]) for key in wanted} == wanted
    assert read_back("csv", "out/events.csv") == EVENTS
    assert read_back("raven", "out/all.selections.txt") == EVENTS


@pytest.mark.parametrize(
    ("ending", "use", "per"),
    [
        (".txt", "audacity", "event"),
        (".txt", "audacity", "window"),
        (".selections.txt", "raven", "event"),
        (".selections.txt", "raven", "window"),
        (".csv", "csv", "event"),
    ],
)
def test_the_labels_of_single_files_read_back_without_background_or_non_answers(ending, use, per):
    names = ("=low", '"mid"', "background") if use != "audacity" else ("=low", "mid", "background")
    bundle = tones.tone_bundle(names)
    replace(bundle, background_class="background").save(Path("bundle"))
    tones.write(Path("season/take.wav"), SCORES["season/take.wav"] + "hh" * (per == "event"))
    Path("season/CONFIG.TXT").unlink()
    outputs = [Path(name).absolute().with_suffix(ending) for name in SCORES]
    for name, output in zip(SCORES, outputs, strict=True):
        classify(f"{name} --per {per} -o {os.path.relpath(output)}")
    if use == "csv":
        found = read_back(use, outputs[0], pool=list(map(str, outputs[1:])))
    else:
        found = read_back(use, "season")
    renamed = dict(zip(tones.NAMES, names, strict=True))
    step_s = 1 if per == "event" else 0.25
    assert found == [
        [(renamed[label], s, s + step_s) for label, a, b in each for s in np.arange(a, b, step_s)]
        for each in EVENTS
    ]


@pytest.mark.slow
def test_the_plot_of_several_days_shows_each_class_by_hour_and_day():
    with rc_context({"svg.fonttype": "none"}):
        classify("season/north season/south --interval 1h --plot all.svg")
    for text in ("2026-05-02", "low: 2", "high: 0", "Hour"):
        assert f">{text}<" in Path("all.svg").read_text()


def hourly(options=""):
    lines = csv.DictReader(
        classify(f"sites --interval 1h --format csv {options}").stdout.split("\n")
    )
    keys = "site", "time", "recorded_s", "count low", "count mid"
    return [" ".join(line[key] for key in keys).replace(":00.000", "") for line in lines]


def write_sites(**scores):
    for name, score in scores.items():
        Path("sites", name).parent.mkdir(parents=True, exist_ok=True)
        tones.write(Path("sites", f"{name}.wav"), score)


def test_intervals_add_up_across_files_for_each_site_and_hour():
    write_sites(
        **{
            "north/A_20260501_080000": "ll??mmll",
            "north/B_20260501_085959": "llllllmm",
            "north/A_20260501_110000": "    ",
            "south/A_20260501_081000": "mmmm",
        }
    )
    assert hourly() == [
        "north 2026-05-01T08:00 3.0 3 1",
        "north 2026-05-01T09:00 1.0 0 1",
        "north 2026-05-01T11:00 1.0 0 0",
        "south 2026-05-01T08:00 1.0 0 1",
    ]
    assert hourly("--site /([AB])_")[0] == "A 2026-05-01T08:00 3.0 2 2"
    write_sites(take="ll")
    assert hourly()[:2] == ["sites  0.5 1 0", "north 2026-05-01T08:00 3.0 3 1"]


def test_a_time_zone_gives_local_hours_and_tells_the_repeated_one_apart():
    write_sites(**{"20261025_003000Z": "ll", "20261025T113000+1000": "mm", "20261025_060000": "ll"})
    assert hourly("--timezone Europe/Oslo") == [
        "sites 2026-10-25T02:00+02:00 0.5 1 0",
        "sites 2026-10-25T02:00+01:00 0.5 0 1",
        "sites 2026-10-25T06:00+01:00 0.5 1 0",
    ]
    assert "states no zone (1)" in classify("sites --timezone Europe/Oslo").stderr
    assert "T07:00+01:00" in hourly("--timezone Europe/Oslo --recorder-timezone UTC")[-1]


@pytest.mark.parametrize("hop_samples", [2000, 5000])
def test_ravens_times_run_on_by_each_files_true_length(hop_samples):
    tones.tone_bundle(hop_samples=hop_samples).save(Path("bundle"))
    Path("cut").mkdir()
    for name in "abc":
        soundfile.write(f"cut/{name}.wav", tones.play("l" * 5, 44100)[:46001], 44100)
    rows = csv.DictReader(classify("cut --format raven").stdout.splitlines(), delimiter="\t")
    begins_s = [float(row["Begin Time (s)"]) for row in rows]
    assert begins_s == pytest.approx([0, 46001 / 44100, 92002 / 44100], abs=1e-6)


def test_a_link_to_itself_is_one_bad_file():
    Path("season/loop.wav").symlink_to("loop.wav")
    with pytest.raises(StudyError, match=r"Left out \(1\):\s+season/loop.wav"):
        classify("season -o all.csv")
    assert len(table("all.csv")) == 30


def test_a_full_cache_disk_stops_the_run_and_the_same_command_goes_on(monkeypatch):
    synced, fsync = [], os.fsync

    def filling(descriptor):
        synced.append(descriptor)
        if len(synced) > 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", filling)
    with pytest.raises(StudyError, match=r"^The cache .* No space left"):
        classify("season -o all.csv")
    monkeypatch.setattr(os, "fsync", fsync)
    assert "done earlier: 1 of 3" in classify("season -o all.csv").stderr


@pytest.mark.slow
def test_workers_give_what_this_process_does(monkeypatch):
    Path("season/empty.wav").touch()
    with pytest.raises(StudyError, match="is empty"):
        classify("season -o here.csv")
    monkeypatch.setenv("STUDY_CACHE", "other")
    monkeypatch.setattr("soundstudy.api.survey._FEW_FILES", 1)
    with pytest.raises(StudyError, match="is empty"):
        classify("season -o workers.csv")
    assert list(Path("other/stages").glob("*/*.log")) and table("workers.csv") == table("here.csv")


def test_a_calibrators_tone_reads_94_db_spl_and_sets_the_quiet_threshold():
    # A data sheet's -26 dBFS is the peak of the sine that 94 dB SPL gives.
    tone = 10 ** (-26 / 20) * np.sin(2 * np.pi * 1000 * np.arange(4000) / 8000)
    soundfile.write("tone.wav", [*tone, *tone / 10], 8000)
    lines = records("tone.wav --sensitivity -26 --level 80")
    assert [line["level_db_spl"] for line in lines] == pytest.approx([94, 94, 74, 74], abs=0.05)
    assert [line["status"] == "quiet" for line in lines] == [False, False, True, True]
    result = classify("tone.wav --sensitivity -26")
    assert "quiet below 63 dB SPL" in result.stderr
    assert result.stdout.splitlines()[0].endswith(" 94 dB SPL")
    model = load_model("bundle").with_sensitivity(-26).with_thresholds(level_db_spl=80)
    assert model.thresholds.level_dbfs == pytest.approx(-43, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("season -o all.txt", "--format raven"),
        ("season --start now", "for one recording"),
        ("season --site x", "--site is for"),
        ("season --interval 1h --site (", "no regular expression"),
        ("season --interval 1h --site north", "finds no site in south/"),
        ("season --timezone Europe", "unknown time zone"),
        ("season -", "goes alone"),
        ("bundle -o all.csv", "bundle: holds no recordings"),
        ("season -o season/take.wav --format csv --force", "named twice"),
        ("season --sensitivity 94", "such as -26"),
        ("season --sensitivity -26 --level -55", "from 3 to 123 dB SPL"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_table(arguments, message):
    with pytest.raises(InputError, match=message):
        classify(arguments)
    assert not list(Path().glob("all.*"))
