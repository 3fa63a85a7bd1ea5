import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soundstudy.errors import InputError
from soundstudy.locations import KINDS, shipped
from soundstudy.spec.catalogue import Catalogue
from soundstudy.spec.study import load_study
from tests.monitoring.tones import tone_bundle

PLAIN = "datasets: [esc10]\nmodels:\n  - stride-ds-24\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path("studies/mine.yaml")
    path.parent.mkdir()

    def loading(text, *overrides):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_study(path, overrides)

    return loading


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("  - stride-ds24", "4: unknown model 'stride-ds24'. Did you mean 'stride-ds-24'?"),
        ("precisons: [int8]", "4: unknown key 'precisons'. Did you mean 'precisions'?"),
        ("precisions:\n  - int8\n  - int9", "6: unknown `precisions` value 'int9'. Did you mean"),
        ("evaluation:\n  votng: mean", "5: unknown key 'votng'. Did you mean 'voting'?"),
        (
            "evaluation: {folds: [1, x]}",
            "4: `evaluation.folds`: should be a valid integer, not 'x'",
        ),
        ("training: {epoch: 3}", "4: unknown training key 'epoch'. Did you mean 'epochs'?"),
        ("training: {epochs: 0}", "4: `training.epochs`: should be greater than or equal to 1"),
        ("  - {use: stride, filtres: 8}", "4: unknown key 'filtres'. Did you mean 'filters'?"),
        ("  - {use: stride, frontend: {band: 8}}", "4: unknown key 'band'. Did you mean 'bands'?"),
        ("  - {use: stride, training: 8}", "4: `training`: should be a mapping"),
        ("  - {use: stride, sweep: {filters: 8}}", "4: `sweep` needs a list of values"),
        ("  - {filters: 8}", "4: say which model this starts from"),
        ("  - stride-ds-24", "2: two models are called 'stride-ds-24'"),
        ("platforms: [rpi-4]", "4: unknown platform 'rpi-4'. Did you mean 'rpi4'?"),
        ("platforms: [{use: rpi4, hots: pi}]", "4: unknown key 'hots'. Did you mean 'host'?"),
        ("datasets: [esc50]", "4: the key 'datasets' is given twice"),
        ("seeds: [1, 1]", "4: `seeds`: 1 is listed twice"),
        ("\t- stride", "4: not valid YAML"),
        ("\xa0\xa0training: {epochs: 1}", "4: Replace the no-break spaces"),
        ("name: !!python/object/apply:os.getcwd ''", "4: the tag"),
        ("format_version: 2", "4: this release reads format_version 1, not 2"),
    ],
)
def test_an_error_names_file_line_and_remedy(load, lines, message):
    with pytest.raises(InputError) as raised:
        load(PLAIN + lines)
    assert str(raised.value).startswith(f"{Path('studies/mine.yaml')}:{message}")


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("ds-24", "ds-24\N{NO-BREAK SPACE}"),
        f"---\n{PLAIN}training:\n#  epochs: 3\n",
        "datasets: esc10\nmodels: stride-ds-24",
    ],
)
def test_a_file_as_editors_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved).resolved() == load(PLAIN).resolved()


def test_a_path_may_start_with_a_tilde_or_be_a_loop_of_links(load, tmp_path):
    (tmp_path / "studies/loop").symlink_to("loop")
    for written, meant in {
        "~/a": Path.home().resolve() / "a",
        "~old sounds": tmp_path / "studies/~old sounds",
        "loop": tmp_path / "studies/loop",
    }.items():
        study = load(f"datasets: [{{use: folder, path: {written}}}]\nmodels: [stride]")
        assert study.datasets[0].path == meant


def test_an_unreadable_entry_of_ones_own_matters_only_when_it_is_used(load, tmp_path):
    (tmp_path / "models/baseline.YAML").mkdir(parents=True)
    (tmp_path / "models/sb-cnn.yaml").symlink_to("nowhere")
    assert len(load(PLAIN).models) == 1
    for name in ("baseline", "sb-cnn"):
        with pytest.raises(InputError, match=rf"{name}\.(yaml|YAML): "):
            load(f"{PLAIN}  - {name}")


def test_an_incomplete_entry_is_named_though_it_stands_in_no_study():
    with pytest.raises(InputError, match="the model 'keras': `file` is missing"):
        Catalogue().model("keras")


def test_text_stays_text_and_numbers_are_numbers(load):
    study = load(
        "name: 007\ndatasets: [{use: folder, path: ..\\my sounds, classes: {no: NA, 007: 1e3}}]\n"
        "models: [stride]\ntraining: {learning_rate: 1e-3, augment: no}"
    )
    training = study.models[0].settings.training
    assert study.options.name == "007"
    assert study.datasets[0].classes == {"no": "NA", "007": "1e3"}
    assert study.datasets[0].path == Path("my sounds").resolve()
    assert (training.learning_rate, training.augment) == (0.001, False)


def test_the_nearest_setting_wins_and_the_command_line_beats_the_file(load):
    text = (
        PLAIN + "  - {use: yamnet-ann, training: {epochs: 7}}\ntraining: {epochs: 5, augment: no}"
    )

    def epochs(*overrides):
        return [model.settings.training.epochs for model in load(text, *overrides).models]

    assert epochs() == [5, 7]
    assert epochs("training.epochs=2") == [2, 2]
    assert epochs("models.yamnet-ann.training.epochs=3", "training.epochs=2") == [2, 3]
    assert epochs("models.0.training={epochs: 9}") == [9, 7]
    assert load(text).models[0].notes == ("training overridden: epochs=5, augment=False",)
    with pytest.raises(
        InputError, match=r"^--set seed=1: unknown key 'seed'. Did you mean 'seeds'"
    ):
        load(text, "seed=1")


