"""Movement, observations and rewards of `GridMaze`."""

import numpy as np
import pytest
from helpers.env_rollouts import (
    assert_episodes_are_reproducible,
    concatenate_field,
    make_env,
    reset_env,
    run_episode,
)
from memrl.envs.grid.base import EAST, FORWARD, LEFT, RIGHT, GridMaze
from memrl.envs.grid.goal_search import GoalSearch
from memrl.envs.grid.i_maze import IMaze

OCCLUDED_GOALS_LAYOUT = ["######", "I..#A#", "#.#..#", "#...B#", "######"]
CORRIDOR_LAYOUT = ["######", "#.#B##", "I...A#", "######"]


def make_ascii_maze(ascii_rows, start, count=1, max_steps=20):
    tiles = np.array([[[".AB#I".index(tile) for tile in row] for row in ascii_rows]], np.uint8)
    options = {"view_depth": 6, "max_steps": max_steps, "step_cost": 0.25, "swap_goals": True}
    return GridMaze([tiles], env_count=count, start=start, interior_shape=(3, 4), **options)


def format_view(observation):
    """Format a view from near to far, with i for an indicator and g for a goal."""
    tiles = observation.reshape(-1, 3, 5)
    assert tiles.sum(-1).max() == 1
    return " ".join("".join(".#iigg"[tile] for tile in row) for row in tiles @ [1, 2, 3, 4, 5])


def compute_reference_view(features, pose, depth):
    x, y, heading = pose
    dx, dy = round(np.cos(heading)), round(np.sin(heading))
    view = np.zeros((depth, 3, 5), np.uint8)
    for distance in range(depth):
        left, center, right = (
            features[int(-(y + distance * dy + side * dx)), int(x + distance * dx - side * dy)]
            for side in (1, 0, -1)
        )
        view[distance, 1] = center
        if center[:3].any():
            break
        view[distance] = left, center, right
    return view.ravel()


def test_grid_maze_view_shows_side_openings_and_ends_at_wall():
    steps = run_episode(make_ascii_maze(CORRIDOR_LAYOUT, (2, 1, EAST)), 0, [LEFT, LEFT])
    assert [format_view(step.observation) for step in steps] == [
        "..# #.# g.# #g# .#. ...",
        "i.. #.# .#. ... ... ...",
        "#.. .i. ... ... ... ...",
    ]


def test_grid_maze_walls_occlude_view():
    env = make_ascii_maze(OCCLUDED_GOALS_LAYOUT, (1, 1, EAST))
    assert format_view(reset_env(env, 0).observation) == "#.. #.# .#. ... ... ..."


def test_grid_maze_pose_follows_moves_and_solid_tiles_block():
    steps = run_episode(
        make_ascii_maze(OCCLUDED_GOALS_LAYOUT, (1, 1, EAST)),
        0,
        [FORWARD, FORWARD, LEFT, LEFT, FORWARD, FORWARD, LEFT, FORWARD],
    )
    expected_poses = [  # headings in quarter turns
        (1.5, -1.5, 0),
        (2.5, -1.5, 0),
        (2.5, -1.5, 0),
        (2.5, -1.5, 1),
        (2.5, -1.5, 2),
        (1.5, -1.5, 2),
        (1.5, -1.5, 2),
        (1.5, -1.5, 3),
        (1.5, -2.5, 3),
    ]
    np.testing.assert_allclose(
        concatenate_field(steps, "pose"), np.multiply(expected_poses, [1, 1, np.pi / 2]), rtol=1e-6
    )
    assert concatenate_field(steps, "reward").tolist() == [0] + [-0.25] * 8


def test_grid_maze_rewards_teal_for_blue_cue_and_red_for_green():
    env = make_ascii_maze(CORRIDOR_LAYOUT, (2, 1, EAST), count=400)
    goal = reset_env(env, *range(400)).observation.reshape(400, 6, 3, 5)[:, 3, 1]
    cue = env.step(np.full(400, LEFT)).observation.reshape(400, 6, 3, 5)[:, 0, 0]
    *_, last_step = (env.step(np.full(400, action)) for action in (RIGHT, FORWARD, FORWARD, FORWARD))
    matches = (cue[:, 1:3] == goal[:, 3:]).all(1)
    np.testing.assert_array_equal(last_step.reward, np.where(matches, 1, -1))
    np.testing.assert_array_equal(last_step.success, matches)
    assert last_step.terminal.all()
    assert last_step.last.all()
    assert not last_step.failure.any()
    assert np.bincount(cue[:, 1] + 2 * goal[:, 3], minlength=4).min() > 75


@pytest.mark.parametrize(("max_steps", "terminal"), [(2, False), (3, True)])
def test_grid_maze_time_limit_is_terminal_only_at_goal(max_steps, terminal):
    steps = run_episode(make_ascii_maze(CORRIDOR_LAYOUT, (2, 1, EAST), max_steps=max_steps), 0, [FORWARD] * 9)
    assert len(steps) == max_steps + 1
    assert steps[-1].terminal[0] == terminal


@pytest.mark.parametrize(("env_class", "depth"), [(GoalSearch, 15), (IMaze, 5)])
def test_grid_maze_view_matches_reference_implementation(env_class, depth):
    rng = np.random.default_rng(0)
    env = make_env(env_class, count=12)
    step = reset_env(env, *range(12))
    for _ in range(120):
        assert step.observation.dtype == np.uint8
        assert step.observation.shape[1:] == env.spec.observation.shape
        for env_index, observation in enumerate(step.observation):
            features, _ = env.get_full_state(env_index)
            assert (observation == compute_reference_view(features, step.pose[env_index], depth)).all()
        reset_indices = np.flatnonzero(step.last)
        if len(reset_indices):
            env.reset(reset_indices, rng.integers(2**31, size=len(reset_indices)))
        step = env.step(rng.choice(3, size=12, p=[0.2, 0.2, 0.6]))


@pytest.mark.parametrize("env_class", [GoalSearch, IMaze])
def test_grid_maze_episode_depends_only_on_seed_and_actions(env_class):
    assert_episodes_are_reproducible(env_class, 300, max_steps=40)


def test_grid_maze_does_not_modify_returned_arrays():
    env = make_env(IMaze)
    steps = run_episode(env, 0, [FORWARD])
    expected = [concatenate_field(steps, name) for name in vars(steps[0])]
    run_episode(env, 1, [LEFT, FORWARD, RIGHT])
    np.testing.assert_equal([concatenate_field(steps, name) for name in vars(steps[0])], expected)
