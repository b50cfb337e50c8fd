"""Layout generation for the Doom mazes: the walls, and the positions of the start and the objects.

Each cell of the maze is a square room.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...maze_generation import compute_test_mask, generate_mazes

# Lengths are in map units.
CELL_PITCH = 160  # between the centers of adjacent cells
CELL_WIDTH = 128  # the remainder of the pitch is a wall or a door
TORCH_DISTANCE = 48  # ahead of the start, next to a wall
TORCH_RADIUS = 16
HAZARD_RADIUS = 32  # half the side of a square hazard
_HAZARD_OFFSET = 28  # from the cell's center on each axis: covers the center and leaves a lane on two sides

_DIRECTIONS = ((1, 0), (0, 1), (-1, 0), (0, -1))
_MAZE_BATCH_SIZE = 256  # constant, so that the layouts for a smaller count are a prefix of those for a larger
_SIGHT_ANGLES = np.radians(np.arange(0, 180, 0.25))
_SIGHT_NORMALS = np.stack([np.cos(_SIGHT_ANGLES), np.sin(_SIGHT_ANGLES)])
_SIGHT_MARGIN = 4  # covers the lines between two sampled angles

Point = tuple[int, int]
CellPath = tuple[Point, ...]  # (x, y) cell indices, including both ends


@dataclass(frozen=True, eq=False)
class Layout:
    """The walls and object positions of one maze. Positions are (x, y) in map units."""

    tiles: np.ndarray  # True for open floor, indexed [x, y]
    start: Point
    start_direction: Point  # unit vector
    towers: tuple[Point, ...]
    torch: Point | None = None
    hazards: tuple[Point, ...] = ()

    @property
    def size(self) -> int:
        """Cells per side."""
        return len(self.tiles) // 2


# Takes a maze's tiles and the paths from a start cell to every cell, shortest first. Returns the layout, or
# None if that start cell is unsuitable for the task.
LayoutGenerator = Callable[[np.ndarray, list[CellPath], np.random.Generator], Layout | None]


@functools.lru_cache(maxsize=32)
def generate_layouts(
    generator: LayoutGenerator, size: int, is_test_split: bool, count: int
) -> tuple[Layout, ...]:
    """Return the first `count` layouts of a split. They are the same in every run.

    Small sizes have few distinct mazes, so their layouts repeat walls.
    """
    return tuple(itertools.islice(_iterate_layouts(generator, size, is_test_split), count))


def _iterate_layouts(generator: LayoutGenerator, size: int, is_test_split: bool) -> Iterator[Layout]:
    rng = np.random.default_rng([size, is_test_split])
    while True:
        mazes = generate_mazes(size, _MAZE_BATCH_SIZE, rng)
        for tiles in mazes[compute_test_mask(mazes) == is_test_split]:
            for cell_index in rng.permutation(size * size).tolist():
                layout = generator(tiles, _find_paths(tiles, divmod(cell_index, size)), rng)
                if layout is not None:
                    yield layout
                    break


def make_torch_layout(tiles: np.ndarray, paths: list[CellPath], rng: np.random.Generator) -> Layout | None:
    """Add a torch, and two towers with no line of sight to it. Neither is on the path to the other."""
    start_cell = paths[0][0]
    cell_x, cell_y = start_cell
    wall_directions = [
        (dx, dy) for dx, dy in _DIRECTIONS if not tiles[2 * cell_x + 1 + dx, 2 * cell_y + 1 + dy]
    ]
    if not wall_directions:
        return None
    direction = wall_directions[rng.integers(len(wall_directions))]
    # A 2x2 maze has too few occluded cells, so it skips the line-of-sight condition.
    candidates = paths[1:] if len(paths) == 4 else _filter_occluded_paths(paths, direction)
    shuffled_candidates = [candidates[index] for index in rng.permutation(len(candidates))]
    for first_path, second_path in itertools.combinations(shuffled_candidates, 2):
        if first_path[-1] not in second_path and second_path[-1] not in first_path:
            x, y = _get_cell_center(start_cell)
            torch = (x + TORCH_DISTANCE * direction[0], y + TORCH_DISTANCE * direction[1])
            towers = (_get_cell_center(first_path[-1]), _get_cell_center(second_path[-1]))
            return Layout(tiles, (x, y), direction, towers, torch)
    return None


def make_tower_layout(tiles: np.ndarray, paths: list[CellPath], rng: np.random.Generator) -> Layout:
    """Add one tower, in the cell with the longest path from the start."""
    longest_path = paths[-1]
    tower = _get_cell_center(longest_path[-1])
    return Layout(tiles, _get_cell_center(longest_path[0]), _DIRECTIONS[0], (tower,))


def make_hazard_layout(tiles: np.ndarray, paths: list[CellPath], rng: np.random.Generator) -> Layout:
    """Add one tower, and a hazard in every second cell on the path to it, so that no two block a door."""
    centers = [_get_cell_center(cell) for cell in paths[-1][1:-1:2]]
    offsets = rng.choice([-_HAZARD_OFFSET, _HAZARD_OFFSET], (len(centers), 2)).tolist()
    hazards = tuple((x + dx, y + dy) for (x, y), (dx, dy) in zip(centers, offsets, strict=True))
    return dataclasses.replace(make_tower_layout(tiles, paths, rng), hazards=hazards)


def _get_cell_center(cell: Point) -> Point:
    return cell[0] * CELL_PITCH + CELL_PITCH // 2, cell[1] * CELL_PITCH + CELL_PITCH // 2


def _find_paths(tiles: np.ndarray, start_cell: Point) -> list[CellPath]:
    """Return the unique path to each cell, shortest first, by breadth-first search."""
    is_open = tiles.tolist()
    paths: list[CellPath] = [(start_cell,)]
    for path in paths:  # the list is also the search queue
        x, y = path[-1]
        for dx, dy in _DIRECTIONS:
            if is_open[2 * x + 1 + dx][2 * y + 1 + dy] and (x + dx, y + dy) not in path[-2:]:
                paths.append((*path, (x + dx, y + dy)))
    return paths


def _filter_occluded_paths(paths: list[CellPath], torch_direction: Point) -> list[CellPath]:
    """Return the paths that end in a cell where no point has a line of sight to the torch."""
    start_x, start_y = paths[0][0]
    visible_paths = {paths[0]}
    for path in paths[1:]:
        if path[:-1] in visible_paths:
            relative_path = tuple((x - start_x, y - start_y) for x, y in path)
            if _has_line_of_sight(relative_path, torch_direction):
                visible_paths.add(path)
    return [path for path in paths if path not in visible_paths]


@functools.cache
def _has_line_of_sight(path: CellPath, torch_direction: Point) -> bool:
    """Return whether one straight line crosses the torch and every door of a path that starts at (0, 0).

    Their projections onto the normal of such a line all overlap, so test for an overlap at every angle.
    """
    cell_centers = CELL_PITCH * np.array(path)
    door_centers = (cell_centers[1:] + cell_centers[:-1]) / 2
    door_half_extents = np.diff(path, axis=0)[:, ::-1] * CELL_WIDTH / 2
    centers = np.vstack([door_centers, TORCH_DISTANCE * np.array(torch_direction)]) @ _SIGHT_NORMALS
    radii = np.vstack([np.abs(door_half_extents @ _SIGHT_NORMALS), np.full(len(_SIGHT_ANGLES), TORCH_RADIUS)])
    return bool(((centers - radii).max(0) < (centers + radii).min(0) + _SIGHT_MARGIN).any())
