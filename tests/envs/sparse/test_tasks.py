import math

import numpy as np
import pytest
from memrl.envs.sparse.tasks import Hopper

import memrl


def run_policy(task, policy, seed=0):
    """Return the Steps of one episode, including the reset."""
    config = memrl.config("random", "sparse", {"env.task": task, "env.count": 1})
    with config.env_class(config.env) as env:
        steps = [env.reset(np.array([0]), np.array([seed]))]
        while not steps[-1].last[0]:
            steps.append(env.step(np.float32([policy(steps[-1].observation[0])])))
    return steps


def get_rewards(steps):
    return [step.reward[0] for step in steps[1:]]


@pytest.mark.parametrize(
    ("task", "action_size", "max_steps"), [("mountain_car", 1, 999), ("pendulum", 1, 200), ("point", 2, 50)]
)
def test_sparse_zero_actions_get_no_reward_until_time_limit(task, action_size, max_steps):
    steps = run_policy(task, lambda _: [0] * action_size)
    assert get_rewards(steps) == [0] * max_steps
    assert not steps[-1].terminal[0]


def test_mountain_car_rewards_summit_without_action_cost():
    steps = run_policy("mountain_car", lambda state: [math.copysign(1, state[1])])
    assert get_rewards(steps) == [0] * (len(steps) - 2) + [1]
    assert steps[-1].terminal[0]
    assert steps[-1].success[0]


@pytest.mark.parametrize("seed", range(3))
def test_pendulum_starts_hanging_and_rewards_slow_upright_state(seed):
    def swing_up(state):
        energy = state[2] ** 2 / 2 + 15 * (state[0] - 1)
        return [np.clip(-energy * state[2], -2, 2)]

    steps = run_policy("pendulum", swing_up, seed)
    assert steps[0].observation[0, 0] < -0.99
    assert sum(get_rewards(steps)) == 1
    assert steps[-1].terminal[0]
    assert steps[-1].observation[0, 0] > 0.98
    assert abs(steps[-1].observation[0, 2]) < 1
    assert not any(
        get_rewards(run_policy("pendulum", lambda state: [math.copysign(2, state[2])], seed))
    )  # too fast


def test_point_rewards_only_within_goal_radius():
    steps = run_policy("point", lambda _: [-0.0375, 0.075 * math.sqrt(0.75)])
    assert get_rewards(steps)[:15] == pytest.approx([0] * 10 + [0.825, 0.9, 0.975, 0.95, 0.875], abs=1e-5)
    assert not any(get_rewards(steps)[16:])
    assert run_policy("point", lambda _: [5, -5])[1].observation[0] == pytest.approx([0.1, -0.1])


def test_hopper_fall_is_failure_without_reward():
    steps = run_policy("hopper", lambda _: [0, 0, 0])
    assert not any(get_rewards(steps))
    assert steps[-1].failure[0]


def test_hopper_rewards_steps_beyond_goal_and_succeeds_once():
    env = Hopper()
    env.reset(seed=0)
    outcomes = []
    for x in 0.9, 1.1, 1.2:
        env.simulator.data.qpos[0] = x
        _, reward, _, _, info = env.step(np.zeros(3))
        outcomes.append((reward, info["is_success"]))
    assert outcomes == [(0, False), (1, True), (1, False)]
