import numpy as np

from facefront.svm.plateau import find_plateau


def plateau_of(scores, noise, dropped=()):
    """The plateau of pairs on a line, whose folds' scores have exactly these means."""
    scores = np.array(scores)
    errors = np.random.default_rng(0).normal(0, noise, (len(scores), 10))
    folds = scores[:, None] + errors - errors.mean(axis=1, keepdims=True)
    positions = np.column_stack([np.arange(len(scores)), np.zeros(len(scores))])
    return find_plateau(positions, scores, folds, np.isin(np.arange(len(scores)), dropped))


SCORES = [0.6, 0.9, 0.9, 0.9, 0.9, 0.902, 0.6]


def test_a_lead_within_noise_loses_to_the_middle_and_a_clear_one_wins():
    assert plateau_of(SCORES, noise=0.02).index == 3
    assert plateau_of(SCORES, noise=0.0002).index == 5


def test_a_dropped_pair_is_never_chosen():
    assert plateau_of(SCORES, noise=0.02, dropped=[3]).index == 4


def test_pairs_without_any_score_all_tie():
    positions, folds = np.arange(6.0).reshape(3, 2), np.full((3, 4), np.nan)
    assert find_plateau(positions, np.full(3, -np.inf), folds, np.zeros(3, bool)).index == 1
