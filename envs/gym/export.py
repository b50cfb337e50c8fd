"""Exposes memrl's mazes as Gymnasium envs. `memrl.envs` registers their ids."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from memrl.configuration import registry
from memrl.env import Env
from memrl.errors import InputError, match_name
from memrl.settings import parse_settings
from memrl.step import Step


class SingleEnv(gymnasium.Env):
    """Wraps a memrl `Env` with `count=1` in Gymnasium's interface. A subclass selects it with `env_name`.

    Args:
        render_mode: None or "rgb_array".
        **setting_values: Settings of the memrl env.

    Raises:
        InputError: A setting is unknown or invalid, or `count` is not 1.
    """

    # Not a constructor argument, or env.options in an untrusted run directory could select code to execute.
    env_name: ClassVar[str]
    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012 - as Gymnasium declares it

    def __init__(self, render_mode: str | None = None, **setting_values: Any) -> None:
        self.render_mode = render_mode and match_name("render_mode", render_mode, ["rgb_array"])
        env_class = registry.load_component("envs", registry.canonicalize_name("envs", self.env_name), Env)
        settings = parse_settings(env_class.Settings, {"count": 1, **setting_values})
        if settings.count != 1:
            raise InputError(
                f"count must be 1, got {settings.count}; use gymnasium.make_vec for several envs"
            )
        self._env: Env = env_class(settings)
        self._latest_step: Step | None = None
        observation_spec = self._env.spec.observation
        if observation_spec.dtype == "uint8":
            high = 255 if observation_spec.is_image or observation_spec.images else 1
            self.observation_space = spaces.Box(0, high, observation_spec.shape, np.uint8)
        else:
            self.observation_space = spaces.Box(-np.inf, np.inf, observation_spec.shape, np.float32)
        self.action_space = self._env.spec.actions

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        step = self._env.reset(np.arange(1), self.np_random.integers(2**31, size=1))
        self._latest_step = step
        return step.observation[0].copy(), self._build_info(step)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        # An Env relies on its caller for these two checks.
        if self._latest_step is None or self._latest_step.last[0]:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset() first")
        if action not in self.action_space:
            raise InputError(f"action {action!r} is not in {self.action_space}")
        step = self._env.step(np.array([action], self.action_space.dtype))
        self._latest_step = step
        terminated = bool(step.terminal[0])
        truncated = bool(step.last[0]) and not terminated
        return (
            step.observation[0].copy(),
            float(step.reward[0]),
            terminated,
            truncated,
            self._build_info(step),
        )

    def render(self) -> Any:
        """Return the newest frame, or a top-down view of a grid maze, as uint8 [height, width, 3]."""
        if self.render_mode is None or self._latest_step is None:
            return None
        if self._env.spec.observation.is_image:
            return self._env.picture(self._latest_step.observation[0])
        return self._env.render(0)

    def get_action_meanings(self) -> list[str]:
        return self._env.action_names() or []

    def close(self) -> None:
        self._env.close()

    def _build_info(self, step: Step) -> dict[str, Any]:
        info: dict[str, Any] = {} if step.pose is None else {"pose": step.pose[0].copy()}
        if self._env.spec.has_success:
            info["is_success"] = bool(step.success[0])
        if self._env.spec.has_failure:
            info["is_failure"] = bool(step.failure[0])
        return info


class GoalSearchEnv(SingleEnv):
    env_name = "goal_search"


class IMazeEnv(SingleEnv):
    env_name = "i_maze"


class DoomMazeEnv(SingleEnv):
    env_name = "doom_maze"
