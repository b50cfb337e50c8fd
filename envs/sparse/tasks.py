"""Four Gymnasium envs with zero reward until a goal is reached, which `info["is_success"]` reports."""

import math
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

StepResult = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class _SparseRewardWrapper(gymnasium.Wrapper):
    """Wraps a built-in Gymnasium env without its time limit. Subclasses replace the reward."""

    base_env_id: ClassVar[str]
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012 - Gymnasium reads it from the class

    def __init__(self, render_mode: str | None = None) -> None:
        self.simulator: Any = gymnasium.make(self.base_env_id, render_mode=render_mode).unwrapped
        super().__init__(self.simulator)
        self.metadata = self.simulator.metadata


class MountainCar(_SparseRewardWrapper):
    """Reward 1 at the summit, with no action cost."""

    base_env_id = "MountainCarContinuous-v0"

    def step(self, action: np.ndarray) -> StepResult:
        observation, _, is_success, _, _ = self.simulator.step(action)
        return observation, float(is_success), is_success, False, {"is_success": is_success}


class Pendulum(_SparseRewardWrapper):
    """Starts hanging down, and terminates with reward 1 once nearly upright and slow."""

    base_env_id = "Pendulum-v1"
    GOAL_ANGLE = 0.2  # radians from upright
    GOAL_SPEED = 1  # radians per second

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self.simulator.reset(seed=seed, options={"x_init": 0.1, "y_init": 0.1})
        self.simulator.state[0] += math.pi
        angle, angular_velocity = self.simulator.state
        return np.array([math.cos(angle), math.sin(angle), angular_velocity], np.float32), {}

    def step(self, action: np.ndarray) -> StepResult:
        observation = self.simulator.step(action)[0]
        cosine, _, angular_velocity = observation
        is_success = bool(cosine > math.cos(self.GOAL_ANGLE) and abs(angular_velocity) < self.GOAL_SPEED)
        return observation, float(is_success), is_success, False, {"is_success": is_success}


class Hopper(_SparseRewardWrapper):
    """Reward 1 for each step that ends beyond `GOAL_X`. Falling terminates the episode."""

    base_env_id = "Hopper-v5"
    GOAL_X = 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self._has_reached_goal = False
        return self.simulator.reset(seed=seed)

    def step(self, action: np.ndarray) -> StepResult:
        observation, _, terminated, _, info = self.simulator.step(action)
        is_beyond_goal = bool(info["x_position"] > self.GOAL_X)
        # Only the first crossing is a success. Otherwise a later fall would not count as a failure.
        is_success = is_beyond_goal and not self._has_reached_goal
        self._has_reached_goal |= is_beyond_goal
        return observation, float(is_beyond_goal), terminated, False, {"is_success": is_success}


class Point(gymnasium.Env):
    """A point on an unbounded plane that observes its position. Near the goal the reward is 1 - distance."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    GOAL = np.array([math.cos(2 * math.pi / 3), math.sin(2 * math.pi / 3)])  # off the axes and diagonals
    GOAL_RADIUS = 0.2
    MAX_MOVE = 0.1  # per step and axis
    _IMAGE_SIZE = 256
    _PIXELS_PER_UNIT = 64

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = spaces.Box(-self.MAX_MOVE, self.MAX_MOVE, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = np.zeros(2, np.float32)
        return self.position, {}

    def step(self, action: np.ndarray) -> StepResult:
        self.position = self.position + action.clip(-self.MAX_MOVE, self.MAX_MOVE)
        distance = math.dist(self.position, self.GOAL)
        is_success = distance < self.GOAL_RADIUS
        # The zero is -0.0 at distances above 1. Its sign is part of the bytes of recorded rewards.
        reward = 1 - distance if is_success else math.copysign(0.0, 1 - distance)
        return self.position, reward, False, False, {"is_success": is_success}

    def render(self) -> Any:
        image = Image.new("RGB", (self._IMAGE_SIZE, self._IMAGE_SIZE), "white")
        draw = ImageDraw.Draw(image)
        origin = self._IMAGE_SIZE // 2
        circles = (
            (self.GOAL, self.GOAL_RADIUS, "mediumseagreen"),
            ((0, 0), 0.03, "grey"),
            (self.position, 0.06, "navy"),
        )
        for (x, y), radius, color in circles:
            center = (origin + float(x) * self._PIXELS_PER_UNIT, origin - float(y) * self._PIXELS_PER_UNIT)
            draw.circle(center, radius * self._PIXELS_PER_UNIT, color)
        return np.asarray(image)
