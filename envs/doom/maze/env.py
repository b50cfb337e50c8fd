"""The env that runs procedurally generated ViZDoom mazes."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Literal, Self

import numpy as np
import vizdoom
from gymnasium import spaces

from memrl.env import Env, FloorPlan
from memrl.errors import InputError
from memrl.settings import setting
from memrl.step import EnvSpec, Step

from ...maze_generation import ACTION_NAMES, MazeSettings
from ..engine_pool import EngineFiles, EnginePool
from ..observations import FrameBuffer, ScreenSettings, make_game
from .assets import COLOR_NAMES, COLORS, HAZARD_COLOR
from .layouts import CELL_PITCH, Layout, generate_layouts
from .tasks import HEADING_COUNT, TASKS, MazeTask, Outcome
from .udmf import build_maze_wad, format_map_name, get_skill_level, iterate_wall_lines

_TURN_DEGREES = 360 / HEADING_COUNT
_MAX_LAYOUTS = 10_000
_BUTTONS = [vizdoom.Button.TURN_LEFT_RIGHT_DELTA, vizdoom.Button.MOVE_FORWARD, vizdoom.Button.SPEED]
_CONFIG_TEXT = f"""
doom_map = {format_map_name(0)}
render_hud = false
render_weapon = false
render_crosshair = false
render_messages = false
"""


@dataclass
class DoomMazeSettings(ScreenSettings, MazeSettings):
    """Settings of `env=doom_maze`."""

    task: Literal["labyrinth", "hazard", "indicator", "repeating", "minotaur"] = setting(
        "indicator", "Maze task, which defines the rewards and the termination"
    )
    size: int = setting(4, "Maze size in rooms per side", low=2, high=8)
    smallest: int | None = setting(
        None, "Minimum maze size in training, which samples up to env.size; null uses env.size", low=2, high=8
    )
    curriculum: int = setting(
        0,
        "Training step by which the sizes above env.smallest are added, at equal intervals; 0 adds all at "
        "the start",
        low=0,
    )
    layouts: int = setting(1000, "Layouts per maze size in each split", low=1, high=_MAX_LAYOUTS)
    layout: int | None = setting(
        None,
        "Index of one training layout of env.size to use in training and evaluation; null samples the split",
        low=0,
        high=_MAX_LAYOUTS - 1,
    )
    step_cost: float = setting(0.005, "Penalty subtracted from the reward of every step", low=0, high=1)
    frame_skip: int = setting(
        1, "Tics per action; the turn angle and the stride do not depend on it", low=1, high=8
    )

    def for_evaluation(self) -> Self:
        return dataclasses.replace(super().for_evaluation(), smallest=None)


class DoomMaze(Env):
    """Generated ViZDoom mazes from pixels, with held-out layouts; needs env.task (default indicator).

    Observations are uint8, shape [stack * channels, height, width]. The actions are turn left, turn right and
    forward. The engine only moves the player and renders. Rewards and termination are computed in Python, so
    a terminal step has a new frame.

    Attributes:
        layouts: The layouts that episodes are sampled from, in ascending order of size.
        episodes: The current episode of each env index.

    Raises:
        InputError: `settings.smallest` exceeds `settings.size`, or the engines fail to start.
    """

    Settings = DoomMazeSettings

    def __init__(self, settings: DoomMazeSettings) -> None:
        self._settings = settings
        self._episode_class = TASKS[settings.task]
        self.layouts = _select_layouts(settings)
        self.episodes: dict[int, MazeTask] = {}
        self._map_names: dict[int, str] = {}
        degrees_per_tic = _TURN_DEGREES / settings.frame_skip
        self._button_values = [[-degrees_per_tic, 0, 0], [degrees_per_tic, 0, 0], [0, 1, 1]]
        self._frames = FrameBuffer(settings)
        side_length = float(CELL_PITCH * settings.size)
        self.spec = EnvSpec(
            self._frames.spec,
            spaces.Discrete(len(self._button_values)),
            has_pose=True,
            has_success=True,
            has_failure=self._episode_class.has_failure,
            bounds=(0.0, 0.0, side_length, side_length),
        )
        game_factory = partial(make_game, _CONFIG_TEXT, settings, _BUTTONS)
        files = EngineFiles(scenario_wad=build_maze_wad(self.layouts, settings.frame_skip))
        self._engines = EnginePool(game_factory, files, settings.count, settings.threads)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Step:
        return self.reset_at(rows, seeds, np.full(len(rows), self._settings.curriculum))

    def reset_at(self, rows: np.ndarray, seeds: np.ndarray, steps: np.ndarray) -> Step:
        for env_index, seed, training_step in zip(rows.tolist(), seeds.tolist(), steps.tolist(), strict=True):
            rng = np.random.default_rng(seed)
            layout_index = int(rng.integers(self._count_active_layouts(training_step)))
            self._map_names[env_index] = format_map_name(layout_index)
            self.episodes[env_index] = self._episode_class(self.layouts[layout_index], rng)
        self._frames.stacks[rows] = 0
        self._engines.map_envs(self._spawn_player, rows.tolist())
        return Step.start(self._frames.stacks[rows], self._frames.get_poses()[rows])

    def step(self, actions: np.ndarray) -> Step:
        env_indices = range(len(actions))
        button_values = [self._button_values[action] for action in actions.tolist()]
        outcomes = [Outcome()] * len(env_indices)

        def step_env(env_index: int) -> None:
            command = methodcaller("make_action", button_values[env_index], self._settings.frame_skip)
            self._engines.call_with_restart(env_index, command)
            self._frames.read_frame(env_index, self._engines.games[env_index])
            outcomes[env_index] = self.episodes[env_index].step(self._frames.get_position(env_index))
            if outcomes[env_index].respawn:
                self._spawn_player(env_index)

        self._frames.shift_stacks()
        self._engines.map_envs(step_env, env_indices)
        rewards, terminal, failure, success, _ = zip(*outcomes, strict=True)
        return Step.after(
            self._frames.stacks.copy(),
            np.subtract(rewards, self._settings.step_cost),
            terminal,
            truncated=[self.episodes[env_index].remaining_steps <= 0 for env_index in env_indices],
            failure=failure,
            success=success,
            pose=self._frames.get_poses(),
        )

    def render(self, row: int) -> np.ndarray | None:
        return self._frames.get_screen(row)

    def floor_plan(self, row: int) -> FloorPlan:
        episode = self.episodes[row]
        layout = episode.layout
        marks = []
        for tower_index, position in enumerate(layout.towers):
            color = episode.first_tower_color ^ tower_index
            marks.append((*position, COLORS[color], f"{COLOR_NAMES[color]} tower"))
        if layout.torch:
            color = episode.torch_color
            marks.append((*layout.torch, COLORS[color], f"{COLOR_NAMES[color]} torch"))
        marks += [(*position, HAZARD_COLOR, "deadly floor") for position in layout.hazards]
        walls = np.array([(*line.start, *line.end) for line in iterate_wall_lines(layout.tiles)], float)
        return FloorPlan(walls, tuple(marks), fixed=self._settings.layout is not None)

    def action_names(self) -> list[str]:
        return list(ACTION_NAMES)

    def close(self) -> None:
        self._engines.close()

    def _count_active_layouts(self, training_step: int) -> int:
        """Return the length of the prefix of `layouts` that the curriculum samples at `training_step`."""
        layouts_per_size = min(self._settings.layouts, len(self.layouts))
        added_size_count = len(self.layouts) // layouts_per_size - 1
        if training_step < self._settings.curriculum:
            added_size_count = added_size_count * training_step // self._settings.curriculum
        return layouts_per_size * (1 + added_size_count)

    def _spawn_player(self, env_index: int) -> None:
        episode = self.episodes[env_index]
        skill_level = get_skill_level(episode.torch_color, episode.first_tower_color)
        command = partial(_load_map, self._map_names[env_index], skill_level, episode.start_turns)
        self._engines.call_with_restart(env_index, command, starts_episode=True)
        self._frames.read_frame(env_index, self._engines.games[env_index])


def _load_map(map_name: str, skill_level: int, start_turns: int, game: vizdoom.DoomGame) -> None:
    # set_doom_skill has no effect on a running engine. The console command's levels are zero-based.
    game.send_game_command(f"skill {skill_level - 1}")
    game.set_doom_map(map_name)  # loads the map, so new_episode would only load it a second time
    game.make_action([_TURN_DEGREES * start_turns, 0, 0])


def _select_layouts(settings: DoomMazeSettings) -> tuple[Layout, ...]:
    generator = TASKS[settings.task].layout_generator
    if settings.layout is not None:
        return generate_layouts(generator, settings.size, False, settings.layout + 1)[-1:]
    min_size = settings.size if settings.is_test_split else (settings.smallest or settings.size)
    if min_size > settings.size:
        raise InputError(f"env.smallest must be <= env.size ({settings.size}), got {min_size}")
    return tuple(
        layout
        for size in range(min_size, settings.size + 1)
        for layout in generate_layouts(generator, size, settings.is_test_split, settings.layouts)
    )
