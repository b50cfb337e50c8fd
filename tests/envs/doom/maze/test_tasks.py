import numpy as np
import pytest
from helpers.doom_navigation import count_tour_steps
from memrl.envs.doom.maze.layouts import (
    generate_layouts,
    make_torch_layout,
)
from memrl.envs.doom.maze.tasks import Indicator

SIZES = range(2, 9)


@pytest.mark.parametrize("size", SIZES)
def test_episode_time_limit_exceeds_full_tour(size):
    for layout in generate_layouts(make_torch_layout, size, False, 40):
        assert Indicator(layout, np.random.default_rng(0)).remaining_steps > 1.3 * count_tour_steps(layout)


def test_indicator_samples_colors_uniformly_from_seed():
    (layout,) = generate_layouts(make_torch_layout, 4, False, 1)
    episodes = [Indicator(layout, np.random.default_rng(seed)) for seed in range(400)]
    counts = np.bincount([2 * episode.torch_color + episode.first_tower_color for episode in episodes])
    assert len(counts) == 4
    assert counts.min() > 75
