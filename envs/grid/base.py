"""Vectorized movement, observations and rewards shared by the grid mazes."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from memrl.env import Env, FloorPlan
from memrl.errors import InputError
from memrl.step import EnvSpec, ObservationSpec, Step

from ..maze_generation import ACTION_NAMES
from .rendering import extract_wall_segments, get_css_color, render_tiles

# Tile types. Those >= WALL are solid: they block movement and sight.
FLOOR, FIRST_GOAL, SECOND_GOAL, WALL, INDICATOR = range(5)
EAST, NORTH, WEST, SOUTH = range(4)
LEFT, RIGHT, FORWARD = range(3)
HEADING_OFFSETS = np.array([(0, 1), (-1, 0), (0, -1), (1, 0)])  # (row, column) of a forward move, by heading

CHANNEL_NAMES = ("wall", "blue indicator", "green indicator", "teal goal", "red goal")
_WALL_CHANNEL, _BLUE_CHANNEL, _GREEN_CHANNEL, _TEAL_CHANNEL, _RED_CHANNEL = range(5)
_SOLID_CHANNELS = slice(_WALL_CHANNEL, _GREEN_CHANNEL + 1)
_TILE_TYPE_COUNT = INDICATOR + 1
_HEADING_COUNT = 4
_HEADING_CHANGES = np.array([1, -1, 0])  # by action
_VIEW_WIDTH = 3  # left, center and right


def _build_tile_tables() -> tuple[np.ndarray, np.ndarray]:
    """Return the one-hot features, shape [coloring, tile type, channel], and rewards, [coloring, tile type].

    The coloring index is `is_green_cue + 2 * is_swapped`. A blue indicator rewards the teal goal, and a green
    one the red goal. The first goal is teal unless the goals are swapped.
    """
    coloring_count = 4
    features = np.zeros((coloring_count, _TILE_TYPE_COUNT, len(CHANNEL_NAMES)), np.uint8)
    rewards = np.zeros((coloring_count, _TILE_TYPE_COUNT))
    for coloring in range(coloring_count):
        is_swapped, is_green_cue = divmod(coloring, 2)
        teal_goal, red_goal = (SECOND_GOAL, FIRST_GOAL) if is_swapped else (FIRST_GOAL, SECOND_GOAL)
        features[coloring, WALL, _WALL_CHANNEL] = 1
        features[coloring, INDICATOR, _GREEN_CHANNEL if is_green_cue else _BLUE_CHANNEL] = 1
        features[coloring, teal_goal, _TEAL_CHANNEL] = 1
        features[coloring, red_goal, _RED_CHANNEL] = 1
        rewards[coloring, teal_goal] = -1 if is_green_cue else 1
        rewards[coloring, red_goal] = 1 if is_green_cue else -1
    return features, rewards


_TILE_FEATURES, _TILE_REWARDS = _build_tile_tables()


class GridMaze(Env):
    """Tile mazes in which the color of an indicator determines which of two goals is rewarded.

    An observation is the forward view, flattened from uint8 [view_depth, 3, channel]. The tile in row r and
    column c is centered at x = c + 0.5, y = -(r + 0.5).

    Args:
        layout_groups: uint8 tile types, each with shape [layout, row, column]. All layouts have the same
            height and width, and are enclosed by solid tiles. The episode's seed selects a group uniformly,
            then a layout in it, then the colors.
        env_count: Number of envs.
        start: The agent's initial row, column and heading.
        interior_shape: The rows and columns, inside the outer wall, that the pose bounds cover.
        view_depth: Length of the view in tiles, including the agent's tile.
        max_steps: Episode time limit.
        step_cost: Penalty for each step that reaches no goal.
        swap_goals: Whether the goals exchange colors in half of the episodes.
        is_fixed_layout: Whether training and evaluation use one and the same layout.
    """

    def __init__(
        self,
        layout_groups: Sequence[np.ndarray],
        *,
        env_count: int,
        start: tuple[int, int, int],
        interior_shape: tuple[int, int],
        view_depth: int,
        max_steps: int,
        step_cost: float,
        swap_goals: bool,
        is_fixed_layout: bool = False,
    ) -> None:
        interior_height, interior_width = interior_shape
        self.spec = EnvSpec(
            ObservationSpec((view_depth * _VIEW_WIDTH * len(CHANNEL_NAMES),), "uint8"),
            spaces.Discrete(len(ACTION_NAMES)),
            has_pose=True,
            has_success=True,
            bounds=(1.0, -1.0 - interior_height, 1.0 + interior_width, -1.0),
        )
        self._max_steps = max_steps
        self._step_cost = step_cost
        self._is_fixed_layout = is_fixed_layout
        self._coloring_count = 4 if swap_goals else 2
        self._layouts = np.concatenate(layout_groups)
        self._group_sizes = np.array([len(group) for group in layout_groups])
        self._group_starts = np.cumsum(self._group_sizes) - self._group_sizes

        # A position is a flat index into all layouts, so a reset copies no tiles.
        _, height, width = self._layouts.shape
        self._tiles_per_layout = height * width
        start_row, start_column, self._start_heading = start
        self._start_offset = start_row * width + start_column
        self._forward_offsets = HEADING_OFFSETS @ [width, 1]
        forward = self._forward_offsets[:, None, None]
        right = np.roll(forward, 1)
        self._view_offsets = forward * np.arange(view_depth)[:, None] + right * [-1, 0, 1]  # by heading
        grid = np.indices((height, width, _HEADING_COUNT))
        row, column, heading = grid.reshape(3, self._tiles_per_layout, _HEADING_COUNT)
        self._pose_table = np.stack([column + 0.5, -row - 0.5, heading * np.pi / 2], -1).astype(np.float32)

        self._positions = np.zeros(env_count, np.int64)
        self._headings = np.zeros(env_count, np.int64)
        self._colorings = np.zeros(env_count, np.int64)
        self._elapsed_steps = np.zeros(env_count, np.int64)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Step:
        random_bits, colorings = np.divmod(_compute_splitmix64(seeds), self._coloring_count)
        random_bits, groups = np.divmod(random_bits, len(self._group_sizes))
        layout_indices = self._group_starts[groups] + random_bits % self._group_sizes[groups]
        self._colorings[rows] = colorings
        self._positions[rows] = layout_indices * self._tiles_per_layout + self._start_offset
        self._headings[rows] = self._start_heading
        self._elapsed_steps[rows] = 0
        return Step.start(self._compute_observations(rows), self._get_poses(rows))

    def step(self, actions: np.ndarray) -> Step:
        self._headings = (self._headings + _HEADING_CHANGES[actions]) % _HEADING_COUNT
        targets = self._positions + np.where(actions == FORWARD, self._forward_offsets[self._headings], 0)
        target_tiles = self._layouts.take(targets)
        self._positions = np.where(target_tiles < WALL, targets, self._positions)
        self._elapsed_steps += 1
        goal_rewards = _TILE_REWARDS[self._colorings, target_tiles]
        terminal = goal_rewards != 0
        all_envs = slice(None)
        return Step.after(
            self._compute_observations(all_envs),
            np.where(terminal, goal_rewards, -self._step_cost),
            terminal,
            truncated=self._elapsed_steps >= self._max_steps,
            success=goal_rewards > 0,
            pose=self._get_poses(all_envs),
        )

    def _compute_observations(self, env_indices: np.ndarray | slice) -> np.ndarray:
        positions = self._positions[env_indices]
        # An index outside the env's layout is behind the outer wall, so it is occluded below.
        view_indices = positions[:, None, None] + self._view_offsets[self._headings[env_indices]]
        tiles = self._layouts.take(view_indices, mode="clip")  # [env, depth, left to right]
        is_clear = ~np.logical_or.accumulate(tiles[:, :, 1] >= WALL, axis=1)
        # Masking turns occluded tiles into FLOOR (0), whose features are all zero.
        tiles[:, :, 0] *= is_clear
        tiles[:, :, 2] *= is_clear
        tiles[:, 1:, 1] *= is_clear[:, :-1]  # the first solid tile is itself visible
        table_indices = self._colorings[env_indices, None] * _TILE_TYPE_COUNT + tiles.reshape(len(tiles), -1)
        features = _TILE_FEATURES.reshape(-1, len(CHANNEL_NAMES)).take(table_indices, axis=0)
        return features.reshape(len(tiles), -1)

    def _get_poses(self, env_indices: np.ndarray | slice) -> np.ndarray:
        tile_offsets = self._positions[env_indices] % self._tiles_per_layout
        return self._pose_table[tile_offsets, self._headings[env_indices]]

    def get_full_state(self, env_index: int) -> tuple[np.ndarray, tuple[int, int, int]]:
        """Return one env's maze, shape [row, column, channel], and the agent's row, column and heading."""
        layout_index, row, column = np.unravel_index(self._positions[env_index], self._layouts.shape)
        features = _TILE_FEATURES[self._colorings[env_index], self._layouts[layout_index]]
        return features, (int(row), int(column), int(self._headings[env_index]))

    def render(self, row: int) -> np.ndarray:
        return render_tiles(*self.get_full_state(row))

    def picture(self, observation: np.ndarray) -> np.ndarray:
        """Render the forward view, with the agent at the bottom and facing up."""
        view = observation.reshape(-1, _VIEW_WIDTH, len(CHANNEL_NAMES))
        is_blocked = np.logical_or.accumulate(view[:, 1, _SOLID_CHANNELS].any(-1))
        is_occluded = is_blocked[:, None] & ~view.any(-1)
        return render_tiles(view[::-1], (len(view) - 1, 1, NORTH), is_occluded[::-1])

    def floor_plan(self, row: int) -> FloorPlan:
        features, _ = self.get_full_state(row)
        marks = tuple(
            (tile_column + 0.5, -tile_row - 0.5, get_css_color(channel), CHANNEL_NAMES[channel])
            for tile_row, tile_column, channel in np.argwhere(features).tolist()
            if channel != _WALL_CHANNEL
        )
        walls = extract_wall_segments(features[..., _WALL_CHANNEL].astype(bool))
        return FloorPlan(walls, marks, fixed=self._is_fixed_layout)

    def action_names(self) -> list[str]:
        return list(ACTION_NAMES)


def validate_list_setting(name: str, values: list[int] | None, allowed: range, description: str) -> None:
    """Raise InputError if `values` is an empty list or has an item outside `allowed`."""
    if values is None:
        return
    if not values or any(value not in allowed for value in values):
        raise InputError(f"env.{name}={','.join(map(str, values))}: expected one or more {description}")


def _compute_splitmix64(seeds: np.ndarray) -> np.ndarray:
    """Hash each seed to 63 bits, so that consecutive seeds give uncorrelated episodes."""
    bits = (seeds.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ bits >> np.uint64(31)) >> np.uint64(1)).astype(np.int64)
