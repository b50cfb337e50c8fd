from itertools import repeat
from pathlib import Path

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
from memrl.envs.doom import Doom, DoomSettings
from memrl.envs.doom.scenario import list_bundled_scenarios

from memrl.errors import InputError

LEFT, RIGHT, FORWARD = range(3)
UNSUPPORTED_SCENARIOS = {
    "doom": "doom.wad",
    "doom2": "doom2.wad",
    "oblige": "without a level",
    "cig": "single-player",
    "multi_duel": "single-player",
}


@pytest.fixture(scope="module")
def my_way_home_env():
    with make_env(Doom) as env:
        yield env


def test_doom_defaults_to_my_way_home(my_way_home_env):
    assert my_way_home_env.spec.observation.shape == (3, 30, 40)
    assert my_way_home_env.spec.actions.n == 3
    assert my_way_home_env.spec.has_pose
    assert my_way_home_env.spec.has_success
    assert my_way_home_env.spec.has_failure
    assert len({reset_env(my_way_home_env, seed).pose.tobytes() for seed in range(5)}) == 5


def test_doom_bounds_match_map(my_way_home_env):
    assert my_way_home_env.spec.bounds == (160, -704, 1120, 128)


def test_doom_truncates_at_exact_tic_with_new_frame(my_way_home_env):
    steps = run_episode(my_way_home_env, 0, repeat(LEFT))
    assert len(steps) - 1 == 263  # 262 actions of 8 tics and one of 4
    assert concatenate_field(steps, "reward").sum() == pytest.approx(-0.21)
    previous, last = steps[-2:]
    assert last.reward[0] == pytest.approx(-0.0004)
    assert not (last.terminal[0])
    assert not (last.failure[0])
    assert not (last.success[0])
    assert last.observation.any()
    assert (last.observation != previous.observation).any()


def test_doom_pose_reflects_first_action(my_way_home_env):
    alignments = []
    for seed in range(9):
        first, moved = concatenate_field(run_episode(my_way_home_env, seed, [FORWARD]), "pose")
        x, y, _ = moved - first
        alignments.append(np.cos(np.arctan2(y, x) - first[2]))
    assert np.median(alignments) > 0.999  # a wall can deflect the player
    first, turned = concatenate_field(run_episode(my_way_home_env, 1, [LEFT]), "pose")
    assert 0 < (turned[2] - first[2]) % (2 * np.pi) < 1


def test_doom_goal_is_terminal_success(my_way_home_env):
    episodes = (
        run_episode(my_way_home_env, seed, sample_actions(my_way_home_env, seed, 60)) for seed in range(200)
    )
    previous, last = next(steps for steps in episodes if steps[-1].last[0])[-2:]
    assert last.terminal[0]
    assert last.success[0]
    assert not last.failure[0]
    assert last.reward[0] == pytest.approx(1, abs=0.001)
    np.testing.assert_array_equal(last.observation, previous.observation)
    assert 0 < np.linalg.norm((last.pose - previous.pose)[0, :2]) < 100


def test_doom_success_counts_reward_from_previous_step():
    with make_env(Doom, scenario="basic", frame_skip=1) as env:
        episodes = (run_episode(env, seed, repeat(2)) for seed in range(50))  # stand and shoot
        rewarded, last = next(steps for steps in episodes if steps[-1].terminal[0])[-2:]
    assert rewarded.reward[0] > 0 > last.reward[0]
    assert last.success[0]


def test_doom_death_is_failure_and_shifts_frame_stack():
    with make_env(Doom, scenario="health_gathering", stack=3, grey=True, width=84, height=84) as env:
        run_episode(env, 1, [FORWARD] * 5)
        steps = run_episode(env, 0, repeat(LEFT))
    assert env.spec.observation.shape == steps[0].observation.shape[1:] == (3, 84, 84)
    assert not env.spec.has_success
    assert steps[-1].terminal[0]
    assert np.flatnonzero(concatenate_field(steps, "failure")).tolist() == [len(steps) - 1]
    assert_frame_stacks_shift(steps, 3)


def test_doom_accepts_input_on_first_step_despite_early_start_time():
    with make_env(Doom, scenario="deadly_corridor", frame_skip=1, buttons="turn_left") as env:
        first, turned = concatenate_field(run_episode(env, 0, [0]), "pose")
    assert turned[2] != first[2]


def test_doom_supports_button_combinations_and_large_frames():
    with make_env(Doom, buttons="noop, move_forward+turn-left", width=200, height=130, max_tics=20) as env:
        steps = run_episode(env, 1, [0, 1, 1, 1])
    first, idle, moved, _ = concatenate_field(steps, "pose")
    assert (idle == first).all()
    assert (moved != idle).all()
    assert steps[-1].last[0]
    assert steps[-1].observation.shape == (1, 3, 130, 200)


@pytest.mark.parametrize(
    "setting_values",
    [
        {"max_tics": 300, "stack": 2},
        {"scenario": "basic", "width": 160, "height": 120},
        {"scenario": "defend_the_center"},
        {"scenario": "freedoom2", "max_tics": 200, "buttons": "MOVE_FORWARD+SPEED,TURN_LEFT,ATTACK"},
    ],
    ids=str,
)
def test_doom_episode_depends_only_on_seed_and_actions(setting_values):
    assert_episodes_are_reproducible(Doom, 120, **setting_values)


def test_doom_resets_weapon_sway_between_episodes():
    with make_env(Doom, scenario="basic", width=160, height=120, frame_skip=2) as env:
        expected_steps = run_episode(env, 0, [0] * 10)
        run_episode(env, 1, [0] * 22)
        np.testing.assert_array_equal(
            concatenate_field(run_episode(env, 0, [0] * 10), "observation"),
            concatenate_field(expected_steps, "observation"),
        )


def test_doom_renders_spectres_deterministically():
    frames = []
    with make_env(Doom, scenario="defend_the_line", width=160, height=120, buttons="NOOP") as env:
        for _ in range(3):
            reset_env(env, 0)
            env._engines.games[0].send_game_command("summon spectre")
            frames.append(env.step(np.array([0])).observation)
        assert (frames[0] != run_episode(env, 0, [0])[1].observation).any()
    assert (frames[0] == frames[1]).all()
    assert (frames[1] == frames[2]).all()


@pytest.mark.parametrize("scenario", sorted(set(list_bundled_scenarios()) - set(UNSUPPORTED_SCENARIOS)))
def test_doom_runs_bundled_scenario(scenario):
    with make_env(Doom, scenario=scenario, max_tics=12) as env:
        steps = run_episode(env, 0, repeat(0))
    assert len(steps) == 3
    assert steps[-1].observation.std() > 1


def test_doom_settings_normalize_scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert DoomSettings(scenario="MyWayHome") == DoomSettings(scenario="my_way_home.cfg") == DoomSettings()
    assert DoomSettings().user_code() == {}
    Path("basic.cfg").touch()
    assert DoomSettings(scenario="basic.cfg").user_code() == {"scenario": str(tmp_path / "basic.cfg")}


def test_doom_settings_suggest_similar_names():
    with pytest.raises(InputError, match="did you mean 'my_way_home'"):
        DoomSettings(scenario="my_way_hom")
    with pytest.raises(InputError, match=r"env\.buttons 'ATACK'; did you mean 'ATTACK'"):
        DoomSettings(buttons=["USE+ATACK"])


def test_doom_rejects_override_file_in_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("_vizdoom.cfg").write_text("living_reward = 1")
    with pytest.raises(InputError, match=r"_vizdoom\.cfg"):
        make_env(Doom)
