import numpy as np
import pytest
from helpers.env_rollouts import make_env, reset_env, run_episode
from memrl.envs.grid.base import FORWARD
from memrl.envs.grid.i_maze import IMaze


def test_i_maze_layout_matches_documentation():
    env = make_env(IMaze, length=2)
    reset_env(env, 0)
    features, agent = env.get_full_state(0)
    rows = ["".join(".#IITR"[tile] for tile in row) for row in features @ [1, 2, 3, 4, 5]]
    assert rows == ["#####", "#I..#", "##.##", "##.##", "#T.R#", "#####"]
    assert agent == (1, 2, 3)


@pytest.mark.parametrize(
    ("setting_values", "lengths"),
    [({}, {5, 7, 9}), ({"split": "test"}, {40}), ({"split": "test", "length": 6}, {6})],
)
def test_i_maze_samples_corridor_lengths(setting_values, lengths):
    env = make_env(IMaze, count=30, **setting_values)
    reset_env(env, *range(30))
    *_, last_step = (env.step(np.full(30, FORWARD)) for _ in range(45))
    assert set(-last_step.pose[:, 1] - 2.5) == lengths
    assert env.spec.bounds == (1, -43, 4, -1)


def test_i_maze_long_corridor_has_no_unseen_observations():
    def collect_views(length):
        return {
            step.observation.tobytes()
            for step in run_episode(make_env(IMaze, length=length), 0, [FORWARD] * 45)
        }

    assert collect_views(40) == collect_views(9)


@pytest.mark.parametrize(("swap_goals", "coloring_count"), [(False, 2), (True, 4)])
def test_i_maze_swaps_goals_only_when_enabled(swap_goals, coloring_count):
    env = make_env(IMaze, count=40, length=1, swap_goals=swap_goals)
    assert len(np.unique(reset_env(env, *range(40)).observation, axis=0)) == coloring_count
