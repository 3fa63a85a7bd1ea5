"""`negatives` and `test_on`."""

import json
import shutil

import pytest

from soundstudy.cli.catalogue import check
from soundstudy.datasets.splitting.splits import final_split, make_splits, windows_as_clips
from soundstudy.engine.planning.examples import load_examples
from soundstudy.errors import InputError
from soundstudy.spec.evaluation import Evaluation
from soundstudy.spec.study import load_study
from tests.datasets.recordings import class_folders, notes, record


@pytest.fixture(autouse=True)
def root(tmp_path):
    class_folders(tmp_path / "sounds", cat=5, dog=5)
    return tmp_path


def loaded(root, keys="", entry="use: folder, path: sounds"):
    (root / "s.yaml").write_text(f"models: [stride]\ndatasets: [{{{entry}, {keys}}}]")
    return load_examples(load_study(root / "s.yaml").datasets[0])


def sides(manifest, split):
    lists = (split.train_negatives, split.validation_negatives, split.test_negatives)
    assert sorted(sum(lists, ())) == list(range(len(manifest.negatives)))
    return [{manifest.negatives[at].path for at in side} for side in lists]


@pytest.mark.parametrize(
    ("folder", "written"),
    [
        ("wind", "[wind]"),
        ("sounds/wind", "wind"),
        ("sounds/wind", "[sounds/wind, wind/0.wav]"),
        ("sounds/other/wind", "[other/wind]"),
    ],
)
def test_negatives_are_cut_and_dealt_without_touching_the_labelled_clips(root, folder, written):
    before = loaded(root, "clip_s: 1")
    for number in range(5):
        record(root / folder / f"{number}.wav", 3)
    manifest = loaded(root, f"clip_s: 1, negatives: {written}")
    assert (manifest.clips, manifest.class_names) == (before.clips, ("cat", "dog"))
    assert [(clip.label, clip.duration_s) for clip in manifest.negatives] == [("", 1)] * 15
    assert len({(clip.path, clip.fold) for clip in manifest.negatives}) == 5
    assert {clip.fold for clip in manifest.negatives} == {1, 2, 3, 4, 5}
    assert not manifest.notes


@pytest.mark.parametrize("count", [1, 2, 3, 10])
@pytest.mark.parametrize("validation", ["fold", 0.3, "none"])
def test_each_negative_is_tested_once_and_lies_on_one_side(root, count, validation):
    paths = [record(root / f"wind/{number}.wav", 1.8) for number in range(count)]
    manifest = loaded(root, "clip_s: 1, negatives: [wind]")
    evaluation, tested = Evaluation(validation=validation), []
    for split in [*make_splits(manifest, evaluation, "folds"), final_split(manifest, evaluation)]:
        train, validated, test = sides(manifest, split)
        assert len(train) + len(validated) + len(test) == count
        assert bool(validated) == (validation != "none" and count - len(test) > 1)
        assert train or len(test) == count
        tested += test
    assert sorted(tested) == paths
    assert ("folds have negatives" in notes(manifest)) == (count < 5)


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_long_negatives_serve_every_side_of_every_fold(root, count):
    before = loaded(root, "clip_s: 1")
    for number in range(count):
        record(root / f"wind/{number}.wav", 10)
    manifest = loaded(root, "clip_s: 1, negatives: [wind]")
    assert manifest.clips == before.clips
    assert sorted(clip.start_s for clip in manifest.negatives) == sorted([*range(10)] * count)
    for split in make_splits(manifest, Evaluation(), "folds"):
        assert all(sides(manifest, split))
    assert "for lack of other negatives: negatives/wind/0.wav" in notes(manifest)


def test_three_long_negatives_stay_whole(root):
    for number in range(3):
        record(root / f"wind/{number}.wav", 10)
    manifest = loaded(root, "clip_s: 1, negatives: [wind]")
    assert len({(clip.path, clip.fold) for clip in manifest.negatives}) == 3


def test_negatives_reach_the_folds_of_any_protocol(root):
    rows = [f"sounds/{c}/{n}.wav,{c},{(7, 10)[n % 2]}" for c in ("cat", "dog") for n in range(4)]
    (root / "labels.csv").write_text("\n".join(["file,label,fold", *rows]))
    class_folders(root, wind=5)
    manifest = loaded(root, "negatives: [wind]", "use: csv, path: labels.csv")
    assert {clip.fold for clip in manifest.negatives} == {7, 10}
    windows = windows_as_clips(manifest, 0.02, 0.02, None)
    splits = make_splits(windows, Evaluation(), "random-windows")
    assert [len(sides(windows, split)[2]) for split in splits] == [1] * 5


