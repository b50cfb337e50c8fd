from typing import NamedTuple

import numpy as np
import pytest
from helpers.components import Corridor, CorridorSettings
from hypothesis import given
from hypothesis import strategies as st

from memrl import Episodes, Replay

ENV_COUNT = 3


class Transition(NamedTuple):
    action: int
    reward: float
    terminal: bool
    next_id: int


def fill_replay(capacity, step_count, stack=1, seed=0, skipped_steps=0):
    """Return a buffer, and as a reference all observations and all transitions, by step ID."""
    env = Corridor(CorridorSettings(count=ENV_COUNT, stack=stack, length=5, limit=7))
    episodes = Episodes(env, ENV_COUNT, seed)
    replay = Replay(env.spec, capacity)
    rng = np.random.default_rng(seed)
    observations, transitions = {}, {}
    for time in range(step_count):
        step = episodes.step
        actions = rng.integers(2, size=ENV_COUNT)
        outcome, _ = episodes.advance(actions)
        outcome.reward[:] = rng.integers(-5, 5, ENV_COUNT)
        if time >= skipped_steps:
            replay.write(step, actions, outcome)
        for index in range(ENV_COUNT):
            observations[step.id[index]] = step.observation[index]
            observations[outcome.id[index]] = outcome.observation[index]
            transitions[step.id[index]] = Transition(
                actions[index], outcome.reward[index], outcome.terminal[index], outcome.id[index]
            )
    return replay, observations, transitions


@given(
    capacity=st.integers(40, 200),
    step_count=st.integers(8, 70),
    stack=st.integers(1, 4),
    n=st.integers(1, 6),
    skipped_steps=st.integers(0, 2),
)
def test_replay_sample_matches_reference(capacity, step_count, stack, n, skipped_steps):
    replay, observations, transitions = fill_replay(capacity, step_count, stack, capacity, skipped_steps)
    batch = replay.sample(np.random.default_rng(0), 40, n, discount=0.5)
    for index, start_id in enumerate(batch.id):
        next_id, expected_reward, expected_discount = start_id, 0, 1
        for _ in range(n):
            if next_id in transitions:
                transition = transitions[next_id]
                expected_reward += expected_discount * transition.reward
                expected_discount *= 0 if transition.terminal else 0.5
                next_id = transition.next_id
        assert batch.action[index] == transitions[start_id].action
        assert batch.reward[index] == expected_reward
        assert batch.discount[index] == expected_discount
        assert (batch.observation[index] == observations[start_id]).all()
        assert (batch.next_observation[index] == observations[next_id]).all()
    assert (replay.ahead(batch.id, n) == batch.next_id).all()


def test_replay_stores_each_frame_once_as_uint8():
    replay, _, _ = fill_replay(100, 60, stack=4)
    assert len(replay) == 100
    assert replay.columns["frame"].nbytes == 100 * 8 * 8


def test_replay_observations_raises_for_overwritten_step():
    replay, _, _ = fill_replay(50, 60)
    ids = np.array([-1, replay.oldest - 1, replay.oldest, replay.newest, replay.newest + 1])
    assert replay.kept(ids).tolist() == [False, False, True, True, False]
    with pytest.raises(LookupError):
        replay.observations(ids[1:2])


def test_replay_sample_ids_is_uniform():
    replay, _, transitions = fill_replay(200, 10)
    ids, counts = np.unique(replay.sample_ids(np.random.default_rng(0), 30_000), return_counts=True)
    assert set(ids) == set(transitions)
    assert counts.min() > 850
    assert counts.max() < 1150


def test_replay_sample_ids_applies_filter():
    replay, _, _ = fill_replay(200, 10)
    assert set(replay.sample_ids(np.random.default_rng(0), 20, where=lambda ids: ids == 2)) == {2}


@pytest.mark.parametrize(("step_count", "where"), [(10, lambda ids: ids < 0), (0, None)])
def test_replay_sample_ids_raises_without_matching_transition(step_count, where):
    replay, _, _ = fill_replay(200, step_count)
    with pytest.raises(LookupError):
        replay.sample_ids(np.random.default_rng(0), 1, where)
