import itertools

import numpy as np
import pytest

from memrl.comparison.statistics import bootstrap_over_games, bootstrap_over_seeds


def test_bootstrap_over_seeds_point_estimates():
    statistics = bootstrap_over_seeds([100, 1, 2, 3, 4, 8, 9, 0])
    assert [estimate.value for estimate in statistics] == [15.875, 3.5, 4.25]
    assert bootstrap_over_seeds([1, 2, 3, 7, 100]).iqm.value == 4


def test_bootstrap_over_seeds_has_no_interval_for_one_seed():
    assert bootstrap_over_seeds([5]) == ((5, None, None),) * 3


def test_bootstrap_over_seeds_is_order_independent():
    assert bootstrap_over_seeds([3, 9, 1, 4]) == bootstrap_over_seeds([1, 3, 4, 9])


def test_bootstrap_over_seeds_matches_exhaustive_bootstrap():
    scores = np.array([0.0, 1.1, 2.3, 3.9, 6.2, 10.7])
    resamples = np.sort(list(itertools.product(scores, repeat=6)))
    exact_distributions = resamples.mean(1), np.median(resamples, 1), resamples[:, 1:-1].mean(1)
    for estimate, exact in zip(bootstrap_over_seeds(scores), exact_distributions, strict=True):
        assert estimate.low < estimate.value < estimate.high
        assert np.quantile(exact, 0.02) - 1e-9 <= estimate.low <= np.quantile(exact, 0.03) + 1e-9
        assert np.quantile(exact, 0.97) - 1e-9 <= estimate.high <= np.quantile(exact, 0.98) + 1e-9


def test_bootstrap_over_games_resamples_only_within_games():
    statistics = bootstrap_over_games([[0, 0], [1, 1], [8, 8]])
    assert statistics.mean == (3, 3, 3)
    assert statistics.median == (1, 1, 1)
    assert bootstrap_over_games([[0, 2], [4, 10]]).mean == (4, 2, 6)


def test_bootstrap_over_games_pools_runs_for_iqm():
    assert bootstrap_over_games([[0, 2], [3, 10]]).iqm.value == 2.5


def test_bootstrap_over_games_weights_games_equally():
    statistics = bootstrap_over_games([[0] * 6, [1] * 2])
    assert [estimate.value for estimate in statistics] == pytest.approx([0.5] * 3)


def test_bootstrap_over_games_has_no_interval_if_a_game_has_one_seed():
    assert bootstrap_over_games([[0, 2], [4]]).mean == (2.5, None, None)
