"""Goal-Search, from the Neural Map paper (Parisotto and Salakhutdinov 2017)."""

import functools
from dataclasses import dataclass

import numpy as np

from memrl.settings import setting

from ..maze_generation import MazeSettings, compute_test_mask, generate_mazes
from .base import (
    FIRST_GOAL,
    FLOOR,
    INDICATOR,
    NORTH,
    SECOND_GOAL,
    WALL,
    GridMaze,
    validate_list_setting,
)

SIZES = range(5, 16, 2)
_MAX_SIZE = SIZES[-1]
_START_TILE = (1, 2)  # the door between the first two cells, so two corridors always leave the start
_MAZES_PER_SIZE = 12_000  # before filtering
_GOAL_PAIRS_PER_MAZE = 3


@dataclass
class GoalSearchSettings(MazeSettings):
    """Settings of `env=goal_search`."""

    size: list[int] | None = setting(
        None,
        "Maze side lengths including the outer wall, odd and from 5 to 15; null uses all, or 7 to 15 on the "
        "test split",
    )
    max_steps: int | None = setting(
        None, "Episode time limit in steps; null uses 100, or 500 on the test split", low=1
    )

    def __post_init__(self) -> None:
        validate_list_setting("size", self.size, SIZES, "odd integers from 5 to 15")


class GoalSearch(GridMaze):
    """Reach the goal that an indicator selects, in a random 2D maze with a forward view; needs nothing."""

    Settings = GoalSearchSettings

    def __init__(self, settings: GoalSearchSettings) -> None:
        sizes = settings.size or (SIZES[1:] if settings.is_test_split else SIZES)
        start_row, start_column = _START_TILE
        super().__init__(
            [generate_layouts(size, settings.is_test_split) for size in sizes],
            env_count=settings.count,
            start=(start_row + 1, start_column, NORTH),
            interior_shape=(_MAX_SIZE - 1, _MAX_SIZE - 2),
            view_depth=15,
            max_steps=settings.max_steps or (500 if settings.is_test_split else 100),
            step_cost=0.02,
            swap_goals=True,
        )


@functools.cache
def generate_layouts(size: int, is_test_split: bool) -> np.ndarray:
    """Return the layouts of one size and split, shape [layout, 16, 15]. They are the same in every run.

    The maze is at the top left, below one extra row. That row contains the indicator, at the end of an alcove
    above the start, where it is not visible from any other tile of the maze.
    """
    rng = np.random.default_rng(size)
    mazes = generate_mazes(size // 2, _MAZES_PER_SIZE, rng)
    mazes = mazes[mazes[:, *_START_TILE]]
    mazes = mazes[compute_test_mask(mazes) == is_test_split].repeat(_GOAL_PAIRS_PER_MAZE, axis=0)
    tiles = _make_tiles_with_goals(mazes, rng)
    tiles = tiles[_can_reach_both_goals(tiles)]
    layouts = np.full((len(tiles), _MAX_SIZE + 1, _MAX_SIZE), WALL, np.uint8)
    layouts[:, 1 : size + 1, :size] = tiles
    layouts[:, :2, _START_TILE[1]] = INDICATOR, FLOOR
    return layouts


def _make_tiles_with_goals(mazes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Convert boolean mazes to tile types, with the goals on two random open tiles other than the start."""
    maze_count = len(mazes)
    is_candidate = mazes.copy()
    is_candidate[:, *_START_TILE] = False
    # All loop-free mazes of one size have the same number of open tiles.
    candidates = np.flatnonzero(is_candidate).reshape(maze_count, -1)
    candidate_count = candidates.shape[1]
    first_choices = rng.integers(candidate_count, size=maze_count)
    second_choices = (first_choices + rng.integers(1, candidate_count, size=maze_count)) % candidate_count
    batch = np.arange(maze_count)
    tiles = np.where(mazes, np.uint8(FLOOR), np.uint8(WALL))
    tiles.put(candidates[batch, first_choices], FIRST_GOAL)
    tiles.put(candidates[batch, second_choices], SECOND_GOAL)
    return tiles


def _can_reach_both_goals(tiles: np.ndarray) -> np.ndarray:
    """Return a mask of the layouts with a path from the start to each goal that avoids the other goal."""

    def pack_mask(tile_type: int) -> np.ndarray:
        # Shape [row, column, layout / 8], so that each byte operation flood-fills eight layouts.
        return np.packbits(np.ascontiguousarray(np.moveaxis(tiles == tile_type, 0, -1)), axis=-1)

    floor = pack_mask(FLOOR)
    reached = np.zeros_like(floor)
    reached[_START_TILE] = 0xFF
    max_path_length = np.count_nonzero(tiles[0] == FLOOR)
    for _ in range(max_path_length):
        reached_floor = (reached & floor)[1:-1, 1:-1]
        for neighbors in (reached[:-2, 1:-1], reached[2:, 1:-1], reached[1:-1, :-2], reached[1:-1, 2:]):
            neighbors |= reached_floor
    reaches_first = np.bitwise_or.reduce(reached & pack_mask(FIRST_GOAL), (0, 1))
    reaches_second = np.bitwise_or.reduce(reached & pack_mask(SECOND_GOAL), (0, 1))
    return np.unpackbits(reaches_first & reaches_second, count=len(tiles)).astype(bool)
