import numpy as np
import pytest
from helpers.doom_navigation import GRID_SPACING, compute_distance_field, is_open_floor
from memrl.envs.doom.maze.layouts import (
    CELL_WIDTH,
    TORCH_RADIUS,
    generate_layouts,
    make_hazard_layout,
    make_torch_layout,
)
from memrl.envs.doom.maze.tasks import TASKS

SIZES = range(2, 9)


def get_wall_sets(layouts):
    return {layout.tiles.tobytes() for layout in layouts}


def can_reach(layout, goal):
    distances = compute_distance_field(layout, goal, avoid_hazards=True)
    return np.isfinite(distances[tuple(np.array(layout.start) // GRID_SPACING)])


@pytest.mark.parametrize("size", SIZES)
def test_generate_layouts_splits_have_disjoint_walls_across_tasks(size):
    generators = {task.layout_generator for task in TASKS.values()}
    train_walls, test_walls = (
        get_wall_sets(
            layout
            for generator in generators
            for layout in generate_layouts(generator, size, is_test_split, 200)
        )
        for is_test_split in (False, True)
    )
    assert train_walls
    assert test_walls
    assert not train_walls & test_walls


def test_generate_layouts_smaller_count_is_prefix_of_larger():
    few_layouts, many_layouts = (generate_layouts(make_torch_layout, 4, False, count) for count in (3, 600))
    assert [(layout.start, layout.towers) for layout in few_layouts] == [
        (layout.start, layout.towers) for layout in many_layouts[:3]
    ]
    assert len({layout.start for layout in many_layouts}) == 16
    assert len(get_wall_sets(many_layouts)) > 450


@pytest.mark.parametrize("size", range(3, 9))
def test_torch_layout_occludes_torch_from_tower_cells(size):
    offsets = np.linspace(-CELL_WIDTH / 2, CELL_WIDTH / 2, 5)
    viewpoints = (offsets[:, None] + 1j * offsets).reshape(-1, 1, 1)
    torch_outline = TORCH_RADIUS * np.exp(2j * np.pi * np.arange(6) / 6)[:, None]
    ray_fractions = np.linspace(0.01, 1, 50 * size)
    for layout in generate_layouts(make_torch_layout, size, False, 40):
        for tower in layout.towers:
            rays = (complex(*tower) + viewpoints) * (1 - ray_fractions) + (
                complex(*layout.torch) + 0.99 * torch_outline
            ) * ray_fractions
            assert not is_open_floor(layout, rays.real, rays.imag).all(-1).any()


@pytest.mark.parametrize("size", [2, 3, 4])
def test_layout_towers_are_reachable(size):
    for layout in generate_layouts(make_torch_layout, size, True, 8) + generate_layouts(
        make_hazard_layout, size, True, 8
    ):
        assert all(can_reach(layout, tower) for tower in layout.towers)
        assert layout.torch or layout.hazards
