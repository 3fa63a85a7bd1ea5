from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score

from soundstudy.inference.events import EventFinder
from soundstudy.records.bundle import Trigger
from soundstudy.records.manifest import Clip, Event, Manifest, Split
from soundstudy.records.measurement import Budget
from soundstudy.records.outcome import CLEAN_CLIPS, Cell, FoldResult, Outcome
from soundstudy.results.comparison import compare
from soundstudy.results.report.answers import answers
from soundstudy.results.report.selection import Report
from soundstudy.results.rows import make_row
from soundstudy.spec.evaluation import Monitoring
from soundstudy.tasks.detection import curves
from soundstudy.tasks.detection.tracks import ClassTrack
from soundstudy.tasks.held_out import Validation
from soundstudy.tasks.matching import DETECTION_SHARE, EVENT_SHARE
from soundstudy.tasks.task import task_named
from tests.results import outcomes
from tests.tasks.streams import NAMES, detector, scored, tenths

TASK = task_named("detection")


def validate(sounds, **monitoring):
    thresholds = TASK.thresholds(detector(), Validation(sounds), Monitoring(**monitoring))
    chosen = replace(detector(), thresholds=thresholds)
    return thresholds, TASK.merit(chosen, sounds[CLEAN_CLIPS], "mean")


def outcome_of(streams, seeds=(0,), model="ear", folder=None, **monitoring):
    manifest = Manifest("street", (Clip("", "siren", 1),), NAMES, task="detection")
    split = Split(1, (), (), (), "nothing")
    folds = tuple(FoldResult(split, seed, folder, {CLEAN_CLIPS: streams}) for seed in seeds)
    settings = {"monitoring": Monitoring(**monitoring).as_json()}
    cell = Cell("street", model, "int8", "laptop")
    facts = {"folds": folds, "timing": outcomes.timing()}
    return Outcome(cell, "", "ok", manifest, settings, "mean", Budget(0.5), **facts)


def figures(streams, bundle=None, seeds=(0,), **monitoring):
    bundles = [bundle or detector()] * len(seeds)
    return TASK.figures(outcome_of(streams, seeds, **monitoring), bundles)


BY_HAND = scored(
    (
        tenths("..3999....9.........", "...9............9..."),
        [("siren", 2.5, 7), ("siren", 13, 17), ("shot", 3.2, 3.4)],
    ),
    (tenths("9" * 16, "." * 16), [], "siren"),
)


def test_the_figures_equal_a_count_by_hand():
    found = figures(BY_HAND)
    siren, shot = found["events"]
    assert (siren["events"], siren["found"], siren["false_alarms"]) == (2, 1, 1)
    assert (shot["events"], shot["found"], shot["false_alarms"]) == (1, 1, 1)
    # Nobody listened for sirens in the second stream, so neither its time nor its alarm counts.
    assert 3600 * siren["hours"] == pytest.approx(20 - 8.5)
    assert 3600 * shot["hours"] == pytest.approx(36 - 0.2)
    assert (siren["delay_s"], shot["delay_s"]) == pytest.approx((1.5, 0.8))
    assert found["event_recall"] == 2 / 3
    assert found["false_alarms_per_hour"] == pytest.approx(3600 / 11.5 + 3600 / 35.8)
    holds = [2 <= window < 7 or 13 <= window < 17 for window in range(20)]
    wanted = average_precision_score(holds, BY_HAND.scores[:20, 0])
    assert siren["average_precision"] == pytest.approx(wanted)


def test_a_second_seed_adds_no_hours_and_the_interval_is_poissons():
    for seeds in ((0,), (0, 1)):
        siren = figures(BY_HAND, seeds=seeds)["events"][0]
        ends = [
            siren[f"false_alarms_per_hour_ci_{end}"] * siren["hours"] for end in ("low", "high")
        ]
        assert ends == pytest.approx(stats.chi2.ppf([0.025, 0.975], [2, 4]) / 2)
        assert 3600 * siren["hours"] == pytest.approx(11.5)


def test_too_little_negative_sound_is_said_with_the_hours_that_it_would_take():
    (short, *_) = figures(BY_HAND, false_alarms_per_hour=0.5)["notes"]
    assert "0.5 false alarms an hour takes 7.4 hours" in short
    assert not figures(BY_HAND, false_alarms_per_hour=3000, confidence=0.5)["notes"]


