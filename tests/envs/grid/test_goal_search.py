import numpy as np
import pytest
from helpers.env_rollouts import make_env, reset_env
from memrl.envs.grid.base import WALL
from memrl.envs.grid.goal_search import SIZES, GoalSearch, generate_layouts


@pytest.mark.parametrize("size", SIZES)
def test_goal_search_splits_have_disjoint_walls(size):
    train_walls, test_walls = (
        {tiles.tobytes() for tiles in generate_layouts(size, is_test_split) == WALL}
        for is_test_split in (False, True)
    )
    assert train_walls
    assert test_walls
    assert not train_walls & test_walls
    if size >= 11:
        assert len(train_walls) > 5000
        assert len(test_walls) > 1500


@pytest.mark.parametrize(
    ("setting_values", "sizes"),
    [
        ({}, SIZES),
        ({"split": "test"}, SIZES[1:]),
        ({"size": "7,11"}, [7, 11]),
        ({"size": 5, "split": "test"}, [5]),
    ],
)
def test_goal_search_samples_sizes_uniformly_with_constant_spec(setting_values, sizes):
    env = make_env(GoalSearch, count=1000, **setting_values)
    assert (reset_env(env, *range(1000)).pose == np.float32([2.5, -2.5, np.pi / 2])).all()
    sides = [(env.get_full_state(index)[0][..., 0] == 0).any(0).sum() + 2 for index in range(1000)]
    sampled_sizes, counts = np.unique(sides, return_counts=True)
    assert sampled_sizes.tolist() == list(sizes)
    assert counts.min() > 800 / len(sizes)
    assert env.spec.bounds == (1, -15, 14, -1)
    assert env.spec.observation.shape == (225,)


def test_goal_search_test_episodes_are_mostly_distinct():
    env = make_env(GoalSearch, split="test", count=1000)
    reset_env(env, *range(1000))
    distinct_layouts = {(env.get_full_state(index)[0] @ [1, 0, 0, 2, 2]).tobytes() for index in range(1000)}
    assert len(distinct_layouts) > 900
