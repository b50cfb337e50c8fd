"""The I-maze of Oh et al. (2016), on a grid."""

from dataclasses import dataclass

import numpy as np

from memrl.settings import setting

from ..maze_generation import MazeSettings
from .base import (
    FIRST_GOAL,
    FLOOR,
    INDICATOR,
    SECOND_GOAL,
    SOUTH,
    WALL,
    GridMaze,
    validate_list_setting,
)

_TRAIN_LENGTHS = (5, 7, 9)
_TEST_LENGTH = 40


@dataclass
class IMazeSettings(MazeSettings):
    """Settings of `env=i_maze`."""

    length: list[int] | None = setting(
        None, "Corridor lengths in tiles; null uses 5, 7 and 9, or 40 on the test split"
    )
    max_steps: int | None = setting(
        None,
        "Episode time limit in steps; null uses 50, or 100 on the test split, and at least 2 * length + 20",
        low=1,
    )
    step_cost: float | None = setting(
        None, "Penalty for each step that reaches no goal; null uses 0.04, or 0.02 on the test split", low=0
    )
    swap_goals: bool = setting(
        False, "Swap the goals in half of the episodes, so that the cue selects a color and not a side"
    )

    def __post_init__(self) -> None:
        validate_list_setting("length", self.length, range(1, 1001), "integers from 1 to 1000")


class IMaze(GridMaze):
    """Remember a cue along a corridor, which is longer in testing, and turn accordingly; needs nothing."""

    Settings = IMazeSettings

    def __init__(self, settings: IMazeSettings) -> None:
        lengths = settings.length or ((_TEST_LENGTH,) if settings.is_test_split else _TRAIN_LENGTHS)
        max_length = max(lengths)
        default_max_steps = max(100 if settings.is_test_split else 50, 2 * max_length + 20)
        default_step_cost = 0.02 if settings.is_test_split else 0.04
        super().__init__(
            [_build_layout(length, max_length)[None] for length in lengths],
            env_count=settings.count,
            start=(1, 2, SOUTH),
            interior_shape=(max(max_length, _TEST_LENGTH) + 2, 3),
            view_depth=5,
            max_steps=settings.max_steps or default_max_steps,
            step_cost=default_step_cost if settings.step_cost is None else settings.step_cost,
            swap_goals=settings.swap_goals,
            is_fixed_layout=len(set(settings.length or ())) == 1,
        )


def _build_layout(length: int, max_length: int) -> np.ndarray:
    tiles = np.full((max_length + 4, 5), WALL, np.uint8)
    tiles[1, 1:4] = INDICATOR, FLOOR, FLOOR
    tiles[2 : length + 2, 2] = FLOOR
    tiles[length + 2, 1:4] = FIRST_GOAL, FLOOR, SECOND_GOAL
    return tiles
