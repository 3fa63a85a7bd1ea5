"""`study review`, with its page in a real browser."""

import csv
import html
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from soundstudy.api.review.doubts import review_doubts
from soundstudy.cli.main import make_app
from soundstudy.engine.stages.classifying import Heard
from soundstudy.errors import InputError, StudyError
from soundstudy.inference.answers import Window
from soundstudy.records.bundle import Thresholds, Trigger
from soundstudy.records.manifest import Manifest
from soundstudy.tasks.detection.mistakes import alarm_errors, mistake_lines
from tests.datasets.recordings import load, record, spans
from tests.engine.test_outside_models import finished
from tests.monitoring import tones
from tests.project import write_tone
from tests.results.browser import chromium
from tests.tasks.streams import detector, scored, tenths
from tests.tasks.test_detection import outcome_of

HOSTILE = ("=1+1", '</script><img src=x onerror="document.title=1">', '犬, "big"')


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def opened(browser, path):
    page, problems = browser.new_page(viewport={"width": 390, "height": 800}), []
    own = ("data:", "blob:", path.as_uri())
    page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.goto(path.as_uri())
    return page, problems


def saved(page, folder):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save corrections").click()
    name = download.value.suggested_filename
    assert f"pool: [{name}]" in page.inner_text("code")
    download.value.save_as(folder / name)
    return name


def headings(path):
    return list(map(html.unescape, re.findall(r"<h2>\d+\. (.*)</h2>", path.read_text("utf-8"))))


def test_a_wrong_label_is_heard_corrected_and_read_by_the_next_study(project, browser):
    write_tone(project.folder / "sounds/2-low-0.wav", 2400, 1)
    printed = project.run().stdout
    assert f"{35 / 36:.1%}" in printed
    project.study("review", re.findall("[0-9a-f]{32}", printed)[-1], "-o", "out/page.html")

    page, problems = opened(browser, project.folder / "out/page.html")
    assert page.locator("h2").all_inner_texts() == ["1. Labelled low, heard as high"]
    assert "2-low-0.wav, 0.00 to 0.50 s" in page.inner_text("article")
    # The brightest row of the spectrogram lies at the tone's pitch, of 4 kHz in all.
    brightest = page.evaluate("""() => {
        const image = document.images[0], height = image.naturalHeight;
        const canvas = new OffscreenCanvas(1, height).getContext("2d");
        canvas.drawImage(image, 0, 0, 1, height);
        const green = [...canvas.getImageData(0, 0, 1, height).data].filter((_, n) => n % 4 == 1);
        return 1 - green.indexOf(Math.max(...green)) / height;
    }""")
    assert 4000 * brightest == pytest.approx(2400, abs=40)
    page.locator(".picture").click(position={"x": 5, "y": 80})
    page.wait_for_function("() => document.querySelector('audio').ended")
    assert page.evaluate("document.querySelector('audio').duration") == pytest.approx(0.5)
    page.get_by_label("What is case 1?").select_option(label="high")
    assert page.inner_text("[role=status]") == "1 of 1 decided"
    name = saved(page, project.folder / "out")
    assert '"../sounds/2-low-0.wav"' in (project.folder / "out" / name).read_text("utf-8")
    assert not problems

    project.write_study(datasets=[{"use": "tones", "pool": [str(project.folder / "out" / name)]}])
    printed = project.run("--details").stdout
    assert "A review changed 1 label, of 36 clips" in printed and f"{35 / 36:.1%}" not in printed


@pytest.mark.slow
def test_a_row_on_some_of_a_datasets_folds_is_reviewed(project):
    write_tone(project.folder / "sounds/2-low-0.wav", 2400, 1)
    project.write_study(models=[finished(project.folder / "studies", "fair", unseen_folds=[2])])
    project.run()
    (row,) = project.rows()
    project.study("review", row["run_id"])
    assert row["dataset"] == "tones (fold 2)"
    assert "2-low-0.wav" in (project.folder / "review.html").read_text("utf-8")


def review(*arguments):
    command = ["review", *map(str, arguments)]
    return CliRunner().invoke(make_app(), command, catch_exceptions=False)


@pytest.mark.slow
def test_unlabelled_sound_is_labelled_under_any_names(tmp_path, browser):
    tones.tone_bundle(HOSTILE, Thresholds(triggers=(Trigger(),) * 3)).save(tmp_path / "bundle")
    (tmp_path / "season").mkdir()
    tones.write(tmp_path / "season/<b>é,1.wav", "l" * 41 + "m" * 41 + "h" * 41)
    (tmp_path / "season/bad.wav").touch()
    with pytest.raises(StudyError, match=r"bad\.wav: is empty"):
        review(tmp_path / "bundle", tmp_path / "season", "-o", tmp_path / "page.html")

    page, problems = opened(browser, tmp_path / "page.html")
    cards = page.locator("article").all()
    assert page.title() == "Sound that is worth labelling" and len(cards) >= 2
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    expected = []
    for card, label in zip(cards, HOSTILE, strict=False):
        card.locator("select").select_option(label=label)
        times = re.search(r"<b>é,1\.wav, (\S+) to (\S+) s", card.inner_text()).groups()
        expected.append((label, *map(float, times)))
    cards[0].locator("summary").click()
    cards[0].get_by_label(HOSTILE[2], exact=True).check()
    expected.append((HOSTILE[2], *expected[0][1:]))
    page.reload()
    name = saved(page, tmp_path)
    assert not problems and '"\'=1+1"' in (tmp_path / name).read_text("utf-8")

    lines = ["file,label"]
    for number, label in enumerate(3 * HOSTILE):
        record(tmp_path / f"{number}.wav")
        lines.append('{}.wav,"{}"'.format(number, label.replace('"', '""')))
    (tmp_path / "labels.csv").write_text("\n".join(lines), "utf-8")
    manifest = load("csv", tmp_path / "labels.csv", pool=[str(tmp_path / name)])
    assert manifest.class_names == tuple(sorted(HOSTILE))
    assert sorted(spans(manifest, "<b>é,1.wav")) == sorted(expected)


