"""Frame stacks and poses of the ViZDoom envs, and the engine configuration that produces them."""

from dataclasses import dataclass

import numpy as np
import vizdoom

from memrl.env import EnvSettings
from memrl.settings import setting
from memrl.step import ObservationSpec

from ..frames import resize_frame

# ViZDoom's 4:3 resolutions. Other aspect ratios would change the field of view.
_RESOLUTIONS = [
    (width, width * 3 // 4) for width in (160, 200, 256, 320, 400, 512, 640, 800, 1024, 1280, 1400, 1600)
]
_POSE_VARIABLES = [
    vizdoom.GameVariable.POSITION_X,
    vizdoom.GameVariable.POSITION_Y,
    vizdoom.GameVariable.ANGLE,
]


@dataclass
class ScreenSettings(EnvSettings):
    """Observation and engine settings shared by the ViZDoom envs."""

    width: int = setting(40, "Frame width in pixels", low=1, high=1600, structural=True)
    height: int = setting(30, "Frame height in pixels", low=1, high=1200, structural=True)
    grey: bool = setting(False, "Use grayscale frames instead of RGB", structural=True)
    stack: int = setting(1, "Frames stacked in an observation", low=1, high=64, structural=True)
    threads: int | None = setting(
        None,
        "ViZDoom engines that run concurrently; null uses one per core",
        low=1,
        high=1024,
        affects_episodes=False,
    )


class FrameBuffer:
    """The frame stack, full-size screen and pose of each env.

    Attributes:
        spec: The layout of one observation.
        stacks: uint8 observations with the newest frame last, shape [num_envs, stack * channels, H, W].
    """

    def __init__(self, settings: ScreenSettings) -> None:
        self._channels = 1 if settings.grey else 3
        self._frame_size = (settings.height, settings.width)
        shape = (settings.stack * self._channels, *self._frame_size)
        self.spec = ObservationSpec(shape, "uint8", settings.stack)
        self.stacks = np.zeros((settings.count, *shape), np.uint8)
        self._poses = np.zeros((settings.count, len(_POSE_VARIABLES)))  # heading in degrees
        self._screens: dict[int, np.ndarray] = {}

    def shift_stacks(self) -> None:
        """Drop the oldest frame of every stack. The newest is duplicated until `read_frame` overwrites it."""
        self.stacks[:, : -self._channels] = self.stacks[:, self._channels :]

    def read_frame(self, env_index: int, game: vizdoom.DoomGame) -> bool:
        """Store the game's pose and frame. Return False if the episode has ended, which leaves no frame."""
        state = game.get_state()
        if state is None:
            self._poses[env_index] = [game.get_game_variable(variable) for variable in _POSE_VARIABLES]
            return False
        screen_buffer = state.screen_buffer
        screen = screen_buffer.reshape(self._channels, *screen_buffer.shape[-2:])
        self._screens[env_index] = screen
        self.stacks[env_index, -self._channels :] = resize_frame(screen, *self._frame_size)
        self._poses[env_index] = state.game_variables
        return True

    def get_screen(self, env_index: int) -> np.ndarray | None:
        """Return the newest frame at the engine's resolution, as RGB with shape [H, W, 3]."""
        screen = self._screens[env_index]
        return ObservationSpec(screen.shape, "uint8").to_image(screen)

    def get_position(self, env_index: int) -> tuple[float, float]:
        x, y = self._poses[env_index, :2].tolist()
        return x, y

    def get_poses(self) -> np.ndarray:
        """Return x, y and the heading in radians, shape [num_envs, 3]."""
        return (self._poses * (1, 1, np.pi / 180)).astype(np.float32)


def make_game(config_text: str, settings: ScreenSettings, buttons: list[vizdoom.Button]) -> vizdoom.DoomGame:
    """Configure a game that outputs what `FrameBuffer` reads. The caller must enforce a time limit."""
    game = vizdoom.DoomGame()
    game.set_config(config_text)
    game.set_available_buttons(buttons)
    game.set_available_game_variables(_POSE_VARIABLES)
    game.set_episode_timeout(0)

    width, height = next(
        (width, height)
        for width, height in _RESOLUTIONS
        if width >= settings.width and height >= settings.height
    )
    game.set_screen_resolution(getattr(vizdoom.ScreenResolution, f"RES_{width}X{height}"))
    game.set_screen_format(vizdoom.ScreenFormat.GRAY8 if settings.grey else vizdoom.ScreenFormat.CRCGCB)

    # These outputs are unused, and each costs time on every step.
    game.set_depth_buffer_enabled(False)
    game.set_labels_buffer_enabled(False)
    game.set_automap_buffer_enabled(False)
    game.set_notifications_buffer_enabled(False)
    game.set_objects_info_enabled(False)
    game.set_sectors_info_enabled(False)
    game.set_render_all_frames(False)
    return game
