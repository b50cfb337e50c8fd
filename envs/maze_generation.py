"""Maze generation and the train/test split, shared by the grid mazes and the Doom mazes."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import xxhash

from memrl.env import EnvSettings
from memrl.settings import setting

ACTION_NAMES = ("turn left", "turn right", "forward")
_HASH_BUCKETS = 4  # one of them is the test split


@dataclass
class MazeSettings(EnvSettings):
    """Settings of an env whose layouts are divided into a training split and a test split."""

    split: Literal["auto", "train", "test"] = setting(
        "auto", "Layout split; auto uses train for training and test for evaluation"
    )

    def for_evaluation(self) -> Self:
        return dataclasses.replace(self, split="test") if self.split == "auto" else self

    @property
    def is_test_split(self) -> bool:
        return self.split == "test"


def generate_mazes(cells_per_side: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Generate a batch of square mazes without loops, by randomized depth-first search.

    Returns:
        True for open tiles, shape [count, 2 * cells_per_side + 1, 2 * cells_per_side + 1]. Cells are at odd
        row and column indices, and the tiles between them are doors or walls.
    """
    # One tile of padding on each side keeps the neighbors of border cells in bounds.
    padded_side = 2 * cells_per_side + 3
    is_cell = np.zeros((padded_side, padded_side), bool)
    is_cell[2:-2:2, 2:-2:2] = True

    # Tiles are addressed by flat index.
    batch = np.arange(count)
    is_unvisited = np.tile(is_cell.ravel(), (count, 1))
    is_open = np.zeros((count, padded_side**2), bool)
    parents = np.zeros(is_open.shape, np.int16)
    offsets = np.array([1, -padded_side, -1, padded_side])
    current: np.ndarray = (2 + 2 * rng.integers(cells_per_side, size=(count, 2))) @ [padded_side, 1]
    for _ in range(2 * cells_per_side**2 - 1):  # the search passes each door once in each direction
        is_unvisited[batch, current] = False
        is_open[batch, current] = True
        candidates = is_unvisited[batch[:, None], current[:, None] + 2 * offsets]
        offset = offsets[(candidates + rng.random(candidates.shape)).argmax(1)]  # a uniform candidate
        advances = candidates.any(1)  # the other mazes backtrack
        door = current + offset
        neighbor = current + 2 * offset
        is_open[batch[advances], door[advances]] = True
        parents[batch[advances], neighbor[advances]] = current[advances]
        current = np.where(advances, neighbor, parents[batch, current])
    return is_open.reshape(count, padded_side, padded_side)[:, 1:-1, 1:-1]


def compute_test_mask(mazes: np.ndarray) -> np.ndarray:
    """Return a mask, shape [count], of the mazes in the test split, which has about a quarter of them.

    The split depends only on a hash of the walls, so it is the same for every seed.
    """
    packed_mazes = np.packbits(mazes.reshape(len(mazes), -1), axis=1)
    hashes = [xxhash.xxh3_64_intdigest(maze.tobytes()) for maze in packed_mazes]
    return np.array([maze_hash % _HASH_BUCKETS == 0 for maze_hash in hashes], bool)
