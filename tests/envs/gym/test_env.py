import sys
from itertools import repeat

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers.env_rollouts import (
    assert_episodes_are_reproducible,
    concatenate_field,
    make_env,
    reset_env,
    run_episode,
    sample_actions,
)
from memrl.envs.gym import Gym, GymSettings

from memrl.errors import InputError


class CounterEnv(gymnasium.Env):
    """Counts to 3 in a reused observation buffer. The reward equals the action."""

    observation_space = spaces.Box(0, 3, (1,), np.float64)
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, size=1, required_module=None):
        if required_module:
            __import__(required_module)
        self.count = np.zeros(size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {"is_success": False}

    def step(self, action):
        self.count += 1
        step_count = self.count[0]
        return (
            self.count,
            action,
            step_count == 3,
            False,
            {"is_success": step_count == 2, "hurt": step_count == 1},
        )


gymnasium.register("Counter-v0", CounterEnv)


def get_final_flags(steps):
    return [name for name in ("terminal", "failure", "success") if getattr(steps[-1], name)[0]]


def test_gym_copies_reused_buffer_and_prefers_termination_to_truncation():
    with make_env(Gym, id="Counter-v0", max_steps=3) as env:
        steps = run_episode(env, 0, [0, 1, 2])
    assert concatenate_field(steps, "observation").tolist() == [[0], [1], [2], [3]]
    assert steps[0].observation.dtype == np.float32
    assert concatenate_field(steps, "reward").tolist() == [0, -1, 0, 1]
    assert get_final_flags(steps) == ["terminal"]
    assert concatenate_field(steps, "success").tolist() == [False, False, True, False]
    assert env.spec.has_success
    assert not env.spec.has_failure


@pytest.mark.parametrize(
    ("rule", "last_action", "expected_indices"),
    [
        ("none", 2, []),
        ("Termination", 2, [3]),
        ("termination_with_reward", 2, [3]),
        ("termination_with_reward", 1, []),
        ("termination-without-reward", 1, [3]),
        ("termination_without_reward", 2, []),
        ("reward < -.5", 2, [1]),
        ("reward>0", 2, [3]),
        ("info:hurt", 2, [1]),
    ],
)
@pytest.mark.parametrize("name", ["failure", "success"])
def test_gym_applies_outcome_rule(name, rule, last_action, expected_indices):
    with make_env(Gym, id="Counter-v0", **{"failure": "none", "success": "none", name: rule}) as env:
        assert (
            np.flatnonzero(concatenate_field(run_episode(env, 0, [0, 1, last_action]), name)).tolist()
            == expected_indices
        )
        assert getattr(env.spec, f"has_{name}") == (rule != "none")


def test_gym_success_overrides_failure():
    with make_env(Gym, id="Counter-v0", failure="termination", success="reward>0") as env:
        assert get_final_flags(run_episode(env, 0, [1, 1, 2])) == ["terminal", "success"]


@pytest.mark.parametrize(
    ("setting_values", "actions", "expected"),
    [
        ({"id": "CartPole-v1"}, [0] * 99, ["terminal", "failure"]),
        ({"id": "cartpole", "max_steps": 3}, [0] * 99, []),
        ({"id": "MountainCar-v0"}, [1] * 200, []),
        ({"id": "MountainCar-v0"}, [2] * 40 + [0] * 40 + [2] * 99, ["terminal", "success"]),
        ({"id": "FrozenLake-v1", "options.is_slippery": "false"}, [1, 2], ["terminal", "failure"]),
        (
            {"id": "FrozenLake-v1", "options.is_slippery": "false"},
            [1, 1, 2, 1, 2, 2],
            ["terminal", "success"],
        ),
        ({"id": "CliffWalking-v1"}, [1], ["failure"]),
        ({"id": "CliffWalking-v1"}, [0, *[1] * 11, 2], ["terminal", "success"]),
        ({"id": "MiniGrid-Empty-5x5-v0"}, [2, 2, 1, 2, 2], ["terminal", "success"]),
        ({"id": "MiniGrid-Empty-5x5-v0"}, [0] * 100, []),
        ({"id": "MiniGrid-DistShift1-v0"}, [2, 2], ["terminal", "failure"]),
    ],
)
def test_gym_infers_rules_for_known_envs(setting_values, actions, expected):
    with make_env(Gym, **setting_values) as env:
        assert get_final_flags(run_episode(env, 0, actions)) == expected


@pytest.mark.parametrize(
    ("setting_values", "length"),
    [
        ({"id": "CliffWalking-v1"}, 1000),
        ({"id": "CliffWalking-v1", "options.max_episode_steps": 7}, 7),
        ({"id": "MountainCar-v0", "max_steps": 250}, 250),
        ({"id": "MiniGrid-Empty-16x16-v0"}, 1024),
    ],
)
def test_gym_applies_time_limit(setting_values, length):
    with make_env(Gym, **setting_values) as env:
        assert len(run_episode(env, 0, repeat(0))) - 1 == length


@pytest.mark.parametrize("id", ["CartPole-v1", "Taxi", "Blackjack-v1", "MiniGrid-Fetch-5x5-N2-v0"])
def test_gym_episode_depends_only_on_seed_and_actions(id):
    assert_episodes_are_reproducible(Gym, 60, id=id, max_steps=25)


def test_gym_preserves_box_action_bounds():
    with make_env(Gym, id="Pendulum-v1") as env:
        assert env.spec.actions == spaces.Box(-2, 2, (1,))
        assert (
            run_episode(env, 0, [[2.0]])[1].observation[0, 2]
            > run_episode(env, 0, [[1.0]])[1].observation[0, 2]
        )


def test_gym_encodes_minigrid_as_one_hot_with_distinct_missions():
    grid_size = 7 * 7 * (11 + 6 + 4)
    encodings_by_mission = {}
    with make_env(Gym, id="MiniGrid-Fetch-5x5-N2-v0") as env:
        for seed in range(200):
            observation = reset_env(env, seed).observation[0]
            assert observation[: 4 + grid_size].sum() == 1 + 7 * 7 * 3
            encodings_by_mission[env._envs[0].unwrapped.mission] = observation[4 + grid_size :].tobytes()
    assert (env.spec.observation.dtype, observation.max()) == ("uint8", 1)
    assert len(set(encodings_by_mission.values())) == len(encodings_by_mission) > 30


def test_gym_downscales_atari_frames():
    with make_env(Gym, id="ALE/Pong-v5") as env:
        assert run_episode(env, 0, sample_actions(env, 0, 2))[-1].observation.shape == (1, 3, 84, 64)


def test_gym_imports_module_from_working_directory(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    (tmp_path / "custom_gym_envs.py").write_text(
        "import gymnasium\nprint('hello')\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
    )
    with make_env(Gym, id="custom_gym_envs:Mine-v0") as env:
        assert reset_env(env, 0).observation.shape == (1, 4)
    assert capsys.readouterr().out == ""
    assert GymSettings(id="custom_gym_envs:Mine-v0").user_code() == {"id": "custom_gym_envs:Mine-v0"}
    assert GymSettings().user_code() == {}


@pytest.mark.parametrize(
    ("setting_values", "message"),
    [
        ({"id": "CartPol-v1"}, "did you mean 'CartPole-v1'"),
        ({"id": "FrozenLake-v0"}, "did you mean 'FrozenLake-v1'"),
        ({"id": "MiniGrid-Emty-5x5-v0"}, "did you mean 'MiniGrid-Empty-5x5-v0'"),
        ({"id": "no_such_module:Env-v0"}, "needs the module 'no_such_module'"),
        ({"id": "my/file.py:Env-v0"}, "a module name"),
        ({"id": "popgym-RepeatFirstEasy-v0"}, "pip install popgym"),
        ({"id": "LunarLander-v3"}, r"gymnasium\[box2d\]"),
        ({"id": "MiniGrid-WFC-MazeSimple-v0"}, r"minigrid\[wfc\]"),  # raised only on reset
        ({"id": "VizdoomBasic-v1"}, "use env=vizdoom"),
        (
            {"id": "Counter-v0", "options.required_module": "no_such_module"},
            "needs the module 'no_such_module'",
        ),
        ({"id": "Counter-v0", "options.color": 1}, "env.options.*unexpected keyword argument 'color'$"),
        ({"id": "Counter-v0", "options.size": 2}, "does not match observation_space"),
        ({"failure": "reward<low"}, "env.failure=reward<low: expected auto, none"),
    ],
)
def test_gym_rejects_invalid_input_in_one_line(setting_values, message, monkeypatch):
    for module in ("popgym", "Box2D", "imageio", "imageio.v2"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=message) as error, make_env(Gym, **setting_values) as env:
        reset_env(env, 0)
    assert str(error.value).startswith("env.")
    assert "\n" not in str(error.value)