@pytest.fixture
def detections(tmp_path):
    """Writes the page of a recording's eight events of `low`."""
    tones.tone_bundle().save(tmp_path / "bundle")
    tones.write(tmp_path / "sound.wav", "llmm" * 8)
    page = tmp_path / "page.html"
    review(tmp_path / "bundle", tmp_path / "sound.wav", "--class", "low", "-o", page)
    return page


def test_the_keyboard_answers_a_sample_whose_table_gives_the_precision(detections, browser):
    page, problems = opened(browser, detections)
    page.keyboard.press("Space")
    page.wait_for_function("() => !document.querySelector('audio').paused")
    for key in ("Enter", "2", "n", "x", "3", "ArrowLeft", "Backspace", "1", "Enter", "Enter"):
        page.keyboard.press(key)
        assert page.evaluate("""() => document.activeElement.getBoundingClientRect().bottom
            <= document.querySelector("footer").getBoundingClientRect().top""")
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(table := detections.with_name("answers.csv"))
    lines = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert [line["label"] for line in lines] == [
        "low",
        "mid",
        "(none)",
        "(leave out)",
        *["low"] * 3,
    ]
    assert {line["file"] for line in lines} == {"sound.wav"}
    assert not problems
    # Two of the eight are not known, so from four to six are right.
    assert " ".join(review(table).stdout.split()).endswith("0.99 8 6 4 67% 50% to 75%")


def test_two_tabs_keep_each_others_choices(detections, browser):
    context = browser.new_context()
    first, second = context.new_page(), context.new_page()
    for tab in (first, second):
        tab.goto(detections.as_uri())
    first.get_by_label("What is case 1?").select_option(label="mid")
    second.get_by_label("What is case 2?").select_option(label="high")
    for tab in (first, second):
        tab.wait_for_function("() => document.querySelectorAll('.decided').length == 2")
    first.reload()
    assert first.inner_text("[role=status]") == "2 of 8 decided"


def test_a_detectors_mistakes_are_read_from_the_table_that_a_study_logs(monkeypatch):
    streams = scored((tenths("9.....6.........", "................"), [("shot", 11, 12)]))
    monkeypatch.setattr("soundstudy.tasks.detection.mistakes.load_bundle", lambda _: detector())
    header, *lines = mistake_lines(outcome_of(streams))
    lines = [dict(zip(header, map(str, line), strict=True)) for line in lines]
    lines += [line | {"heard": "street"} for line in lines]
    manifest = Manifest("street", streams.clips, ("siren", "shot"))
    found = sorted(alarm_errors(lines, manifest), key=lambda mistake: mistake.order)
    assert [(m.title, m.start_s, m.end_s, m.label) for m in found] == [
        ("False alarm for siren", 0, 1, ""),
        ("False alarm for siren", 6, 7, ""),
        ("Missed shot", 11, 12, "shot"),
    ]


def doubts(thresholds, count, **files):
    """Each file is the scores of its windows, which lie a minute apart."""

    def windows(rows):
        for at, scores in enumerate(rows):
            answer = -2 if np.isnan(scores[0]) else -1
            yield Window(60 * at, 60 * at + 1, answer, None, -20, np.float32(scores))

    heard = [Heard(Path(name), windows(rows), [], 0) for name, rows in files.items()]
    cases = review_doubts(heard, tones.tone_bundle(thresholds=thresholds), count, None).cases
    return [(case.path.name, case.start_s // 60) for case in cases]


def test_near_misses_come_first_and_classes_and_files_take_turns():
    sure, flat, quiet = [0.98, 0.01, 0.01], [0.34, 0.33, 0.33], [np.nan] * 3
    a = [sure, flat, [0.61, 0.2, 0.19], [0.62, 0.2, 0.18], quiet, [0.05, 0.05, 0.9]]
    b = [sure, [0.7, 0.2, 0.1]]
    assert doubts(Thresholds(0.6), 4, a=a, b=b) == [("a", 2), ("a", 5), ("b", 1), ("a", 3)]
    assert doubts(Thresholds(), 1, a=[sure, flat, [0.5, 0.48, 0.02]]) == [("a", 2)]


def test_a_detectors_doubts_lie_at_each_classes_own_threshold():
    thresholds = replace(Thresholds(), triggers=(Trigger(0.9), Trigger(0.2), Trigger(0.5)))
    a = [[0.5, 0.9, 0], [0.89, 0.9, 0], [0, 0.22, 0], [0, 0.9, 0.55]]
    assert doubts(thresholds, 3, a=a) == [("a", 1), ("a", 2), ("a", 3)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bundle", "name its folder too"),
        ("bundle sound.wav --class lwo", "Did you mean 'low'"),
        ("mine.csv", "mine.csv"),
        ("bundle lost", "lost: is missing"),
        ("bundle sound.wav -o sound.wav --force", "ends in .html"),
        ("bundle sound.wav -o mine.html", "exists"),
    ],
)
def test_bad_input_is_explained(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    tones.tone_bundle().save(tmp_path / "bundle")
    soundfile.write("sound.wav", tones.play(), tones.RATE_HZ)
    Path("mine.html").touch()
    with pytest.raises(InputError, match=message):
        review(*arguments.split())
    assert not Path("review.html").exists()
