import numpy as np

from soundstudy.inference.decisions import mean_scores, vote, vote_weights

# Two windows lean to class 0 and one is sure of class 1; then a clip of a single window.
SCORES = np.array([[0.6, 0.4, 0], [0.6, 0.4, 0], [0, 1, 0], [0.1, 0.2, 0.7]], np.float32)
LEVELS_DBFS = np.array([-20, -40, -40, -120], np.float32)


def test_mean_voting_follows_the_sure_window_and_majority_voting_the_many():
    assert vote(SCORES, LEVELS_DBFS, np.array([3, 1]), "mean").tolist() == [1, 2]
    assert vote(SCORES, LEVELS_DBFS, np.array([3, 1]), "majority").tolist() == [0, 2]


def test_weighted_voting_counts_a_window_ten_times_for_each_20_db():
    counts = np.array([3, 1])
    by_hand = [[6.6 / 12, 5.4 / 12, 0], [0.1, 0.2, 0.7]]
    means = mean_scores(SCORES, counts, vote_weights(LEVELS_DBFS))
    np.testing.assert_allclose(means, by_hand, rtol=1e-5)
    assert vote(SCORES, LEVELS_DBFS, counts, "weighted").tolist() == [0, 2]


def test_a_tie_of_votes_goes_to_the_tied_class_with_the_higher_mean():
    scores = np.array([[0.51, 0, 0.49], [0, 0.6, 0.4]], np.float32)
    assert vote(scores, LEVELS_DBFS[:2], np.array([2]), "majority").tolist() == [1]


def test_no_clips_give_no_answers():
    for voting in ("weighted", "mean", "majority"):
        assert vote(np.zeros((0, 3), np.float32), np.zeros(0), np.zeros(0, int), voting).size == 0
