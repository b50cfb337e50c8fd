"""Reward and termination rules of the Doom maze tasks, computed from the player's position."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from .layouts import (
    HAZARD_RADIUS,
    Layout,
    LayoutGenerator,
    make_hazard_layout,
    make_torch_layout,
    make_tower_layout,
)

GOAL_RADIUS = 56  # map units around a tower or the start; too large to bypass in a corridor
HEADING_COUNT = 12
RED, GREEN = range(2)
_MAX_STEPS_PER_CELL = 20

Position = tuple[float, float]


class Outcome(NamedTuple):
    """The result of one step, before the step cost."""

    reward: float = 0
    terminal: bool = False
    failure: bool = False
    success: bool = False
    respawn: bool = False  # the player returns to the start, and the episode continues


class MazeTask(ABC):
    """The state of one episode. Each task is a subclass.

    Attributes:
        remaining_steps: Steps until truncation.
        torch_color: RED or GREEN, applied when the player spawns.
        first_tower_color: RED or GREEN. A second tower has the other color.
        start_turns: Turn actions applied when the player spawns; positive is clockwise.
    """

    layout_generator: ClassVar[LayoutGenerator] = make_tower_layout
    has_failure: ClassVar[bool] = False

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        self.layout = layout
        self._rng = rng
        self.remaining_steps = _MAX_STEPS_PER_CELL * layout.size**2
        self.torch_color = GREEN
        self.first_tower_color = GREEN
        self.start_turns = 0 if layout.torch else int(rng.integers(HEADING_COUNT)) - HEADING_COUNT // 2

    def step(self, position: Position) -> Outcome:
        """Advance the episode by one step that ended at `position`."""
        self.remaining_steps -= 1
        return self._apply_rules(position)

    @abstractmethod
    def _apply_rules(self, position: Position) -> Outcome: ...


class Labyrinth(MazeTask):
    """Reach the tower."""

    def _apply_rules(self, position: Position) -> Outcome:
        if math.dist(position, self.layout.towers[0]) < GOAL_RADIUS:
            return Outcome(1, terminal=True, success=True)
        return Outcome()


class Hazard(Labyrinth):
    """Reach the tower without stepping on a hazard."""

    layout_generator = make_hazard_layout
    has_failure = True

    def _apply_rules(self, position: Position) -> Outcome:
        x, y = position
        for hazard_x, hazard_y in self.layout.hazards:
            if max(abs(x - hazard_x), abs(y - hazard_y)) < HAZARD_RADIUS:
                return Outcome(-1, terminal=True, failure=True)
        return super()._apply_rules(position)


class Minotaur(MazeTask):
    """Reach the tower, then return to the start."""

    _has_reached_tower = False

    def _apply_rules(self, position: Position) -> Outcome:
        if self._has_reached_tower and math.dist(position, self.layout.start) < GOAL_RADIUS:
            return Outcome(1, terminal=True, success=True)
        if not self._has_reached_tower and math.dist(position, self.layout.towers[0]) < GOAL_RADIUS:
            self._has_reached_tower = True
            return Outcome(0.5)
        return Outcome()


class Indicator(MazeTask):
    """Reach the tower that has the torch's color."""

    layout_generator = make_torch_layout

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        super().__init__(layout, rng)
        self.torch_color, self.first_tower_color = rng.integers(2, size=2).tolist()
        self._correct_tower_index = self.torch_color ^ self.first_tower_color

    def _apply_rules(self, position: Position) -> Outcome:
        reward = self._compute_reward(position)
        return Outcome(reward, terminal=reward != 0, success=reward > 0)

    def _compute_reward(self, position: Position) -> int:
        for tower_index, tower in enumerate(self.layout.towers):
            if math.dist(position, tower) < GOAL_RADIUS:
                return 1 if tower_index == self._correct_tower_index else -1
        return 0


class Repeating(Indicator):
    """Like `Indicator`, but a tower respawns the player, and the torch then has a random color.

    Success requires at least two correct towers and no wrong one, because only the second depends on
    remembering the first torch.
    """

    _tower_rewards: tuple[int, ...] = ()

    def _apply_rules(self, position: Position) -> Outcome:
        reward = self._compute_reward(position)
        if reward != 0:
            self._tower_rewards += (reward,)
            self.torch_color = int(self._rng.integers(2))
        success = self.remaining_steps == 0 and len(self._tower_rewards) > 1 and min(self._tower_rewards) > 0
        return Outcome(reward, success=success, respawn=reward != 0)


TASKS: dict[str, type[MazeTask]] = {
    "labyrinth": Labyrinth,
    "hazard": Hazard,
    "indicator": Indicator,
    "repeating": Repeating,
    "minotaur": Minotaur,
}
