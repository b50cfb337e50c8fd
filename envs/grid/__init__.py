"""Partially observable grid mazes, vectorized in NumPy."""

from .goal_search import GoalSearch, GoalSearchSettings
from .i_maze import IMaze, IMazeSettings

__all__ = ["GoalSearch", "GoalSearchSettings", "IMaze", "IMazeSettings"]
