from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soundstudy.datasets.splitting.folds import deal_folds
from soundstudy.datasets.splitting.splits import final_split, make_splits, windows_as_clips
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip, Manifest, units_of
from soundstudy.spec.evaluation import Evaluation


def clip(number, label, fold=None, **more):
    name = f"clip{number}"
    fields = {"source": name, "digest": name, "duration_s": 4.0} | more
    return Clip(Path(name), label, fold, name=name, **fields)


def manifest_of(clips, **more):
    return Manifest("set", tuple(clips), tuple(sorted({c.label for c in clips})), **more)


def even(folds, **more):
    """Ten clips of each of two classes in each fold."""
    clips = [clip(n, "ab"[n % 2], n // 20 + 1) for n in range(20 * folds)]
    return manifest_of(clips, **more)


def values(manifest, positions, field):
    return Counter(getattr(manifest.clips[at], field) for at in positions)


def test_each_fold_is_validated_on_the_one_before_it():
    manifest = even(5)
    splits = make_splits(manifest, Evaluation(), "folds")
    assert [values(manifest, s.test, "fold") for s in splits] == [{f: 20} for f in range(1, 6)]
    assert [set(values(manifest, s.validation, "fold")) for s in splits] == [
        {5},
        {1},
        {2},
        {3},
        {4},
    ]
    assert set(values(manifest, splits[0].train, "fold")) == {2, 3, 4}


@pytest.mark.parametrize(
    ("manifest", "why", "each"),
    [(even(3), "too few folds to spare one", 3), (even(5, partial=True), "partial copy", 6)],
)
def test_a_share_stands_in_for_the_validation_fold_and_says_why(manifest, why, each):
    split = make_splits(manifest, Evaluation(), "folds")[0]
    assert split.validated_on == f"15% of training recordings ({why})"
    assert values(manifest, split.validation, "label") == {"a": each, "b": each}


def test_the_validation_fold_is_not_spared_if_a_class_would_go_untrained():
    manifest = manifest_of([*even(5).clips, clip(200, "rare", 1), clip(201, "rare", 2)])
    splits = make_splits(manifest, Evaluation(), "folds")
    assert all("rare" in values(manifest, split.train, "label") for split in splits)
    assert [s.validated_on == "previous fold" for s in splits] == [True, False, True, True, True]


def test_a_chosen_share_or_none_is_followed():
    manifest = even(5)
    (split,) = make_splits(manifest, Evaluation(folds=(2,), validation=0.25), "folds")
    assert values(manifest, split.validation, "label") == {"a": 10, "b": 10}
    (split,) = make_splits(manifest, Evaluation(folds=(2,), validation="none"), "folds")
    assert (len(split.train), split.validation, split.validated_on) == (80, (), "nothing")


def test_two_sites_leave_nothing_to_validate_on():
    manifest = manifest_of([replace(c, group=f"site{c.fold}") for c in even(2).clips])
    split = make_splits(manifest, Evaluation(), "folds")[0]
    assert (len(split.train), split.validated_on) == (20, "nothing (too few recordings)")


def test_a_fold_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="names fold 4, but dataset 'set' has 1, 2, 3"):
        make_splits(even(3), Evaluation(folds=(1, 4)), "folds")


def test_the_final_model_draws_on_every_fold_and_tests_on_none():
    manifest = even(4)
    split = final_split(manifest, Evaluation(folds=(1,)))
    assert (split.fold, split.test, len(split.train), len(split.validation)) == (None, (), 68, 12)
    assert len(values(manifest, split.train, "fold")) == 4


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("abc"), st.integers(0, 40), st.integers(0, 200), st.integers(0, 60)
        ),
        min_size=12,
        max_size=60,
    ),
    st.sampled_from(["fold", 0.1, 0.5, 0.9]),
)
def test_no_source_group_or_sound_is_on_two_sides_in_any_order(drawn, validation):
    clips = [
        clip(n, label, source=f"s{source}", digest=f"d{sound}", group=f"g{g}" if g < 9 else None)
        for n, (label, source, sound, g) in enumerate(drawn)
    ]

    def sides(clips):
        folds = deal_folds(clips, units_of(clips), 4, seed=0)
        manifest = manifest_of([replace(c, fold=f) for c, f in zip(clips, folds, strict=True)])
        return [
            [{clips[at] for at in side} for side in (split.train, split.validation, split.test)]
            for split in make_splits(manifest, Evaluation(validation=validation), "folds")
        ]

    assert sides(clips) == sides(clips[::-1])
    for train, held, test in sides(clips):
        assert len(train) + len(held) + len(test) == len(train | held | test) == len(clips)
        assert {c.label for c in held} <= {c.label for c in train}
        for field in ("source", "group", "digest"):
            seen = [{getattr(c, field) for c in side} - {None} for side in (train, held, test)]
            assert sum(map(len, seen)) == len(set().union(*seen))


def test_random_windows_are_the_papers_seven_split_80_10_10():
    manifest = manifest_of([replace(c, start_s=2.0, duration_s=5.0) for c in even(5).clips])
    windows = windows_as_clips(manifest, window_s=1.0, hop_s=0.5, max_windows=7)
    assert [(c.start_s, c.end_s) for c in windows.clips[:7]] == [
        (start, start + 1) for start in (2, 2.5, 3, 3.5, 4, 4.5, 5)
    ]
    assert len({c.name for c in windows.clips}) == len({c.digest for c in windows.clips}) == 700
    for split in make_splits(windows, Evaluation(), "random-windows"):
        assert (len(split.train), len(split.validation), len(split.test)) == (560, 70, 70)
        assert values(windows, split.test, "source") & values(windows, split.train, "source")


def test_a_window_never_reaches_beyond_its_clip():
    manifest = manifest_of([clip(0, "a", duration_s=0.05), clip(1, "b", duration_s=1.3)])
    windows = windows_as_clips(manifest, 1.0, 0.5, None).clips
    assert [(c.start_s, c.end_s) for c in windows] == [(0, 0.05), (0, 1), (0.5, 1.3)]


@pytest.mark.parametrize("share", [None, 1 / 3])
def test_a_test_negative_never_validates_though_its_source_is_in_other_folds(share):
    negatives = [clip(100 + n, "", n % 5 + 1, source=f"street{n // 2}") for n in range(40)]
    manifest = even(5, negatives=tuple(negatives), negatives_share=share)
    for split in make_splits(manifest, Evaluation(), "folds"):
        sides = split.train_negatives + split.validation_negatives + split.test_negatives
        assert split.validation_negatives
        assert sorted(sides) == list(range(40))
