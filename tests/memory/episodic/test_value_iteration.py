import numpy as np
import pytest
import torch

from memrl import DND, plan


def get_zero_keys(ids):
    return torch.zeros(len(ids), 1)


def test_plan_stitches_two_episodes():
    # One episode visits states 0, 1, 2 without reward. Another goes from 1 to 3 by action 1, for reward 10.
    keys_by_step = torch.tensor([[0.0], [1.0], [2.0], [1.0], [3.0]])
    memory = DND(1, 2, neighbours=1)
    sources = [0, 1, 3]
    memory.write(
        keys_by_step[sources],
        0.0,
        [0, 0, 1],
        sources=sources,
        rewards=[-1.0, 0.0, 10.0],
        successors=[1, -1, -1],
    )
    assert plan(memory, lambda ids: keys_by_step[ids], discount=0.5, sweeps=3) == 0
    assert memory.values[0, :2].tolist() == [4, 0]
    assert memory.values[1, 0] == 10


def test_plan_matches_reference_value_iteration():
    rng = np.random.default_rng(0)
    keys = torch.randn(80, 3)
    actions = rng.choice([0, 2], 40)
    rewards = -rng.random(40)  # negative, so that the 0 of the empty action would win if it were included
    successors = np.where(rng.random(40) < 0.2, -1, np.arange(40, 80))
    values = rng.random(40)
    values[successors < 0] = rewards[successors < 0]
    memory = DND(3, 3, neighbours=4)
    memory.write(keys[:40], values, actions, rewards=rewards, successors=successors)
    last_used_at = memory.column("last_used_at", 0)
    plan(memory, lambda ids: keys[ids], discount=0.9, sweeps=5, distance_cost=0.1)

    def compute_q(step, action):
        entries = np.flatnonzero(actions == action)
        distances = (keys[entries] - keys[step]).norm(dim=1).numpy()
        nearest = np.argsort(distances)[:4]
        kernel = 1 / (distances[nearest] ** 2 + 1e-3)
        costs = 0.1 * np.abs(rewards).mean() * distances[nearest]
        return kernel @ (values[entries[nearest]] - costs) / kernel.sum()

    for _ in range(5):
        next_values = [max(compute_q(step, 0), compute_q(step, 2)) if step >= 0 else 0 for step in successors]
        values = rewards + 0.9 * np.array(next_values)
    for action in 0, 2:
        expected = values[actions == action]
        assert memory.values[action, : len(expected)].tolist() == pytest.approx(expected, abs=1e-5)
    assert (memory.column("last_used_at", 0) == last_used_at).all()


def test_plan_accepts_empty_memory():
    assert plan(DND(1, neighbours=1), None, 0.5, 2) == 0


def test_plan_skips_entries_without_reward():
    memory = DND(1, neighbours=1)
    memory.write([[0.0]], 8.0)
    memory.write([[5.0]], 0.0, rewards=1.0, successors=0)
    plan(memory, get_zero_keys, 0.5, 2)
    assert memory.values[0, :2].tolist() == [8, 5]


@pytest.mark.parametrize(("distance_cost", "expected"), [(0.5, -1.5), (0, -1.5), (-0.5, -0.5)])
def test_plan_with_negative_distance_cost_prefers_distant_action(distance_cost, expected):
    memory = DND(1, 2, neighbours=1)
    memory.write([[0.0], [4.0]], -1.0, [0, 1])
    memory.write([[9.0]], 0.0, rewards=-1.0, successors=0)
    plan(memory, get_zero_keys, 0.5, 1, distance_cost)
    assert memory.values[0, 1] == expected
