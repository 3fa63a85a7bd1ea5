"""Runs the manual's `console` blocks as they are printed, with training cut short."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.project import PITCHES_HZ, STUDY, write_tone

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORT = ["--set", "training={epochs: 2, windows_per_epoch: 600}", "--set", "evaluation.folds=[1]"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def study(folder, *arguments):
    done = subprocess.run([*STUDY, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def follow(page, folder):
    run_id = None
    commands = re.findall(r"^\$ study (.*)", "".join(blocks(ROOT / page, "console")), re.M)
    assert commands
    for command in commands:
        words = [run_id if word == "RUN_ID" else word for word in shlex.split(command, True)]
        printed = study(folder, *words, *(SHORT if words[0] == "run" else []))
        run_id = next(iter(re.findall(r"Run ([0-9a-f]{32})", printed)), run_id)


def test_the_page_on_study_files(tmp_path, monkeypatch):
    monkeypatch.setenv("STUDY_CACHE", str(tmp_path / "cache"))
    follow("docs/studies.md", tmp_path)
    assert (tmp_path / "studies/trial.yaml").exists()


def test_own_recordings_become_a_c_library(tmp_path, real_data):
    for label, pitch_hz in PITCHES_HZ.items():
        for take in range(6):
            write_tone(tmp_path / "sounds" / label / f"prise n° {take}.WAV", pitch_hz, take)
    write_tone(tmp_path / "new.wav", 900, 99)
    (tmp_path / "street.yaml").write_text(blocks(ROOT / "docs/own-data.md", "yaml")[0])
    follow("docs/own-data.md", tmp_path)
    assert "street_self_test" in (tmp_path / "export/c/street.h").read_text()


def test_the_quickstart_and_its_reports(tmp_path, monkeypatch):
    monkeypatch.delenv("STUDY_DATA", raising=False)
    table = study(tmp_path, "run", str(ROOT / "studies/quickstart.yaml"))
    assert "synthetic" in table
    rows = json.loads(study(tmp_path, "report", "quickstart", "--format", "json"))
    assert [(row["platform"], row["latency_source"]) for row in rows] == [
        ("laptop", "measured"),
        ("stm32l476", "emulated"),
    ] * 2
    assert 0.6 < rows[0]["accuracy"] < 1
    assert rows[0]["confusion"] != rows[2]["confusion"]
    follow("docs/results.md", tmp_path)
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