@pytest.mark.parametrize(("scored_count", "is_a_guess"), [(1, True), (4, False)])
def test_only_the_sound_that_chose_the_thresholds_counts_as_their_hours(scored_count, is_a_guess):
    negatives = tuple(Clip("", "", 2, digest=digest, duration_s=1800) for digest in "abcd")
    outcome = outcome_of(BY_HAND)
    fold = replace(
        outcome.folds[0],
        split=Split(1, (), (), (), "nothing", train_negatives=(0, 1, 2, 3)),
        rehearsed_on=frozenset("abcd"[:scored_count]),
    )
    manifest = replace(outcome.manifest, negatives=negatives)
    notes = TASK.details(replace(outcome, manifest=manifest, folds=(fold,)), []).notes
    assert any("as little as 0.5 hours" in note for note in notes) == is_a_guess


@pytest.mark.parametrize(
    ("minutes", "false_alarms", "verdict"),
    [(15, 2, None), (15, 0, None), (15, 3, False), (220, 0, None), (225, 0, True)],
)
def test_a_rate_is_kept_or_broken_only_if_its_whole_interval_says_so(
    minutes, false_alarms, verdict
):
    # Poisson's tables: 0 has the upper end 3.689, and 2 and 3 the lower ends 0.242 and 0.619.
    line = ("9" + "." * 9) * false_alarms
    sound = scored((tenths(line.ljust(60 * minutes, "."), "." * 60 * minutes), []))
    assert figures(sound)["keeps_rate"] is verdict


def test_unknown_time_holds_no_false_alarms_and_an_alarm_may_run_on_into_it():
    line = "..9999999999....99....99......"
    sound = scored((tenths(line, "." * 30), [("siren", 2, 4)]))
    partly = replace(sound.clips[0], unknown=(Event("", 4, 12), Event("", 15, 19)))
    everywhere = figures(sound)["events"][0]
    siren = figures(replace(sound, clips=(partly,)))["events"][0]
    assert (everywhere["found"], everywhere["false_alarms"]) == (0, 3)
    assert (siren["found"], siren["false_alarms"]) == (1, 1)
    assert 3600 * siren["hours"] == pytest.approx(30 - 2 - 8 - 4)


def test_scores_carry_a_digest_of_their_sound_and_its_labels():
    def digest_of(streams, **seeds):
        return figures(streams, **seeds)["sound_digest"]

    assert digest_of(BY_HAND) == digest_of(
        replace(BY_HAND, scores=BY_HAND.scores / 2), seeds=(1, 2)
    )
    relabelled = replace(BY_HAND.clips[0], events=BY_HAND.clips[0].events[1:]), BY_HAND.clips[1]
    others = replace(BY_HAND, heard_in="another room"), replace(BY_HAND, clips=relabelled)
    assert len({digest_of(each) for each in (BY_HAND, *others)}) == 3


def noisy_streams(seed, count, windows, every):
    """Events of 2 to 6 s, whose windows score higher than the rest."""
    rng, streams = np.random.default_rng(seed), []
    for _ in range(count):
        logits, events = rng.normal(-4, 1.5, (windows, 2)), []
        for at, name in enumerate(NAMES):
            for start in range(5 + 3 * at, windows - 10, every):
                length = rng.uniform(2, 6)
                events.append((name, start + 0.3, start + 0.3 + length))
                logits[start : round(start + length), at] += rng.uniform(2, 8 - at)
        streams.append((np.float32(1 / (1 + np.exp(-logits))), events))
    return scored(*streams)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_matching_and_psds_equal_those_of_psds_eval(monkeypatch):
    psds_eval = pytest.importorskip("psds_eval")
    # It calls a form of `fillna` that pandas 3 has dropped.
    fill = pd.DataFrame.fillna
    monkeypatch.setattr(
        pd.DataFrame,
        "fillna",
        lambda t, *a, method=None, **k: t.ffill() if method else fill(t, *a, **k),
    )
    monkeypatch.setattr(curves, "CURVE_THRESHOLDS", [0.97, 0.9, 0.7, 0.5, 0.3, 0.15])
    streams, bundle = noisy_streams(0, 3, 600, 40), detector()
    columns = ["filename", "event_label", "onset", "offset"]
    truth = [(s.name, e.label, e.start_s, e.end_s) for s in streams.clips for e in s.events]
    reference = psds_eval.PSDSEval(
        DETECTION_SHARE,
        EVENT_SHARE,
        ground_truth=pd.DataFrame(truth, columns=columns),
        metadata=pd.DataFrame(
            [(s.name, s.duration_s) for s in streams.clips], columns=["filename", "duration"]
        ),
    )
    for threshold in curves.CURVE_THRESHOLDS:
        own, detected = replace(bundle, thresholds=bundle.thresholds.with_confidence(threshold)), []
        for stream, scores, levels in streams.by_clip():
            finder = EventFinder(own)
            ended = [
                *(e for pair in zip(scores, levels, strict=True) for e in finder.add(*pair)),
                *finder.finish(),
            ]
            detected += [(stream.name, NAMES[e.position], e.start_s, e.end_s) for e in ended]
        reference.add_operating_point(pd.DataFrame(detected, columns=columns))
        counts = reference.operating_points.iloc[-1]["counts"]
        for at, name in enumerate(sorted(NAMES)):
            tally = ClassTrack(streams, own, NAMES.index(name)).alarms(Trigger(threshold))
            assert (tally.found.sum(), len(tally.false)) == (counts[at, at], counts[at, -1])
    # NumPy no longer turns an array of one value into an int.
    monkeypatch.setattr(psds_eval.psds, "int", lambda values: values.item(), raising=False)
    wanted = reference.psds(alpha_ct=0, alpha_st=1, max_efpr=100).value
    assert 0.3 < wanted < 0.95
    assert figures(streams)["psds"] == pytest.approx(wanted)


