"""The batched environment interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from memrl.settings import setting
from memrl.step import EnvSpec, Step


@dataclass
class EnvSettings:
    """Base class of env settings. Declare fields with `memrl.setting`."""

    count: int = setting(10, "Number of parallel envs in training", low=1, high=1024)

    def user_code(self) -> dict[str, str]:
        """Return the settings, by name, that make the env run code or programs that are not part of memrl."""
        return {}

    def for_evaluation(self) -> Self:
        """Return the settings for evaluation. An env with held-out layouts selects them here."""
        return self


@dataclass(frozen=True, eq=False)
class FloorPlan:
    """A top-down map of an episode's layout, in the coordinates of `Step.pose`.

    Attributes:
        walls: Line segments (x1, y1, x2, y2), float [wall, 4].
        marks: Goals, cues and hazards, each as (x, y, CSS colour, label).
        y_up: Whether the y axis points up in the drawing.
        fixed: Whether all training and evaluation episodes have these walls. Colours may still vary.
    """

    walls: np.ndarray
    marks: tuple[tuple[float, float, str, str], ...] = ()
    y_up: bool = True
    fixed: bool = False


class Env(ABC):
    """Base class of envs: a batch of `settings.count` simulators, without automatic reset.

    An episode must depend only on its seed and its actions, not on its env index or on earlier episodes,
    because resuming a run replays the unfinished episodes. memrl selects the seeds, validates the actions,
    and resets an env after its `last` step. It retains the returned arrays, so the env must not modify them
    afterwards.

    `watch`, `render`, `picture`, `floor_plan` and `action_names` are optional. They must not affect
    observations, rewards or random number generators.

    Args:
        settings: An instance of `Settings`.

    Attributes:
        Settings: The dataclass that declares the `env.*` settings.
        spec: The observation layout and the action space. The constructor must set it.
        steps_per_second: Playback speed in videos and in the inspector.
        why_no_render: The reason to report when `render` returns None.
    """

    Settings: ClassVar[type[EnvSettings]] = EnvSettings
    spec: EnvSpec
    steps_per_second: float = 8
    why_no_render: str = "it does not implement render"

    @abstractmethod
    def __init__(self, settings: Any) -> None: ...

    @abstractmethod
    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Step:
        """Start a new episode in some of the envs.

        Args:
            rows: Indices of the envs to reset, ascending. The first call resets all envs.
            seeds: One seed below 2**31 for each of `rows`.

        Returns:
            The first step of each new episode, with batch size `len(rows)`.
        """

    def reset_at(self, rows: np.ndarray, seeds: np.ndarray, steps: np.ndarray) -> Step:
        """Call `reset`. memrl calls this method, and an env with a curriculum overrides it.

        Args:
            rows: As for `reset`.
            seeds: As for `reset`.
            steps: For each of `rows`, the run's step count at the start of the episode.
        """
        return self.reset(rows, seeds)

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """Apply `actions`, shape [env, *action_shape], and return the next step of every env."""

    def watch(self) -> None:  # noqa: B027 - most envs need no setup to render
        """Prepare for `render`. It is called once, before the first reset, and only if frames are needed."""

    def render(self, row: int) -> np.ndarray | None:
        """Render the current state of the env with index `row`. It is also called after a `last` step.

        Returns:
            A new RGB uint8 array [height, width, 3], or None if the env cannot render.
        """
        return None

    def picture(self, observation: np.ndarray) -> np.ndarray | None:
        """Convert one observation, from any episode, to an image for display.

        Returns:
            RGB uint8 [height, width, 3], or None if the observation cannot be displayed.
        """
        return self.spec.observation.to_image(observation)

    def floor_plan(self, row: int) -> FloorPlan | None:
        """Return the layout of the current episode of the env with index `row`, if it has one."""
        return None

    def action_names(self) -> list[str] | None:
        """Return a name for each discrete action, or for each dimension of a Box."""
        return None

    def close(self) -> None:  # noqa: B027 - most envs have no resources to release
        """Release processes and files. It must be safe to call more than once."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
