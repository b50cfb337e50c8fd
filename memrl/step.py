"""The data that passes between envs and agents: steps, and the specs that describe them."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

_MIN_EXTENT = 1e-9  # avoids division by zero for bounds with no width or height


@dataclass(frozen=True)
class ObservationSpec:
    """The layout of one observation, which is always a single array.

    - An image is uint8 [stack * channels, height, width], oldest frame first. Frames from before the start
      of the episode are zero.
    - A vector has shape [size]. It is float32, or uint8 if every element is 0 or 1.
    - A mixed observation is uint8 [bytes]: each of `images` flattened, then the bytes of a float32 vector.

    Attributes:
        shape: Shape of the array, without a batch axis.
        dtype: "uint8" or "float32".
        stack: Number of stacked frames in an image.
        images: The (channels, height, width) of each image in a mixed observation.
    """

    shape: tuple[int, ...]
    dtype: str
    stack: int = 1
    images: tuple[tuple[int, int, int], ...] = ()

    @property
    def is_image(self) -> bool:
        """Whether the observation is a single image."""
        return len(self.shape) == 3

    def get_features(self, observations: np.ndarray) -> np.ndarray:
        """Return the float32 vectors of a batch of mixed observations. Other layouts are returned as is."""
        if not self.images:
            return observations
        image_bytes = sum(map(math.prod, self.images))
        return observations[:, image_bytes:].copy().view(np.float32)

    def to_image(self, observation: np.ndarray) -> np.ndarray | None:
        """Convert one observation to an image for display.

        Returns:
            RGB uint8 [height, width, 3]: the newest frame of an image, or the first image of a mixed
            observation. None for a vector.
        """
        if not self.is_image and not self.images:
            return None
        shape = self.images[0] if self.images else self.shape
        planes = observation.ravel()[: math.prod(shape)].reshape(shape)
        channels = len(planes) // self.stack
        # Frame stacking by a Gymnasium wrapper is not declared in `stack`. It only multiplies the channels.
        frame = planes[-3:] if channels % 3 == 0 else planes[[-1, -1, -1]]
        return frame.transpose(1, 2, 0).copy()


@dataclass(frozen=True)
class EnvSpec:
    """The static description of an env.

    Attributes:
        observation: The layout of one observation.
        actions: The action space of one env. Discrete actions start at 0.
        has_pose: Whether steps have a `pose`.
        has_success: Whether the env reports `success`.
        has_failure: Whether the env reports `failure`.
        bounds: The range of poses, as (min_x, min_y, max_x, max_y).
    """

    observation: ObservationSpec
    actions: spaces.Discrete | spaces.Box
    has_pose: bool = False
    has_success: bool = False
    has_failure: bool = False
    bounds: tuple[float, float, float, float] | None = None

    @property
    def action_count(self) -> int:
        """The number of actions of a Discrete space."""
        assert isinstance(self.actions, spaces.Discrete)
        return int(self.actions.n)

    def relative_position(self, pose: np.ndarray) -> np.ndarray:
        """Return the positions [..., 2] of `pose` [..., 3], scaled so that `bounds` map to 0 and 1."""
        assert self.bounds is not None
        low, high = np.reshape(self.bounds, (2, 2))
        return (pose[..., :2] - low) / np.maximum(high - low, _MIN_EXTENT)

    def get_shapes(self) -> dict[str, list[int]]:
        """Return the observation and action sizes, which must match those of a trained agent."""
        is_discrete = isinstance(self.actions, spaces.Discrete)
        action_shape = [self.action_count] if is_discrete else list(self.actions.shape or ())
        return {"observations": list(self.observation.shape), "actions": action_shape}


@dataclass(frozen=True)
class Step:
    """One time step of a batch of envs. The first axis of every array is the env.

    `reward` and the flags describe the transition into `observation`. Where `last` is set, `observation` is
    the final observation. The next episode starts in a separate Step, so no transition spans two episodes.

    Attributes:
        observation: Shape [env, *spec.observation.shape].
        reward: The env's unclipped reward, float64.
        first: The episode starts here.
        last: The episode terminated or was truncated.
        terminal: The episode terminated, so the state has no future value. False at a time limit.
        failure: A death or a lost life. The episode may continue.
        success: The task was achieved.
        pose: float32 [env, 3]: x, y, and the heading in radians anticlockwise from +x. None if the env has
            no pose or the agent does not use it.
        id: int64 step ID, unique within a run and assigned by `Episodes`; -1 before that. Memories record
            it as the source of an entry.
    """

    observation: np.ndarray
    reward: np.ndarray
    first: np.ndarray
    last: np.ndarray
    terminal: np.ndarray
    failure: np.ndarray
    success: np.ndarray
    pose: np.ndarray | None
    id: np.ndarray

    @classmethod
    def start(cls, observation: np.ndarray, pose: np.ndarray | None = None) -> Self:
        """Create the first step of new episodes, as `Env.reset` returns it."""
        step = cls.after(observation, reward=0, terminal=False, truncated=False, pose=pose)
        return dataclasses.replace(step, first=np.ones(len(observation), bool))

    @classmethod
    def after(
        cls,
        observation: np.ndarray,
        reward: ArrayLike,
        terminal: ArrayLike,
        truncated: ArrayLike,
        failure: ArrayLike = False,
        success: ArrayLike = False,
        pose: np.ndarray | None = None,
    ) -> Self:
        """Create the step that follows an action, as `Env.step` returns it.

        `reward` and each flag is an array of shape [env], or a scalar that applies to every env.

        Args:
            observation: Shape [env, *spec.observation.shape].
            reward: The reward for the action.
            terminal: The episode terminated.
            truncated: The episode reached a time limit.
            failure: A death or a lost life.
            success: The task was achieved.
            pose: float32 [env, 3], if the env has poses.
        """

        def broadcast_to_batch(values: ArrayLike, dtype: type = bool) -> np.ndarray:
            return np.full(len(observation), values, dtype)

        return cls(
            observation=observation,
            reward=broadcast_to_batch(reward, np.float64),
            first=broadcast_to_batch(False),
            last=broadcast_to_batch(terminal) | broadcast_to_batch(truncated),
            terminal=broadcast_to_batch(terminal),
            failure=broadcast_to_batch(failure),
            success=broadcast_to_batch(success),
            pose=pose,
            id=broadcast_to_batch(-1, np.int64),
        )

    def __getitem__(self, index: Any) -> Self:
        """Index every array. This selects envs, or time steps if the arrays have shape [time, env]."""
        arrays = {name: None if array is None else array[index] for name, array in vars(self).items()}
        return type(self)(**arrays)  # type: ignore[arg-type]

    def replace_envs(self, env_indices: np.ndarray, other: Step) -> Self:
        """Return a copy in which the envs at `env_indices` are replaced by `other`, of that batch size."""
        arrays = {name: None if array is None else array.copy() for name, array in vars(self).items()}
        for name, array in arrays.items():
            if array is not None:
                array[env_indices] = getattr(other, name)
        return type(self)(**arrays)  # type: ignore[arg-type]