@pytest.mark.slow
def test_the_chosen_triggers_keep_the_rate_on_new_sound_and_a_looser_one_finds_more():
    validation, new = (noisy_streams(seed, 5, 3600, 300) for seed in (1, 2))
    recalls = []
    for rate in (2, 30):
        thresholds, _ = validate({CLEAN_CLIPS: validation}, false_alarms_per_hour=rate)
        found = figures(new, replace(detector(), thresholds=thresholds))
        assert rate / 5 < found["worst_false_alarms_per_hour"] < 1.5 * rate
        recalls.append(found["event_recall"])
    assert 0.3 < recalls[0] < recalls[1]


def test_a_threshold_is_raised_where_the_sound_is_too_short_for_the_rate():
    half_hour = {CLEAN_CLIPS: scored((tenths("5" + "." * 1799, "." * 1800), []))}
    chosen = [validate(half_hour, false_alarms_per_hour=rate)[0] for rate in (2, 1, 0.01)]
    odds = [each.triggers[0].threshold / (1 - each.triggers[0].threshold) for each in chosen]
    assert odds == pytest.approx([1.1, 2.2, 1.1 * np.exp(1.5)], rel=0.03)


def test_an_alarm_that_never_stops_does_not_pass_for_one_false_alarm():
    hum = scored((tenths("3" * 100 + "999" + "3" * 3497, "." * 3600), [("siren", 100, 103)]))
    thresholds, recall = validate({CLEAN_CLIPS: hum}, false_alarms_per_hour=5)
    assert (thresholds.triggers[0].threshold > 0.6, recall) == (True, 1)


def test_smoothing_keeps_the_rate_where_a_false_alarm_has_the_highest_score():
    line = tenths("1...11111...1...", "." * 16) * 10
    sound = scored((line, [("siren", 4, 9), ("siren", 12, 13)]))
    thresholds, recall = validate({CLEAN_CLIPS: sound})
    assert not len(ClassTrack(sound, detector(), 0).alarms(thresholds.triggers[0]).false)
    assert recall >= 0.5 and thresholds.triggers[0].windows > 1


def test_the_rate_must_hold_in_each_kind_of_validation_sound():
    calm, harsh = (scored((tenths(line, "." * 7), [])) for line in ("..3....", "..8...."))
    sounds = {CLEAN_CLIPS: calm, outcomes.STREET: harsh}
    thresholds, _ = validate(sounds)
    assert not len(ClassTrack(harsh, detector(), 0).alarms(thresholds.triggers[0]).false)


@pytest.mark.slow
def test_a_model_that_breaks_the_rate_is_never_the_best(tmp_path):
    streams, rows = noisy_streams(3, 4, 1800, 100), []
    for name, threshold in (("eager", 0.2), ("careful", 0.95)):
        triggers = detector((threshold,), (threshold,)).thresholds
        bundle = outcomes.bundle(name, "int8", NAMES, b"", thresholds=triggers)
        frontend = replace(
            bundle.frontend,
            settings=replace(bundle.frontend.settings, frames=32, sample_rate_hz=8192),
        )
        replace(bundle, frontend=frontend, hop_samples=8192).save(tmp_path / name)
        rows.append(make_row(outcome_of(streams, model=name, folder=tmp_path / name)))
    eager, careful = compare(rows)
    assert eager["event_recall"] > careful["event_recall"]
    assert (eager["best"], eager["tied_with_best"], careful["best"]) == (False, False, True)
    (answer,) = answers(Report(compare(rows[:1])))
    assert "No model keeps to the rate" in answer.headline
    assert "clearly too many" in answer.findings["False alarms"]
