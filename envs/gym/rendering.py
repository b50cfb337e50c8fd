"""Frames and action names of Gymnasium envs, for videos and the inspector."""

import enum
import os
import re
from typing import Any

import gymnasium
import numpy as np

from .mujoco import activate_opengl_context, get_actuator_names, is_mujoco_env

# Regex for the env name, without namespace or version -> action names.
_ACTION_NAMES = {
    "CartPole": ["push left", "push right"],
    "MountainCar": ["push left", "coast", "push right"],
    "MountainCarContinuous|SparseMountainCar": ["force"],
    "Acrobot": ["torque -1", "torque 0", "torque +1"],
    "(Sparse)?Pendulum": ["torque"],
    "SparsePoint": ["x", "y"],
    "FrozenLake(8x8)?": ["left", "down", "right", "up"],
    "CliffWalking(Slippery)?": ["up", "right", "down", "left"],
    "Taxi": ["south", "north", "east", "west", "pick up", "drop off"],
    "Blackjack": ["stick", "hit"],
    "LunarLander": ["nothing", "left engine", "main engine", "right engine"],
}
# By default pygame prints a banner, opens the display and the audio device, and intercepts SIGTERM.
_HEADLESS_PYGAME_VARIABLES = {
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
}


def render_frame(env: gymnasium.Env) -> np.ndarray:
    """Render an env that has `render_mode="rgb_array"`, without advancing its random generator.

    Returns:
        RGB uint8, shape [height, width, 3].

    Raises:
        ValueError: `env.render` does not return an RGB or RGBA image.
    """
    bit_generator = env.np_random.bit_generator
    rng_state = bit_generator.state
    added_variables = {
        name: value for name, value in _HEADLESS_PYGAME_VARIABLES.items() if name not in os.environ
    }
    os.environ.update(added_variables)
    try:
        if is_mujoco_env(env):
            activate_opengl_context(env)
        frame = np.array(env.render())
    finally:
        for name in added_variables:
            del os.environ[name]
        bit_generator.state = rng_state
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or not frame.size:
        raise ValueError(f"expected a frame of shape [height, width, 3], got {frame.shape}")
    return np.ascontiguousarray(frame[..., :3], np.uint8)


def find_action_names(env: gymnasium.Env, env_name: str) -> list[str] | None:
    """Return the action names that the env or the built-in table provides, or None."""
    unwrapped: Any = env.unwrapped
    if env.action_space != unwrapped.action_space:  # a wrapper has redefined the actions
        return None
    if hasattr(unwrapped, "get_action_meanings"):  # ALE
        return list(unwrapped.get_action_meanings())
    if isinstance(getattr(unwrapped, "actions", None), enum.EnumType):  # MiniGrid
        action_count = getattr(unwrapped.action_space, "n", 0)  # some tasks use only the first actions
        return [action.name for action in unwrapped.actions][:action_count]
    if is_mujoco_env(env):
        return get_actuator_names(unwrapped.model)
    for pattern, names in _ACTION_NAMES.items():
        if re.fullmatch(pattern, env_name):
            return list(names)
    return None
