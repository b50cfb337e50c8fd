import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memrl import Mode
from memrl.exploration.epsilon_greedy import EpsilonSettings, init_action_repeat_state, select_epsilon_greedy


def test_epsilon_schedule_matches_published_defaults():
    epsilons = [EpsilonSettings().get_epsilon(steps) for steps in (0, 5_000, 15_000, 25_000, 10**7)]
    assert epsilons == pytest.approx([1, 1, 0.5005, 0.001, 0.001])


def test_epsilon_greedy_breaks_ties_uniformly():
    q_values = np.tile([1.0, 0.0, 1.0], (4000, 1))
    mode = Mode(np.random.default_rng(0), training=False)
    settings = EpsilonSettings(eval_epsilon=0, hold=4)
    actions, _ = select_epsilon_greedy(q_values, init_action_repeat_state(4000), settings, 0, mode)
    assert np.bincount(actions) / 4000 == pytest.approx([0.5, 0, 0.5], abs=0.03)


def test_epsilon_greedy_repeats_random_actions_for_zipf_durations():
    q_values = np.tile([1.0, 0.0, 1.0], (4000, 1))
    mode = Mode(np.random.default_rng(0), training=True)
    settings = EpsilonSettings(eval_epsilon=0, hold=4)
    first_actions, state = select_epsilon_greedy(q_values, init_action_repeat_state(4000), settings, 0, mode)
    second_actions, _ = select_epsilon_greedy(q_values, state, settings, 0, mode)
    _, remaining_steps = state
    assert remaining_steps.max() == 3
    assert (remaining_steps == 0).mean() == pytest.approx(6 / math.pi**2, abs=0.03)
    assert (first_actions == second_actions)[remaining_steps > 0].all()


@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 1]))
def test_epsilon_greedy_respects_action_mask(seed, epsilon):
    rng = np.random.default_rng(seed)
    env_indices = np.arange(50)
    settings = EpsilonSettings(eval_epsilon=epsilon, hold=5)
    state = init_action_repeat_state(50)
    for _ in range(4):
        q_values = rng.normal(size=(50, 4))
        allowed = rng.random((50, 4)) < 0.4
        allowed[env_indices, rng.integers(4, size=50)] = True
        actions, state = select_epsilon_greedy(
            q_values, state, settings, 0, Mode(rng, False, allowed=allowed)
        )
        assert allowed[env_indices, actions].all()
        if epsilon == 0:
            assert (actions == np.where(allowed, q_values, -np.inf).argmax(1)).all()
