"""Atari 2600 games on ale-py's native vector env."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import ale_py
import numpy as np
from ale_py import roms
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from memrl.env import Env, EnvSettings
from memrl.errors import InputError, match_name
from memrl.settings import setting
from memrl.step import EnvSpec, ObservationSpec, Step

_FRAME_SIZE = 84
_FRAMES_PER_SECOND = 60
_NO_FRAME_LIMIT = 2**31 - 2  # ALE adds 1 to it, in an int32
_GYMNASIUM_ID_AFFIXES = re.compile(r"^ALE/|(NoFrameskip|Deterministic)?-v\d+$", re.I)


@dataclass
class AtariSettings(EnvSettings):
    """Settings of `env=atari`."""

    game: str = setting("pong", "Game name, such as ms_pacman, MsPacman or ALE/MsPacman-v5", structural=True)
    sticky: float = setting(0.0, "Probability that a frame repeats the previous action", low=0, high=1)
    noops: int = setting(30, "Exclusive upper bound of the random no-op frames at reset", low=0, high=10_000)
    frame_skip: int = setting(4, "Emulator frames per action, at 60 frames per second", low=1, high=1000)
    max_frames: int = setting(
        108_000, "Episode time limit in frames, rounded up to a multiple of env.frame_skip", low=1, high=1e9
    )
    stack: int = setting(4, "Frames stacked in an observation", low=1, high=64, structural=True)

    def __post_init__(self) -> None:
        rom_name = _GYMNASIUM_ID_AFFIXES.sub("", self.game)
        self.game = match_name("env.game", rom_name, roms.get_all_rom_ids())


class Atari(Env):
    """Full Atari 2600 games in 84x84 grayscale, unclipped; needs env.game (default pong), ROMs included.

    Observations are uint8, shape [stack, 84, 84]. A failure is a lost life, so a game without a life counter
    has no failures. ALE stops rendering at game over, so the newest frame of a terminal observation can be up
    to one action old.

    Raises:
        InputError: ale-py has no single-player version of the game.
    """

    Settings = AtariSettings

    def __init__(self, settings: AtariSettings) -> None:
        rom_path = cast(Path, roms.get_rom_path(settings.game))
        if ale_py.ALEInterface.isSupportedROM(rom_path) is None:  # loading it would abort the process
            raise InputError(f"env.game={settings.game}: ale-py has no single-player version of this game")
        self._settings = settings
        self._vector_env = _make_vector_env(
            settings, img_height=_FRAME_SIZE, img_width=_FRAME_SIZE, stack_num=settings.stack
        )
        self._render_env: ale_py.AtariVectorEnv | None = None
        self._screens: np.ndarray | None = None
        self.steps_per_second = _FRAMES_PER_SECOND / settings.frame_skip
        self._max_steps = math.ceil(settings.max_frames / settings.frame_skip)
        self._elapsed_steps = np.zeros(settings.count, np.int64)
        self._lives = np.zeros(settings.count, np.int64)
        self._action_count = len(self._vector_env.ale.get_action_set())
        emulator = _start_emulator(rom_path)
        self._screen_size = emulator.getScreenDims()
        self.spec = EnvSpec(
            ObservationSpec((settings.stack, _FRAME_SIZE, _FRAME_SIZE), "uint8", settings.stack),
            spaces.Discrete(self._action_count),
            # A game without a life counter reports 0 throughout, or 1 until it ends, even in a win.
            has_failure=emulator.lives() > 1,
        )

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Step:
        reset_mask = np.isin(np.arange(self._settings.count), rows)
        observations, info = self._vector_env.reset(seed=seeds, options={"reset_mask": reset_mask})
        if self._render_env:
            self._screens = self._render_env.reset(seed=seeds, options={"reset_mask": reset_mask})[0]
        self._lives[rows] = info["lives"][rows]
        self._elapsed_steps[rows] = 0
        return Step.start(observations[rows])

    def step(self, actions: np.ndarray) -> Step:
        if actions.min() < 0 or actions.max() >= self._action_count:  # ALE would hang and ignore SIGINT
            raise InputError(f"Atari actions must be from 0 to {self._action_count - 1}, got {actions}")
        observations, rewards, terminal, _, info = self._vector_env.step(actions.astype(np.int64))
        if self._render_env:
            self._screens = self._render_env.step(actions.astype(np.int64))[0]
        failure = (info["lives"] < self._lives) & self.spec.has_failure
        self._lives[:] = info["lives"]
        self._elapsed_steps += 1
        truncated = self._elapsed_steps >= self._max_steps
        return Step.after(observations, rewards, terminal, truncated, failure)

    def watch(self) -> None:
        """Start a second vector env, in full-size RGB, that receives the same seeds and actions.

        ale-py's vector env has no `render`, so the observations of this env serve as frames.
        """
        height, width = self._screen_size
        self._render_env = _make_vector_env(
            self._settings, img_height=height, img_width=width, stack_num=1, grayscale=False
        )

    def render(self, row: int) -> np.ndarray | None:
        return None if self._screens is None else self._screens[row, 0].copy()

    def action_names(self) -> list[str]:
        return [action.name for action in self._vector_env.ale.get_action_set()]

    def close(self) -> None:
        # ALE's threads exit only when the vector env is garbage-collected.
        self._render_env = None
        vars(self).pop("_vector_env", None)


def _make_vector_env(settings: AtariSettings, **frame_options: Any) -> ale_py.AtariVectorEnv:
    return ale_py.AtariVectorEnv(
        settings.game,
        settings.count,
        frameskip=settings.frame_skip,
        noop_max=settings.noops,
        repeat_action_probability=settings.sticky,
        reward_clipping=False,
        # ALE's time limit skips the final screen capture, so `Atari.step` enforces the limit.
        max_num_frames_per_episode=_NO_FRAME_LIMIT,
        # The caller resets a finished env before its next step, so this mode never triggers an autoreset.
        autoreset_mode=AutoresetMode.NEXT_STEP,
        **frame_options,
    )


def _start_emulator(rom_path: Path) -> ale_py.ALEInterface:
    """Start one emulator to query the screen size and the initial lives, which the vector env hides."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # suppresses the banner
    emulator = ale_py.ALEInterface()
    emulator.loadROM(rom_path)
    emulator.act(ale_py.Action.NOOP)  # some life counters are invalid until the first frame has run
    return emulator
