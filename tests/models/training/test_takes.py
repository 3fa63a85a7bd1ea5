import numpy as np
import pytest
import soundfile

from soundstudy.errors import InputError
from soundstudy.inference.windows import cut_windows
from soundstudy.models.family import TrainingData
from soundstudy.models.training import rehearsing
from soundstudy.models.training.takes import FAINTNESS, LEVEL
from tests.models.sounds import extracted, for_task, labelled, model, tones


def head(**training):
    return model("embedding", backbone="compact-s", training=training)


def test_the_first_take_is_what_a_device_hears_and_the_second_is_30_db_quieter():
    family = head()
    (pcm,), _ = tones(1, 16_000, seed=0, seconds=3)
    clean, street, *varied = family.extractors()["takes"](pcm)
    windows = cut_windows(pcm, family.frontend.window_samples, family.hop_samples)
    assert np.array_equal(clean[:, :LEVEL], family.first_stage.embed(windows))
    np.testing.assert_allclose(street[:, LEVEL], clean[:, LEVEL] - 30, atol=3)
    assert len({take.tobytes() for take in varied}) == 4


@pytest.mark.parametrize("samples", [0, 1, 900, 5000])
def test_a_clip_of_any_shortness_has_a_loud_window_in_every_take(samples):
    pcm = tones(1, 16_000, seed=0)[0][0][:samples]
    for take in head().extractors()["takes"](pcm):
        assert np.isfinite(take).all() and take[:, FAINTNESS].min() == 0


def test_training_hears_the_users_rooms_and_is_repeated_when_they_change(tmp_path):
    def street_and_identity(response):
        folder = tmp_path / str(len(response))
        folder.mkdir()
        soundfile.write(folder / "room.wav", response, 16_000)
        family = head(rooms=folder)
        takes = family.extractors()["takes"](tones(1, 16_000, seed=0)[0][0])
        return np.concatenate(takes), family.training_identity()

    dry, echoing = map(street_and_identity, ([0.5, 0], np.r_[0.5, np.zeros(4000), 0.5]))
    assert dry[1] != echoing[1] and not np.array_equal(dry[0], echoing[0])
    with pytest.raises(InputError, match="is silent"):
        street_and_identity(np.zeros(5))


@pytest.mark.parametrize(("task", "no_class"), [("classification", 1 / 3), ("detection", 0)])
def test_negatives_favour_no_class_and_no_target_is_certain(task, no_class):
    family = for_task(head(mixup=0), task)
    clips, _ = tones(3, 16_000, seed=0)
    sampler = family.sampler(labelled([0, 1], extracted(family, clips[:2])))
    sampler.recipe, sampler.negatives = family.recipe, labelled([-1], extracted(family, clips[2:]))
    batch = next(sampler.batches(200, 1, np.random.default_rng(0)))
    negative = {
        line.tobytes()
        for take in sampler.negatives.features["takes"][0]
        for line in take[:, :LEVEL]
    }
    is_negative = np.array([line.tobytes() in negative for line in batch.inputs])
    assert is_negative.sum() >= 30
    np.testing.assert_allclose(batch.targets[is_negative], no_class, atol=1e-6)
    assert 0.85 < batch.targets.max() < 0.95


def test_a_rehearsal_keeps_recordings_and_kinds_of_negative_whole_and_spreads_each_class():
    labels, units = np.repeat([0, 1, 2], [16, 8, 2]), np.arange(26) // 2
    train = labelled(labels, {}, units=units, kinds=[-1] * 26)
    negatives = labelled([-1] * 12, {}, units=range(20, 32), kinds=np.arange(12) % 4)
    parts = rehearsing.parts_of(TrainingData(train, train, ("a", "b", "c"), negatives))
    assert np.array_equal(parts[:26:2], parts[1:26:2])
    assert np.bincount(parts[:16]).tolist() == [4] * 4
    assert np.bincount(parts[16:24]).tolist() == [2] * 4
    assert (parts[24:26] == -1).all()  # the third class has one recording, which every head needs
    assert sorted(parts[26:30]) == [0, 1, 2, 3]
    assert np.array_equal(parts[26:], np.tile(parts[26:30], 3))


def test_a_single_recording_of_negatives_is_rehearsed_in_stretches():
    train = labelled([0, 0, 1, 1], {}, units=range(4), kinds=[-1] * 4)
    negatives = labelled([-1] * 8, {}, units=[4] * 8, kinds=[0] * 8)
    parts = rehearsing.parts_of(TrainingData(train, train, ("a", "b"), negatives))
    assert parts[4:].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(("negative_count", "is_rehearsed"), [(4, True), (0, False)])
def test_a_class_of_one_recording_leaves_a_detectors_negatives_rehearsed(
    negative_count, is_rehearsed
):
    train = labelled([0, 0, 1] + [2] * negative_count, {})
    data = TrainingData(train, train, ("common", "rare"))
    assert rehearsing.can_choose_thresholds(data, rehearsing.parts_of(data) >= 0) == is_rehearsed


def test_a_head_learns_no_class_for_unrelated_sound_even_without_negatives():
    family = head()
    clips, _ = tones(3, 16_000, seed=0)
    sampler = family.sampler(labelled([0, 1, 2], extracted(family, clips)))
    sampler.recipe = family.recipe
    batch = next(sampler.batches(200, 1, np.random.default_rng(0)))
    unrelated = {line.tobytes() for line in family.first_stage.varied_embeddings()}
    is_unrelated = np.array([line.tobytes() in unrelated for line in batch.inputs])
    assert len({line.tobytes() for line in batch.inputs[is_unrelated]}) > 50
    np.testing.assert_allclose(batch.targets[is_unrelated], 1 / 3, atol=1e-6)
