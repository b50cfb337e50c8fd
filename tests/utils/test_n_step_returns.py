import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memrl.utils.returns import compute_n_step_returns


def test_n_step_returns_match_literal_values():
    rewards, next_values = np.array([1.0, 2.0, 4.0]), np.array([100.0, 8.0, 16.0])
    returns = compute_n_step_returns(rewards, next_values, n=2, discount=0.5)
    assert returns.tolist() == [1 + 1 + 2, 2 + 2 + 4, 4 + 8]


@given(st.integers(1, 30), st.integers(1, 40), st.sampled_from([0, 0.9, 1]))
def test_n_step_returns_match_explicit_sum(length, n, discount):
    rewards, next_values = np.random.default_rng(length).normal(size=(2, length))
    expected = []
    for t in range(length):
        step_count = min(n, length - t)
        reward_sum = sum(discount**j * rewards[t + j] for j in range(step_count))
        expected.append(reward_sum + discount**step_count * next_values[t + step_count - 1])
    assert compute_n_step_returns(rewards, next_values, n, discount) == pytest.approx(expected)
