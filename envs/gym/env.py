"""Adapter that runs any registered Gymnasium env as a memrl `Env`."""

import contextlib
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from memrl.env import Env, EnvSettings
from memrl.errors import InputError
from memrl.settings import setting
from memrl.step import EnvSpec, Step

from .converters import ObservationConverter, build_action_converter, get_minigrid_shapes
from .mujoco import is_mujoco_env, prepare_mujoco_env, select_opengl_backend
from .outcome_rules import RULE_SYNTAX, compile_rule, infer_rules, normalize_rule
from .registry import DEFAULT_MAX_STEPS, MISSING_DEPENDENCY_ERRORS, find_registration, make_env
from .rendering import find_action_names, render_frame


@dataclass
class GymSettings(EnvSettings):
    """Settings of `env=gym`."""

    id: str = setting("CartPole-v1", "Gymnasium id, or module:Id to import the module that registers it")
    options: dict[str, Any] = setting({}, "Keyword arguments for gymnasium.make")
    max_steps: int | None = setting(
        None, f"Episode time limit in steps; null uses the env's, or {DEFAULT_MAX_STEPS} without one", low=1
    )
    max_side: int = setting(
        84, "Maximum image height and width; larger images are downscaled", low=1, structural=True
    )
    max_items: int = setting(
        16, "Maximum Sequence items or Graph nodes encoded in an observation", low=1, structural=True
    )
    failure: str = setting("auto", f"Rule that labels a step as a failure: {RULE_SYNTAX}")
    success: str = setting("auto", "Rule that labels a step as a success, with the syntax of env.failure")

    def __post_init__(self) -> None:
        self.id = self.id.strip()
        self.failure = normalize_rule("env.failure", self.failure)
        self.success = normalize_rule("env.success", self.success)

    def user_code(self) -> dict[str, str]:
        return {"id": self.id} if ":" in self.id else {}


class Gym(Env):
    """Any Gymnasium env; needs env.id, as Id or module:Id (default CartPole-v1), and that env's package.

    The env instances are stepped sequentially, without Gymnasium's autoreset.

    Raises:
        InputError: The id is unknown, a dependency is missing, or a space is unsupported.
    """

    Settings = GymSettings

    def __init__(self, settings: GymSettings) -> None:
        self._gym_settings = settings
        self._can_render = False
        self._envs: list[gymnasium.Env] = []
        try:
            with contextlib.redirect_stdout(sys.stderr):  # stdout is reserved for results
                self._create_envs(settings)
        except BaseException as error:
            self.close()
            if not isinstance(error, (InputError, *MISSING_DEPENDENCY_ERRORS)):
                raise
            raise InputError(f"env.id={settings.id}: {_describe_error(error)}") from None

    def _create_envs(self, settings: GymSettings) -> None:
        self._registration = find_registration(settings.id)
        prepare_mujoco_env(self._registration)
        env = make_env(self._registration, settings.options, settings.max_steps)
        self._envs.append(env)
        action_space, self._convert_action = build_action_converter(env.action_space)
        self._observation_converter = ObservationConverter(
            env.observation_space, settings.max_side, settings.max_items, get_minigrid_shapes(env)
        )
        reset_info = env.reset(seed=0)[1]
        default_failure_rule, default_success_rule = infer_rules(self._registration.name, reset_info)
        failure_rule = default_failure_rule if settings.failure == "auto" else settings.failure
        success_rule = default_success_rule if settings.success == "auto" else settings.success
        self._is_failure = compile_rule(failure_rule)
        self._is_success = compile_rule(success_rule)
        self.spec = EnvSpec(
            self._observation_converter.spec,
            action_space,
            has_success=success_rule != "none",
            has_failure=failure_rule != "none",
        )
        while len(self._envs) < settings.count:
            self._envs.append(make_env(self._registration, settings.options, settings.max_steps))

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Step:
        observations = self._allocate_observations(len(rows))
        with contextlib.redirect_stdout(sys.stderr):  # BabyAI prints while it generates levels
            for env_index, seed, out in zip(rows.tolist(), seeds.tolist(), observations, strict=True):
                self._convert_observation(self._envs[env_index].reset(seed=seed)[0], out)
        return Step.start(observations)

    def step(self, actions: np.ndarray) -> Step:
        observations = self._allocate_observations(len(self._envs))
        outcomes = []
        for env, action, out in zip(self._envs, actions, observations, strict=True):
            observation, reward, terminated, truncated, info = env.step(self._convert_action(action))
            self._convert_observation(observation, out)
            reward = np.asarray(reward, float).item()
            terminated = bool(terminated)
            success = self._is_success(reward, terminated, info)
            failure = not success and self._is_failure(reward, terminated, info)
            outcomes.append((reward, terminated, bool(truncated), failure, success))
        rewards, terminals, truncations, failures, successes = zip(*outcomes, strict=True)
        return Step.after(observations, rewards, terminals, truncations, failures, successes)

    def watch(self) -> None:
        """Recreate every env with `render_mode="rgb_array"`, which Gymnasium accepts only at construction."""
        env = self._envs[0]
        settings = self._gym_settings
        self.steps_per_second = env.metadata.get("render_fps") or self.steps_per_second
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            self.why_no_render = f"{settings.id} does not list rgb_array in its render_modes"
            return
        options = settings.options | {"render_mode": "rgb_array"}
        with self._disable_rendering_on_error(), contextlib.redirect_stdout(sys.stderr):
            if is_mujoco_env(env):
                select_opengl_backend()
            for env_index, previous_env in enumerate(self._envs):
                self._envs[env_index] = make_env(self._registration, options, settings.max_steps)
                previous_env.close()
            self._can_render = True

    def render(self, row: int) -> np.ndarray | None:
        if self._can_render:
            with self._disable_rendering_on_error():
                return render_frame(self._envs[row])
        return None

    def action_names(self) -> list[str] | None:
        names = find_action_names(self._envs[0], self._registration.name)
        space = self.spec.actions
        expected_count = space.n if isinstance(space, spaces.Discrete) else math.prod(space.shape)
        return names if names and len(names) == expected_count else None

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    @contextlib.contextmanager
    def _disable_rendering_on_error(self) -> Iterator[None]:
        """Record an error in `why_no_render` and suppress it, since the env can still be stepped."""
        try:
            yield
        except Exception as error:
            self._can_render = False
            self.why_no_render = f"{self._gym_settings.id} cannot render: {_describe_error(error)}"

    def _allocate_observations(self, count: int) -> np.ndarray:
        return np.zeros((count, *self.spec.observation.shape), self.spec.observation.dtype)

    def _convert_observation(self, observation: Any, out: np.ndarray) -> None:
        try:
            self._observation_converter.write(observation, out)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"env.id={self._gym_settings.id}: an observation does not match observation_space: {error}"
            ) from None


def _describe_error(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"the env needs the module {error.name!r}; install the package that provides it"
    # Gymnasium's dependency errors already include the install command.
    return " ".join(str(error).split()) or type(error).__name__
