"""The mazes as Gymnasium envs."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers.env_rollouts import make_env, run_episode
from memrl.envs.grid.base import FORWARD, LEFT, RIGHT
from memrl.envs.gym import Gym

from memrl.errors import InputError

ENV_IDS = ["memrl/GoalSearch-v0", "memrl/IMaze-v0", "memrl/DoomMaze-v0"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_exported_env_passes_gymnasium_checker(env_id):
    with gymnasium.make(env_id, render_mode="rgb_array") as env:
        check_env(env.unwrapped)
        observation, info = env.reset(seed=0)
        assert info["pose"].shape == (3,)
        assert info["is_success"] is False
        if observation.ndim == 3:
            np.testing.assert_array_equal(env.render(), observation[-3:].transpose(1, 2, 0))


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_exported_env_runs_in_gym_adapter(env_id):
    with make_env(Gym, id=env_id) as env:
        steps = run_episode(env, 0, [LEFT, RIGHT])
        assert env.spec.has_success
        assert steps[-1].observation.dtype == np.uint8
        assert len(steps) == 3


def test_exported_env_reports_termination_and_truncation():
    env = gymnasium.make("memrl/IMaze-v0", length=1, max_steps=4)
    outcomes = set()
    for turn in (LEFT, RIGHT):
        env.reset(seed=0)
        *_, (_, reward, terminated, truncated, info) = map(env.step, [FORWARD, FORWARD, turn, FORWARD])
        outcomes.add((reward, terminated, truncated, info["is_success"]))
    assert outcomes == {(1, True, False, True), (-1, True, False, False)}
    env.reset()
    assert [env.step(LEFT)[1:4] for _ in range(4)][-2:] == [(-0.04, False, False), (-0.04, False, True)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(LEFT)


def test_exported_env_renders_agent_heading():
    env = gymnasium.make("memrl/IMaze-v0", length=2, render_mode="rgb_array")
    env.reset(seed=0)
    image = env.render()
    assert image.shape == (6 * 16, 5 * 16, 3)
    assert len(np.unique(image.reshape(-1, 3), axis=0)) == 6
    arrow = (image[16:32, 32:48] != image[16, 32]).any(-1)
    assert arrow[:8].sum() > 2 * arrow[8:].sum() > 0  # the arrow points south


@pytest.mark.parametrize(
    ("setting_values", "message"),
    [
        ({"lenght": 5}, "did you mean 'length'"),
        ({"count": 2}, "count must be 1, got 2"),
        ({"name": "gym"}, "unknown setting 'name'"),
    ],
)
def test_exported_env_rejects_invalid_settings(setting_values, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make("memrl/IMaze-v0", **setting_values)


@pytest.mark.parametrize("action", [-1, 3, 0.5])
def test_exported_env_rejects_invalid_action(action):
    env = gymnasium.make("memrl/IMaze-v0", disable_env_checker=True)
    env.reset()
    with pytest.raises(InputError, match=r"not in Discrete\(3\)"):
        env.step(action)
