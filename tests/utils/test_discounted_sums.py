import numpy as np

from memrl.utils.returns import compute_discounted_sums, compute_gae


def test_compute_discounted_sums_restarts_at_zero_discount():
    assert compute_discounted_sums([1.0, 2, 4, 8], [0.5, 0, 0.5, 0.5]).tolist() == [2, 2, 8, 8]


def test_compute_gae_stops_at_episode_end():
    td_errors = np.array([[1.0, 1], [2, 2], [4, 4]])
    is_last = np.array([[0, 0], [0, 1], [0, 0]], bool)
    advantages = compute_gae(td_errors, is_last, discount=0.5, gae_lambda=0.5)
    assert advantages.tolist() == [[1.75, 1.5], [3, 2], [4, 4]]
