import numpy as np
import pytest

from soundstudy.errors import InputError
from soundstudy.inference.frontend import features
from soundstudy.models.features import tables
from soundstudy.models.pretrained.backbone import Backbone
from soundstudy.models.pretrained.compact import FOLDER
from soundstudy.models.training.takes import LEVEL
from soundstudy.spec.catalogue import Catalogue
from soundstudy.tflite.graph import read_graph
from tests.models.sounds import SHORT, accuracy, ignore, model, tones, training_data

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("size", "chip", "max_load"),
    [("s", "stm32l476", 0.03), ("m", "stm32l476", 0.1), ("l", "stm32u575", 0.2)],
)
def test_each_size_keeps_its_budget_and_skips_no_audio(size, chip, max_load):
    bundle = model(f"compact-{size}").untrained(50 if size != "s" else 10, "int8")
    platform = Catalogue().platform(chip)
    profile = platform.open().profile_bundle(bundle)
    cycles_a_hop = platform.clock_hz * bundle.hop_ms / 1000
    assert profile.model_cycles + profile.frontend_cycles <= max_load * cycles_a_hop
    assert profile.ram_bytes <= platform.limits().ram_bytes
    assert profile.flash_bytes <= platform.limits().flash_bytes
    assert bundle.hop_ms <= bundle.window_ms <= 1500


@pytest.mark.parametrize("name", ["compact-s", "stride-ds-12"])
def test_distillation_by_the_modern_recipe_gives_a_working_model(name, real_data, tmp_path):
    modern = SHORT | {"preset": "modern", "distil": True, "learning_rate": 0.01}
    whole = {"fine_tune": True, "fine_tune_share": 1} if name == "compact-s" else {}
    family = model(name, training=modern, **whole)
    data = training_data(family)
    history = family.train(data, 0, tmp_path, ignore)
    assert history.chosen_epoch == 3
    assert accuracy(family.convert(data, 0, tmp_path, "int8-qat", ignore)) == 1


@pytest.mark.parametrize("name", ["compact-s", "compact-m", "compact-l"])
def test_a_shipped_networks_graph_and_weights_agree_and_are_small(name):
    backbone = model(name).backbone
    assert sum(file.stat().st_size for file in FOLDER.glob(f"{name}.*")) <= 3_000_000
    windows = np.array(tones(3, 16_000, seed=0)[0])[:, : backbone.frontend.window_samples]
    network = backbone.shape.network()
    network.set_weights(backbone.weights())
    in_float = network(features(tables(backbone.frontend), windows)[..., None])
    assert np.corrcoef(backbone.embed(windows).ravel(), np.ravel(in_float))[0, 1] > 0.97


@pytest.mark.parametrize("name", ["compact-s", "compact-m", "compact-l"])
def test_the_shipped_embeddings_are_those_of_the_shipped_graph(name):
    backbone = model(name).backbone
    # These are invented sounds, which the graph embeds now.
    fresh = Backbone.varied_embeddings(backbone).mean(0)
    shipped = backbone.varied_embeddings().mean(0)
    assert np.corrcoef(fresh, shipped)[0, 1] > 0.8
    assert 0.7 < shipped.sum() / fresh.sum() < 1.4


def test_other_shapes_train_from_scratch_for_longer():
    scratch = model("compact-m").training
    assert 3 * model("compact-m").recipe.windows_per_epoch <= scratch.windows_per_epoch
    for changes in ({"width": 0.75}, {"frontend": {"bands": 48}}, {"pretrained": False}):
        assert model("compact-m", **changes).recipe == scratch
        assert not model("compact-m", **changes).rehearses
    with pytest.raises(InputError, match="needs shipped weights"):
        model("compact-m", width=0.75, fine_tune=False)


def test_easy_classes_get_a_head_on_the_shipped_graph_itself(tmp_path):
    family = model("compact-s")
    data = training_data(family, validation=0)
    family.train(data, 0, tmp_path, ignore)
    bundle = family.convert(data, 0, tmp_path, "int8", ignore)
    assert accuracy(bundle) == 1
    assert accuracy(family.convert(data, 0, tmp_path, "int8-qat", ignore)) == 1
    backbone, head = bundle.stages
    assert backbone.tflite == (FOLDER / "compact-s.tflite").read_bytes()
    assert [op.kind for op in read_graph(head.tflite).operators] == ["FULLY_CONNECTED", "SOFTMAX"]
    assert "frozen" in bundle.notes[0] and "frozen" in family.method([tmp_path])
    assert "YAMNet" in bundle.credits[0]
    for rehearsal in family.rehearsal(tmp_path).values():
        assert (rehearsal.scores.argmax(1) == data.train.labels[rehearsal.positions]).mean() > 0.9


def test_auto_fine_tunes_classes_that_the_frozen_network_takes_for_one_sound(tmp_path):
    family = model("compact-s", training=SHORT | {"learning_rate": 0.01}, fine_tune_share=2)
    data = training_data(family, train=24, validation=0)
    for takes in data.train.features["takes"]:
        for take in takes:
            take[:, :LEVEL] = 1  # as if the network could not tell the tones apart
    family.train(data, 0, tmp_path, ignore)
    bundle = family.convert(data, 0, tmp_path, "int8", ignore)
    assert len(bundle.stages) == 1 and accuracy(bundle) == 1
    assert "fine-tuned" in bundle.notes[0] and "fine-tuned" in family.method([tmp_path])
    assert len(family.rehearsal(tmp_path)["street"].positions) == 6


def test_stages_must_match():
    with pytest.raises(InputError, match="one number each for every stage"):
        model("compact-m", filters=[8, 8])