def test_a_negative_stays_with_the_clips_of_its_site(root):
    for site in "abcdef":
        record(root / f"field/{site}_1.wav", 2).with_suffix(".txt").write_text("0 1 owl")
        record(root / f"field/calm/{site}_2.wav")
    keys = "unlabelled: background, group_pattern: '^(.+?)_', negatives: [calm]"
    manifest = loaded(root, keys, "use: audacity, path: field")
    for split in make_splits(manifest, Evaluation(validation=0.3), "folds"):
        labelled = (split.train, split.validation, split.test)
        sites = [{manifest.clips[at].group for at in side} for side in labelled]
        assert [{path.name[0] for path in side} for side in sides(manifest, split)] == sites


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("copy.flac", "negatives/copy.flac = dog/0.wav"),
        ("dog/1.wav", "are labelled too"),
        ("sounds", "are labelled too"),
        ("nowhere", "not found"),
        ("empty", "holds no recordings"),
        ("cat", r"s.yaml:2: 'cat' could be"),
        ("s.yaml", "negatives/s.yaml: is damaged, or not audio"),
    ],
)
def test_negatives_that_cannot_be_meant_are_refused(root, written, message):
    record(root / "copy.flac", like="dog/0.wav")
    record(root / "cat/9.wav")
    (root / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        loaded(root, f"negatives: [{written}]")


def site(root, *rows, header="file,label"):
    for row in rows:
        record(root / "site" / row.split(",")[0], like=f"site {row}")
    (root / "site/north.csv").write_text("\n".join([header, *rows]))
    return "use: csv, path: site/north.csv"


def test_a_second_dataset_is_mapped_into_the_classes_of_the_first(root, capsys):
    entry = site(root, "dog/0.wav,dog", "b.wav,bark", "w.wav,wind")
    with pytest.raises(InputError, match=r"lacks: bark, wind.*know cat, dog.*\{bark: null\}"):
        loaded(root, f"test_on: {{{entry}}}")
    class_folders(root, hum=5)
    keys = f"negatives: hum, test_on: {{{entry}, classes: {{bark: dog, wind: null}}}}"
    manifest = loaded(root, keys)
    assert [(c.name, c.label) for c in manifest.test_on] == [("b.wav", "dog"), ("dog/0.wav", "dog")]
    assert len(manifest.clips) == 10
    check(str(root / "s.yaml"))
    printed = " ".join(capsys.readouterr().out.split())
    assert "(negatives) 0.5 5 5 1 1 1 1 1 Also tested on north," in printed
    assert "dog 0.2 2 2" in printed
    assert "test_on north: It has no clips of: cat." in printed


@pytest.mark.parametrize("original", ["sounds/dog/3.wav", "hum/0.wav"])
def test_a_copy_in_the_second_dataset_is_refused(root, original):
    class_folders(root, hum=1)
    entry = site(root, "a.wav,dog", "b.wav,dog")
    shutil.copy(root / original, root / "site/a.wav")
    with pytest.raises(InputError, match=r"shares 1 recording .*: a.wav = \S*(3|0).wav"):
        loaded(root, f"negatives: hum, test_on: {{{entry}}}")


@pytest.mark.parametrize(
    ("keys", "source"), [("seed: 0", "dog/3.wav"), ("source_pattern: '/(.)'", "3")]
)
def test_another_cut_of_a_trained_recording_is_refused(root, keys, source):
    entry = site(root, f"a.wav,dog,{source}", "b.wav,dog,new", header="file,label,source")
    with pytest.raises(InputError, match=rf"shares 1 recording .*source '{source}'"):
        loaded(root, f"{keys}, test_on: {{{entry}}}")


def test_a_mistake_in_the_second_entry_names_its_line(root):
    with pytest.raises(InputError, match=r"s.yaml:2: unknown key 'clases'. Did you mean 'classes'"):
        loaded(root, "test_on: {use: esc10, clases: [Rain]}")


def test_the_study_that_is_logged_with_a_row_can_be_run_again(root):
    class_folders(root / "sounds", hum=2)
    manifest = loaded(root, f"negatives: hum, test_on: {{{site(root, 'a.wav,dog')}}}")
    (root / "logged.yaml").write_text(json.dumps(load_study(root / "s.yaml").resolved()))
    assert load_examples(load_study(root / "logged.yaml").datasets[0]) == manifest
