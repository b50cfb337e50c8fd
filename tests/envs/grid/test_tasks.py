"""Properties that Goal-Search and the I-maze have in common."""

import numpy as np
import pytest
from helpers.env_rollouts import concatenate_field, make_env, reset_env, run_episode
from memrl.envs.grid.base import FORWARD, HEADING_OFFSETS, LEFT, RIGHT
from memrl.envs.grid.goal_search import SIZES, GoalSearch
from memrl.envs.grid.i_maze import IMaze

from memrl.errors import InputError

SPLITS = ["train", "test"]


def find_shortest_actions(env, goal_channel):
    """Return the shortest action sequence to the goal in `goal_channel` that avoids the other goal."""
    features, agent = env.get_full_state(0)
    is_blocked = np.delete(features, goal_channel, axis=-1).any(-1)
    offsets = HEADING_OFFSETS.tolist()
    actions_by_state = {agent: []}
    queue = [agent]
    for row, column, heading in queue:
        actions = actions_by_state[row, column, heading]
        if features[row, column, goal_channel]:
            return actions
        for action, next_state in (
            (LEFT, (row, column, (heading + 1) % 4)),
            (RIGHT, (row, column, (heading - 1) % 4)),
            (FORWARD, (row + offsets[heading][0], column + offsets[heading][1], heading)),
        ):
            if next_state not in actions_by_state and not is_blocked[next_state[:2]]:
                actions_by_state[next_state] = [*actions, action]
                queue.append(next_state)
    raise AssertionError("the goal cannot be reached")


def detect_cues(step):
    """Return whether a blue and a green indicator are in view, shape [num_envs, 2]."""
    return step.observation.reshape(len(step.first), -1, 5)[:, :, 1:3].any(1)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(
    ("env_class", "setting_values"),
    [
        *((GoalSearch, {"size": size, "max_steps": 500}) for size in SIZES),
        *((IMaze, setting_values) for setting_values in ({}, {"length": "1,60"}, {"swap_goals": True})),
    ],
)
def test_grid_task_goals_are_reachable_and_have_no_view_of_indicator(env_class, setting_values, split):
    env = make_env(env_class, split=split, **setting_values)
    low, high = np.reshape(env.spec.bounds, (2, 2))
    for seed in range(8):
        (cue,) = detect_cues(reset_env(env, seed))
        assert cue.sum() == 1
        for actions, is_correct_goal in zip(
            [find_shortest_actions(env, 3), find_shortest_actions(env, 4)], cue, strict=True
        ):
            steps = run_episode(env, seed, actions)
            last_step = steps[-1]
            positions = concatenate_field(steps, "pose")[:, :2]
            assert len(steps) == len(actions) + 1
            assert (last_step.terminal[0], last_step.success[0], last_step.reward[0]) == (
                True,
                is_correct_goal,
                1 if is_correct_goal else -1,
            )
            assert (low < positions).all()
            assert (positions < high).all()
            assert not any(detect_cues(env.step(np.array([LEFT]))).any() for _ in range(4))


@pytest.mark.parametrize(("env_class", "count"), [(GoalSearch, 1000), (IMaze, 20)])
def test_grid_task_is_solved_in_time_by_wall_follower(env_class, count):
    env = make_env(env_class, split="test", count=count)
    env_indices = np.arange(count)
    step = reset_env(env, *env_indices)
    wrong_goal = 4 - detect_cues(step).argmax(1)
    has_succeeded, is_done, just_turned = np.zeros((3, count), bool)
    while not is_done.all():
        view = step.observation.reshape(count, -1, 3, 5)[:, :2]
        is_free = ~view[..., :3].any(-1) & (view[env_indices, :, :, wrong_goal] == 0)
        just_turned = is_free[:, 0, 0] & ~just_turned
        step = env.step(np.select([just_turned, is_free[:, 1, 1]], [LEFT, FORWARD], RIGHT))
        has_succeeded |= step.success & ~is_done
        is_done |= step.last
    assert has_succeeded.all()


@pytest.mark.parametrize(
    ("env_class", "setting_values", "max_steps", "step_cost"),
    [
        (GoalSearch, {}, 100, 0.02),
        (GoalSearch, {"split": "test"}, 500, 0.02),
        (GoalSearch, {"split": "test", "max_steps": 7}, 7, 0.02),
        (IMaze, {}, 50, 0.04),
        (IMaze, {"split": "test"}, 100, 0.02),
        (IMaze, {"split": "test", "length": 200}, 420, 0.02),
        (IMaze, {"max_steps": 7, "step_cost": 0}, 7, 0),
    ],
)
def test_grid_task_time_limit_and_step_cost(env_class, setting_values, max_steps, step_cost):
    steps = run_episode(make_env(env_class, **setting_values), 0, [LEFT] * 1000)
    assert concatenate_field(steps, "reward").tolist() == [0] + [-step_cost] * max_steps
    assert steps[-1].last[0]
    assert not steps[-1].terminal[0]


@pytest.mark.parametrize(
    ("env_class", "setting_values", "message"),
    [
        (GoalSearch, {"size": "7,8"}, "env.size=7,8: expected one or more odd integers from 5 to 15"),
        (GoalSearch, {"size": 17}, "env.size=17: expected one or more odd integers from 5 to 15"),
        (GoalSearch, {"size": "[]"}, "env.size=: expected one or more odd integers from 5 to 15"),
        (GoalSearch, {"max_steps": 0}, "env.max_steps must be >= 1, got 0"),
        (IMaze, {"length": 0}, "env.length=0: expected one or more integers from 1 to 1000"),
        (IMaze, {"step_cost": -0.04}, "env.step_cost must be >= 0, got -0.04"),
    ],
)
def test_grid_task_rejects_invalid_settings(env_class, setting_values, message):
    with pytest.raises(InputError) as error:
        make_env(env_class, **setting_values)
    assert str(error.value) == message
