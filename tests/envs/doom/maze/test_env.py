import contextlib
import functools
import tempfile
from itertools import product, repeat

import numpy as np
import pytest
from helpers.doom_navigation import COLLISION_RADIUS, FORWARD, LEFT, RIGHT, is_open_floor, navigate_to
from helpers.env_rollouts import (
    assert_episodes_are_reproducible,
    assert_frame_stacks_shift,
    concatenate_field,
    make_env,
    reset_env,
    run_episode,
    sample_actions,
)
from memrl.envs.doom import DoomMaze, DoomMazeSettings
from memrl.envs.doom.maze.tasks import TASKS

from memrl.errors import InputError

RED, GREEN = 0, 1


@pytest.fixture(scope="module")
def get_maze_env():
    """Return a function of (task, size) that gives a cached env with no step cost."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(
            lambda task, size: stack.enter_context(
                make_env(DoomMaze, task=task, size=size, layouts=20, step_cost=0)
            )
        )


def detect_color(step):
    """Return RED or GREEN, whichever covers more of the frame."""
    red, green, _ = step.observation[0].astype(int)
    red_pixel_count, green_pixel_count = (red - green > 60).sum(), (green - red > 60).sum()
    assert red_pixel_count != green_pixel_count
    return int(green_pixel_count > red_pixel_count)


def get_tower_position(episode, color):
    return episode.layout.towers[color ^ episode.first_tower_color]


def get_nonzero_rewards(steps):
    return [reward for reward in concatenate_field(steps, "reward").tolist() if reward]


def get_final_flags(steps):
    return {name for name in ("last", "terminal", "success", "failure") if getattr(steps[-1], name)[0]}


@pytest.mark.parametrize("frame_skip", [1, 4])
def test_doom_maze_has_fixed_turns_and_strides_and_solid_walls(frame_skip):
    with make_env(DoomMaze, task="minotaur", layouts=5, frame_skip=frame_skip) as env:
        assert env.spec.observation.shape == (3, 30, 40)
        assert env.spec.actions.n == 3
        assert env.spec.bounds == (0, 0, 640, 640)
        actions = np.random.default_rng(0).choice([LEFT, RIGHT, FORWARD], 300, p=[0.2, 0.1, 0.7])
        steps = run_episode(env, 0, actions)
    x, y, heading = concatenate_field(steps, "pose").T
    actions = actions[: len(steps) - 1]
    moves = np.diff(x + 1j * y)
    turns = np.degrees(np.angle(np.exp(1j * np.diff(heading))))
    np.testing.assert_allclose(turns, np.array([30, -30, 0])[actions], atol=0.02)
    assert not moves[actions != FORWARD].any()
    assert (abs(moves - 40 * np.exp(1j * heading[1:])) < 0.1).sum() > 30
    assert abs(moves).max() < 41
    for dx, dy in product([1 - COLLISION_RADIUS, COLLISION_RADIUS - 1], repeat=2):
        assert is_open_floor(env.episodes[0].layout, x + dx, y + dy).all()
    assert steps[1].reward[0] == -0.005


@pytest.mark.parametrize("size", [4, 8])
def test_indicator_rewards_tower_with_torch_color(get_maze_env, size):
    env = get_maze_env("indicator", size)
    for seed, is_wrong_tower in product(range(4), (0, 1)):
        steps = [reset_env(env, seed)]
        color = detect_color(steps[0]) ^ is_wrong_tower
        navigate_to(env, steps, get_tower_position(env.episodes[0], color))
        assert detect_color(steps[-1]) == color
        assert (steps[-1].observation != steps[-2].observation).any()
        assert get_nonzero_rewards(steps) == [-1 if is_wrong_tower else 1]
        assert get_final_flags(steps) == {"last", "terminal"} | (set() if is_wrong_tower else {"success"})


def test_indicator_torch_is_invisible_from_tower_cells(get_maze_env):
    env = get_maze_env("indicator", 4)

    def collect_frames(seed, torch_color):
        reset_env(env, seed)
        env.episodes[0].torch_color = torch_color
        env._spawn_player(0)
        steps = [env.step(np.array([LEFT]))]
        for (x, y), dx, dy in product(env.episodes[0].layout.towers, (-47, 47), (-47, 47)):
            env._engines.games[0].send_game_command(f"warp {x + dx} {y + dy}")
            steps += [env.step(np.array([LEFT])) for _ in range(12)]
            assert steps[-12].pose[0, :2].tolist() == [x + dx, y + dy]
        return concatenate_field(steps, "observation")

    for seed in range(8):
        frames_differ = (collect_frames(seed, RED) != collect_frames(seed, GREEN)).any((1, 2, 3))
        assert frames_differ[0]
        assert not frames_differ[1:].any()


@pytest.mark.parametrize("size", [4, 8])
def test_repeating_rewards_first_torch_color(get_maze_env, size):
    env = get_maze_env("repeating", size)
    steps = [reset_env(env, 0)]
    torch_colors = [detect_color(steps[0])]
    while not navigate_to(env, steps, get_tower_position(env.episodes[0], torch_colors[0]))[-1].last[0]:
        assert (steps[-1].pose == steps[0].pose).all()
        torch_colors.append(detect_color(steps[-1]))
    assert set(torch_colors) == {RED, GREEN}
    assert set(get_nonzero_rewards(steps)) == {1}
    assert get_final_flags(steps) == {"last", "success"}
    assert concatenate_field(steps, "success").sum() == 1


@pytest.mark.parametrize("tower_rewards", [[1], [1, -1, 1]])
def test_repeating_requires_two_correct_towers_and_no_wrong_one(get_maze_env, tower_rewards):
    env = get_maze_env("repeating", 4)
    steps = [reset_env(env, 0)]
    for reward in tower_rewards:
        navigate_to(env, steps, get_tower_position(env.episodes[0], detect_color(steps[0]) ^ (reward < 0)))
    while not steps[-1].last[0]:
        steps.append(env.step(np.array([LEFT])))
    assert get_nonzero_rewards(steps) == tower_rewards
    assert get_final_flags(steps) == {"last"}


@pytest.mark.parametrize(("task", "size"), list(product(["labyrinth", "hazard", "minotaur"], [4, 8])))
def test_tower_tasks_reward_reaching_goal(get_maze_env, task, size):
    env = get_maze_env(task, size)
    for seed in range(3):
        steps = [reset_env(env, seed)]
        layout = env.episodes[0].layout
        navigate_to(env, steps, layout.towers[0])
        if task == "minotaur":
            navigate_to(env, steps, layout.start)
        assert get_nonzero_rewards(steps) == ([0.5, 1] if task == "minotaur" else [1])
        assert get_final_flags(steps) == {"last", "terminal", "success"}
    assert env.spec.has_failure == (task == "hazard")


def test_hazard_is_visible_and_terminates_with_failure(get_maze_env):
    env = get_maze_env("hazard", 4)
    failure_count = 0
    for seed in range(6):
        steps = [reset_env(env, seed)]
        if navigate_to(env, steps, env.episodes[0].layout.towers[0], avoid_hazards=False)[-1].failure[0]:
            failure_count += 1
            assert get_nonzero_rewards(steps) == [-1]
            assert get_final_flags(steps) == {"last", "terminal", "failure"}
            red, green, blue = concatenate_field(steps[-3:-1], "observation").astype(int).swapaxes(0, 1)
            assert (np.minimum(red, green) - blue > 150).any()
    assert failure_count >= 4


def test_doom_maze_time_limit_is_not_terminal(get_maze_env):
    steps = run_episode(get_maze_env("indicator", 4), 0, repeat(RIGHT))
    assert len(steps) - 1 == 320
    assert get_final_flags(steps) == {"last"}


@pytest.mark.parametrize("task", TASKS)
def test_doom_maze_episode_depends_only_on_seed_and_actions(task):
    assert_episodes_are_reproducible(DoomMaze, 250, task=task, size=2, layouts=20, stack=2)


def test_doom_maze_trains_on_smaller_sizes_and_evaluates_on_full_size():
    settings = DoomMazeSettings(count=1, size=4, smallest=2, layouts=5, grey=True, stack=3)
    with DoomMaze(settings) as train_env, DoomMaze(settings.for_evaluation()) as test_env:
        assert {layout.size for layout in train_env.layouts} == {2, 3, 4}
        assert {layout.size for layout in test_env.layouts} == {4}
        assert train_env.spec.bounds == test_env.spec.bounds
        assert not {layout.tiles.tobytes() for layout in train_env.layouts} & {
            layout.tiles.tobytes() for layout in test_env.layouts
        }
        assert_frame_stacks_shift(run_episode(train_env, 0, sample_actions(train_env, 0, 5)), 3)


def test_doom_maze_fixed_layout_applies_in_evaluation_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    settings = DoomMazeSettings(count=1, task="hazard", layout=7, layouts=2, smallest=2)
    with DoomMaze(settings) as train_env, DoomMaze(settings.for_evaluation()) as test_env:
        assert not list(tmp_path.iterdir())
        assert len(train_env.layouts) == 1
        assert train_env.layouts == test_env.layouts
        x, y, heading = concatenate_field([reset_env(test_env, seed) for seed in range(9)], "pose").T
    assert len(set(x)) == len(set(y)) == 1 < len(set(heading))


@pytest.mark.parametrize(
    ("setting_values", "message"),
    [
        ({"task": "indicatr"}, "^env.task=.*did you mean 'indicator'"),
        ({"size": 9}, "^env.size must be <= 8, got 9"),
        ({"smallest": 5}, r"^env.smallest must be <= env.size \(4\), got 5"),
        ({"layouts": 0}, "^env.layouts must be >= 1, got 0"),
        ({"layout": -1}, "^env.layout must be >= 0, got -1"),
    ],
)
def test_doom_maze_rejects_invalid_settings_in_one_line(setting_values, message):
    with pytest.raises(InputError, match=message) as error:
        make_env(DoomMaze, **setting_values)
    assert "\n" not in str(error.value)


def test_doom_maze_curriculum_adds_sizes_in_order():
    with make_env(DoomMaze, count=1, size=4, smallest=2, curriculum=10, layouts=3) as env:

        def sample_sizes(training_step):
            sizes = set()
            for seed in range(15):
                env.reset_at(np.array([0]), np.array([seed]), np.array([training_step]))
                sizes.add(env.episodes[0].layout.size)
            return sizes

        assert [sample_sizes(step) for step in (4, 5, 10)] == [{2}, {2, 3}, {2, 3, 4}]


@pytest.mark.parametrize("split", ["auto", "train", "test"])
def test_doom_maze_evaluation_ignores_curriculum(split):
    settings = DoomMazeSettings(count=1, split=split, size=3, smallest=2, curriculum=10, layouts=3)
    with DoomMaze(settings.for_evaluation()) as env:
        assert {layout.size for layout in env.layouts} == {3}
