"""ViZDoom scenarios with pixel observations."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from pathlib import Path

import numpy as np
import vizdoom
from gymnasium import spaces

from memrl.env import Env, FloorPlan
from memrl.errors import InputError, match_name
from memrl.settings import setting
from memrl.step import EnvSpec, Step

from .engine_pool import EngineFiles, EnginePool
from .observations import FrameBuffer, ScreenSettings, make_game
from .scenario import load_scenario, normalize_scenario

DEFAULT_MAX_TICS = 4200  # two minutes of game time
_MIN_START_TIC = 10  # the engine ignores input on the first few tics of a map
_MAX_WEAPON_SWAY = 16  # decreases by 1 per rendered frame
_BUTTONS = {
    name: button for name, button in vizdoom.Button.__members__.items() if vizdoom.is_binary_button(button)
}
_NO_BUTTON = "NOOP"
_DEFAULT_ACTIONS = {"my_way_home": ["TURN_LEFT", "TURN_RIGHT", "MOVE_FORWARD"]}
_STATIC_GOAL_OBJECTS = {"my_way_home": "GreenArmor", "deadly_corridor": "GreenArmor"}
_GOAL_COLOR = "#28b43c"
_GOAL_SCENARIOS = {
    *("my_way_home", "deadly_corridor", "predict_position"),
    *("basic", "basic_audio", "basic_notifications", "learning", "rocket_basic", "simpler_basic"),
    *("doom", "doom2", "freedoom1", "freedoom2"),
}


@dataclass
class DoomSettings(ScreenSettings):
    """Settings of `env=vizdoom`."""

    scenario: str = setting("my_way_home", "Name of a bundled ViZDoom scenario, or path of a .cfg file")
    frame_skip: int = setting(8, "Tics per action, at 35 tics per second", low=1, high=1000)
    buttons: list[str] = setting(
        [],
        "Action set, where an action is a button, A+B for two buttons, or NOOP; empty uses the scenario's",
        structural=True,
    )
    max_tics: int | None = setting(
        None,
        f"Episode time limit in tics; null uses the scenario's, or {DEFAULT_MAX_TICS} without one",
        low=1,
    )
    success: bool | None = setting(
        None,
        "Count terminating alive with a positive reward as a success; null enables it in bundled goal "
        "scenarios",
    )

    def __post_init__(self) -> None:
        self.scenario = normalize_scenario(self.scenario)
        self.buttons = [_canonicalize_action_name(action) for action in self.buttons]

    def user_code(self) -> dict[str, str]:
        # A custom .cfg can name the executable to run.
        return {"scenario": self.scenario} if Path(self.scenario).is_absolute() else {}


class Doom(Env):
    """ViZDoom scenarios from pixels; needs env.scenario, a bundled name or a .cfg (default my_way_home).

    Observations are uint8, shape [stack * channels, height, width]. A failure is the player's death. The
    engine renders nothing after an episode ends, so a terminal step repeats the previous frame. This class
    enforces the time limit, so a truncated step does have a new frame.

    Raises:
        InputError: The scenario is invalid, or its engine fails to start.
    """

    Settings = DoomSettings

    def __init__(self, settings: DoomSettings) -> None:
        self._frame_skip = settings.frame_skip
        self.steps_per_second = vizdoom.DEFAULT_TICRATE / settings.frame_skip
        try:
            config_text, files = load_scenario(settings.scenario)
            parsed_scenario = vizdoom.DoomGame()
            parsed_scenario.set_config(config_text)
            self._action_names = _get_action_names(settings, parsed_scenario)
            buttons, self._button_values = _build_action_table(self._action_names)
            game_factory = partial(_make_scenario_game, config_text, settings, buttons)
            goal_object = _STATIC_GOAL_OBJECTS.get(settings.scenario)
            bounds, self._floor_plan = _read_map_geometry(game_factory, files, goal_object)
            self._engines = EnginePool(game_factory, files, settings.count, settings.threads)
        except InputError as error:
            raise InputError(f"env.scenario={settings.scenario}: {error}") from None
        self._max_tics = settings.max_tics or parsed_scenario.get_episode_timeout() or DEFAULT_MAX_TICS

        self._frames = FrameBuffer(settings)
        self._remaining_tics = np.zeros(settings.count, np.int64)
        self._previous_reward_positive = np.zeros(settings.count, bool)
        has_goal = settings.scenario in _GOAL_SCENARIOS
        self.spec = EnvSpec(
            self._frames.spec,
            spaces.Discrete(len(self._button_values)),
            has_pose=True,
            has_success=has_goal if settings.success is None else settings.success,
            has_failure=True,
            bounds=bounds,
        )

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Step:
        seeds_by_env = dict(zip(rows.tolist(), seeds.tolist(), strict=True))

        def reset_env(env_index: int) -> None:
            command = partial(_start_episode, seeds_by_env[env_index])
            self._engines.call_with_restart(env_index, command, starts_episode=True)
            self._frames.read_frame(env_index, self._engines.games[env_index])

        self._frames.stacks[rows] = 0
        self._previous_reward_positive[rows] = False
        self._remaining_tics[rows] = self._max_tics
        self._engines.map_envs(reset_env, list(seeds_by_env))
        return Step.start(self._frames.stacks[rows], self._frames.get_poses()[rows])

    def step(self, actions: np.ndarray) -> Step:
        env_count = len(self._frames.stacks)
        button_values = [self._button_values[action] for action in actions.tolist()]
        tics = np.minimum(self._remaining_tics, self._frame_skip).tolist()
        rewards = np.zeros(env_count)
        terminal = np.zeros(env_count, bool)
        is_dead = np.zeros(env_count, bool)

        def step_env(env_index: int) -> None:
            command = methodcaller("make_action", button_values[env_index], tics[env_index])
            rewards[env_index] = self._engines.call_with_restart(env_index, command)
            game = self._engines.games[env_index]
            if not self._frames.read_frame(env_index, game):
                terminal[env_index] = True
                is_dead[env_index] = game.is_player_dead()

        self._frames.shift_stacks()
        self._remaining_tics -= self._frame_skip
        self._engines.map_envs(step_env, range(env_count))
        # A scenario gives its reward one tic before it terminates, which can be in the previous step.
        is_rewarded = (rewards > 0) | self._previous_reward_positive
        success = terminal & ~is_dead & is_rewarded & self.spec.has_success
        self._previous_reward_positive = rewards > 0
        return Step.after(
            self._frames.stacks.copy(),
            rewards,
            terminal,
            truncated=self._remaining_tics <= 0,
            failure=is_dead,
            success=success,
            pose=self._frames.get_poses(),
        )

    def render(self, row: int) -> np.ndarray | None:
        return self._frames.get_screen(row)

    def floor_plan(self, row: int) -> FloorPlan | None:
        return self._floor_plan

    def action_names(self) -> list[str]:
        return list(self._action_names)

    def close(self) -> None:
        self._engines.close()


def _make_scenario_game(
    config_text: str, settings: DoomSettings, buttons: list[vizdoom.Button]
) -> vizdoom.DoomGame:
    game = make_game(config_text, settings, buttons)
    game.set_episode_start_time(max(game.get_episode_start_time(), _MIN_START_TIC))
    game.add_game_args("+r_drawfuzz 0")  # a spectre's fuzz effect depends on all previously rendered frames
    return game


def _read_map_geometry(
    game_factory: Callable[[], vizdoom.DoomGame], files: EngineFiles, goal_object: str | None
) -> tuple[tuple[float, float, float, float] | None, FloorPlan | None]:
    """Return the map's bounding box and floor plan.

    This uses a temporary engine, because an engine that reports geometry does so on every step.
    """

    def make_geometry_game() -> vizdoom.DoomGame:
        game = game_factory()
        game.set_sectors_info_enabled(True)
        game.set_objects_info_enabled(True)
        return game

    with contextlib.closing(EnginePool(make_geometry_game, files)) as engines:
        state = engines.games[0].get_state()
    if state is None or not state.sectors:
        return None, None
    lines = [line for sector in state.sectors for line in sector.lines]
    segments = np.array([(line.x1, line.y1, line.x2, line.y2) for line in lines])
    xs, ys = segments.reshape(-1, 2).T.tolist()
    walls = np.unique(segments[[line.is_blocking for line in lines]], axis=0)
    goals = [map_object for map_object in state.objects or () if map_object.name == goal_object]
    marks = tuple((goal.position_x, goal.position_y, _GOAL_COLOR, "goal") for goal in goals)
    return (min(xs), min(ys), max(xs), max(ys)), FloorPlan(walls, marks, fixed=True)


def _start_episode(seed: int, game: vizdoom.DoomGame) -> None:
    _reset_weapon_sway(game)
    game.set_seed(seed)
    game.new_episode()


def _reset_weapon_sway(game: vizdoom.DoomGame) -> None:
    """Idle until the weapon sway has decayed. It persists across episodes and would alter the frames."""
    if game.get_game_variable(vizdoom.GameVariable.SELECTED_WEAPON) >= 0:
        game.new_episode()
        for _ in range(_MAX_WEAPON_SWAY):
            game.make_action([])


def _canonicalize_action_name(action: str) -> str:
    known_names = [*_BUTTONS, _NO_BUTTON]
    return "+".join(match_name("button in env.buttons", name, known_names) for name in action.split("+"))


def _get_action_names(settings: DoomSettings, parsed_scenario: vizdoom.DoomGame) -> list[str]:
    available_names = [button.name for button in parsed_scenario.get_available_buttons()]
    binary_names = [name for name in available_names if name in _BUTTONS]
    action_names = settings.buttons or _DEFAULT_ACTIONS.get(settings.scenario, binary_names)
    if not action_names:
        raise InputError("the scenario has no binary buttons; list some in available_buttons or env.buttons")
    return action_names


def _build_action_table(action_names: list[str]) -> tuple[list[vizdoom.Button], list[list[float]]]:
    """Return the buttons that the actions use, and their values (1.0 if pressed) by [action][button]."""
    combinations = [action.split("+") for action in action_names]
    used_names = [name for name in _BUTTONS if any(name in combination for combination in combinations)]
    button_values = [[float(name in combination) for name in used_names] for combination in combinations]
    return [_BUTTONS[name] for name in used_names], button_values