def test_a_sweep_makes_one_model_for_each_combination(load):
    study = load(PLAIN + "  - {use: stride, sweep: {filters: [8, 40], training.epochs: [1, 2]}}")
    swept = [model.settings for model in study.models if model.sweep == "stride"]
    assert [(each.filters, each.training.epochs) for each in swept] == [
        (8, 1),
        (8, 2),
        (40, 1),
        (40, 2),
    ]
    assert swept[1].name == "stride[filters=8,epochs=2]"


def test_a_changed_model_loses_the_papers_figures():
    assert Catalogue().model({"use": "stride", "training": {"epochs": 1}}).published
    assert not Catalogue().model({"use": "stride", "filters": 8}).published


def test_overlap_sets_every_models_hop(load):
    study = load(PLAIN + "  - yamnet-ann\nevaluation: {overlap: 0.75}")
    assert [model.settings.hop_samples for model in study.models] == [8 * 512, 24 * 160]


def test_overlap_leaves_an_earlier_bundles_hop_as_it_was_exported(load):
    tone_bundle(hop_samples=1600).save(Path("studies/export"))
    study = load(PLAIN + "  - {use: bundle, path: export}\nevaluation: {overlap: 0.75}")
    assert [model.settings.hop_samples for model in study.models] == [8 * 512, 1600]


def test_a_users_own_entries_add_to_the_catalogue(load):
    Path("datasets").mkdir()
    Path("datasets/street.yaml").write_text("use: folder\npath: recordings")
    Path("models").mkdir()
    Path("models/stride-ds-24.yaml").write_text("use: stride-ds-24\nkernel: 3")
    study = load(PLAIN.replace("esc10", "street"))
    assert study.datasets[0].path == Path("datasets/recordings").resolve()
    assert (study.models[0].settings.filters, study.models[0].settings.kernel) == (24, 3)
    assert "replaces the built-in 'stride-ds-24'" in study.notices[0]

    Path("datasets/street.yaml").write_text("use: street")
    with pytest.raises(InputError, match="uses itself"):
        load(PLAIN.replace("esc10", "street"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("%YAML 1.9\n---\n" + PLAIN, "not valid YAML", id="version"),
        pytest.param('name: "\\UFFFFFFFF"', "not valid YAML", id="escape"),
        pytest.param("name:\xa0x\n" + PLAIN, "no-break spaces", id="pasted"),
        pytest.param("a: &a [*a]", "alias holds itself", id="cycle"),
        pytest.param("name: café".encode("cp1252") + b"\n", "Save it as UTF-8", id="encoding"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("path", sorted(shipped("studies").glob("*.yaml")), ids=lambda p: p.stem)
def test_a_shipped_study_loads_by_name_and_again_once_resolved(load, path):
    resolved = load_study(path.stem).resolved()
    assert resolved["name"] == path.stem
    assert load(json.dumps(resolved)).resolved() == resolved


@pytest.mark.parametrize("kind", KINDS)
def test_every_shipped_entry_is_described(kind):
    for name in Catalogue().files(kind):
        assert Catalogue().expand(kind, name)["description"]


KEYS = st.sampled_from(
    [
        "use",
        "name",
        "family",
        "runner",
        "sweep",
        "training",
        "epochs",
        "frontend",
        "bands",
        "budget",
        "path",
        "folds",
        "models",
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, 1, -1.5, True, "", "stride", "esc10", "laptop", "\0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)
PLACES = st.sampled_from(
    ["", "models.0.", "datasets.0.", "platforms.0.", "evaluation.", "training."]
)


@pytest.mark.slow
@settings(max_examples=200)
@given(PLACES, KEYS, VALUES)
def test_any_value_anywhere_is_taken_or_refused_with_a_place(place, key, value):
    try:
        study = load_study("quickstart", [f"{place}{key}={json.dumps(value)}"])
    except InputError as error:
        assert ".yaml:" in str(error) or str(error).startswith("--set")
    else:
        assert json.dumps(study.resolved())


def test_the_resolved_study_runs_from_a_copy_of_its_folder(tmp_path):
    mine, theirs = tmp_path / "mine", tmp_path / "theirs"
    (mine / "studies").mkdir(parents=True)
    (theirs / "studies").mkdir(parents=True)
    (mine / "studies/s.yaml").write_text(
        "datasets: [{use: folder, path: ../calls, negatives: [../quiet]}]\n"
        "models: [stride-ds-24]\n"
        "environments: [{name: site, noise: {path: ../hum}}]\n"
    )
    logged = json.dumps(load_study(mine / "studies/s.yaml").resolved())
    assert str(tmp_path) not in logged
    (theirs / "studies/study.resolved.json").write_text(logged)
    study = load_study(theirs / "studies/study.resolved.json")
    assert study.datasets[0].path == theirs / "calls"
    assert study.environments[0].noise.path == theirs / "hum"


def test_a_tasks_defaults_fill_only_the_keys_that_a_model_has_and_leaves_unset(tmp_path):
    models = "[{name: own, family: sbcnn, training: {epochs: 4, shift_semitones: 1}}, yamnet]"
    (tmp_path / "s.yaml").write_text(f"task: detection\ndatasets: [esc10]\nmodels: {models}")
    trained, finished = load_study(tmp_path / "s.yaml").resolved()["models"]
    wanted = {"shift_semitones": 1, "environments": 0.7, "windows_per_epoch": 50_000}
    assert wanted.items() <= trained["training"].items()
    assert not finished.get("training")
