import subprocess
import sys
from itertools import repeat

import numpy as np
import pytest
from helpers.env_rollouts import (
    assert_episodes_are_reproducible,
    assert_frame_stacks_shift,
    concatenate_field,
    make_env,
    reset_env,
    run_episode,
    sample_actions,
)
from memrl.envs.atari import Atari, AtariSettings

from memrl.errors import InputError


@pytest.mark.parametrize("name", ["ms_pacman", "MsPacman", "ALE/MsPacman-v5", "MsPacmanNoFrameskip-v4"])
def test_atari_settings_normalize_game_name(name):
    assert AtariSettings(game=name).game == "ms_pacman"


@pytest.mark.parametrize(("game", "message"), [("pongg", "did you mean 'pong'"), ("joust", "single-player")])
def test_atari_rejects_invalid_game(game, message):
    with pytest.raises(InputError, match=f"env.game.*{message}"):
        make_env(Atari, game=game)


@pytest.mark.parametrize(("game", "lives", "min_best_reward"), [("breakout", 5, 1), ("ms_pacman", 3, 10)])
def test_atari_runs_full_game(game, lives, min_best_reward):
    with make_env(Atari, game=game) as env:
        steps = run_episode(env, 3, sample_actions(env, 0, 5000))
    assert env.spec.has_failure
    assert not env.spec.has_success
    assert steps[-1].terminal[0]
    assert steps[-1].failure[0]
    assert concatenate_field(steps, "failure").sum() == lives
    assert concatenate_field(steps, "reward").max() >= min_best_reward
    assert steps[-1].observation.shape == (1, *env.spec.observation.shape) == (1, 4, 84, 84)
    assert_frame_stacks_shift(steps, 4)


def test_atari_truncation_is_not_failure_and_has_new_frame():
    with make_env(Atari, game="ms_pacman", max_frames=400, stack=2) as env:
        limited = run_episode(env, 0, repeat(3))
    with make_env(Atari, game="ms_pacman", stack=2) as env:
        unlimited = run_episode(env, 0, [3] * 100)
    assert len(limited) == 101
    assert not (limited[-1].terminal[0])
    assert not (limited[-1].failure[0])
    np.testing.assert_array_equal(
        concatenate_field(limited, "observation"), concatenate_field(unlimited, "observation")
    )
    assert_frame_stacks_shift(limited, 2)


def test_atari_game_over_without_life_counter_is_not_failure():
    with make_env(Atari, game="surround") as env:  # ALE reports one life, then none
        steps = run_episode(env, 0, sample_actions(env, 0, 5000))
    assert steps[-1].terminal[0]
    assert not env.spec.has_failure
    assert not concatenate_field(steps, "failure").any()


@pytest.mark.parametrize(("game", "expected"), [("pong", False), ("amidar", True)])
def test_atari_detects_life_counter_that_starts_at_zero(game, expected):
    with make_env(Atari, game=game) as env:
        assert env.spec.has_failure == expected


@pytest.mark.parametrize(
    ("step_count", "setting_values"),
    [(300, {"game": "breakout", "sticky": 0.25}), (60, {"game": "pong", "max_frames": 160, "sticky": 0.9})],
)
def test_atari_episode_depends_only_on_seed_and_actions(step_count, setting_values):
    assert_episodes_are_reproducible(Atari, step_count, **setting_values)


def test_atari_seed_affects_only_noops_and_sticky_actions():
    def seeds_differ(**setting_values):
        with make_env(Atari, **setting_values) as env:
            first_steps, second_steps = (
                run_episode(env, seed, sample_actions(env, 0, 40)) for seed in (0, 1)
            )
        return (
            concatenate_field(first_steps, "observation") != concatenate_field(second_steps, "observation")
        ).any()

    assert seeds_differ()
    assert seeds_differ(noops=0, sticky=0.5)
    assert not seeds_differ(noops=0)


def test_atari_rejects_out_of_range_action():
    with make_env(Atari) as env:
        reset_env(env, 0)
        for action in (-1, 6):
            with pytest.raises(InputError, match="from 0 to 5"):
                env.step(np.array([action]))
        env.close()


def test_atari_prints_no_banner_and_imports_no_torch():
    program = """
import sys
from memrl.envs import atari, doom, gym
atari.Atari(atari.AtariSettings(count=1)).close()
assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
