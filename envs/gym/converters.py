"""Converts Gymnasium observations to single arrays, and agent actions to Gymnasium actions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from memrl.errors import InputError
from memrl.step import ObservationSpec

from ..frames import resize_frame
from .flatten import (
    EMPTY_FLATTENER,
    Flattener,
    build_flattener,
    build_multi_discrete_flattener,
    concatenate_flatteners,
    is_byte_box,
    iterate_subspaces,
)

MIN_IMAGE_SIDE = 8  # a smaller uint8 array is treated as a vector
MAX_VECTOR_SIZE = 2**20
MAX_ACTION_COMBINATIONS = 1024
_MINIGRID_CATEGORY_COUNTS = (11, 6, 4)  # object types, colors, and door states or agent directions

ActionConverter = Callable[[Any], Any]


@dataclass(frozen=True)
class _ImageReader:
    """Extracts one image from an observation, as uint8 with `output_shape` (channels first)."""

    key_path: tuple[Any, ...]  # through nested Dict and Tuple spaces
    channels_last: bool
    source_shape: tuple[int, ...]
    output_shape: tuple[int, int, int]

    def read(self, observation: Any) -> np.ndarray:
        for key in self.key_path:
            observation = observation[key]
        pixels = np.asarray(observation, np.uint8).reshape(self.source_shape)
        if self.channels_last:
            pixels = np.moveaxis(pixels, -1, -3)
        return resize_frame(pixels.reshape(-1, *pixels.shape[-2:]), *self.output_shape[1:])


class ObservationConverter:
    """Converts observations to one array: images remain pixels, and all other values form one vector.

    Args:
        space: The env's observation space.
        max_side: Maximum height and width of an image. Larger images are downscaled.
        max_items: Maximum number of Sequence items or Graph nodes to encode.
        minigrid_shapes: Shapes of the Boxes that contain MiniGrid's category codes, although they are
            declared like images.

    Attributes:
        spec: The layout of a converted observation.

    Raises:
        InputError: The space is empty, too large or unsupported.
    """

    def __init__(
        self,
        space: spaces.Space,
        max_side: int,
        max_items: int,
        minigrid_shapes: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self._max_side = max_side
        self._max_items = max_items
        self._minigrid_shapes = minigrid_shapes
        self._image_readers: list[_ImageReader] = []
        self._flattener = self._register_space(space, ())
        vector_size = self._flattener.size
        if vector_size > MAX_VECTOR_SIZE:
            raise InputError(
                f"the flattened observation size must be <= {MAX_VECTOR_SIZE}, got {vector_size}"
            )
        image_shapes = tuple(reader.output_shape for reader in self._image_readers)
        if not image_shapes and not vector_size:
            raise InputError("observation_space is empty")
        if not image_shapes:
            self.spec = ObservationSpec((vector_size,), "uint8" if self._flattener.is_binary else "float32")
        elif len(image_shapes) == 1 and not vector_size:
            self.spec = ObservationSpec(image_shapes[0], "uint8")
        else:
            byte_count = sum(map(math.prod, image_shapes)) + np.dtype(np.float32).itemsize * vector_size
            self.spec = ObservationSpec((byte_count,), "uint8", images=image_shapes)

    def write(self, observation: Any, out: np.ndarray) -> None:
        """Convert one observation into `out`, a zero-initialized array with the layout of `spec`."""
        if self.spec.is_image:
            out[:] = self._image_readers[0].read(observation)
        elif self._image_readers:
            vector = np.zeros(self._flattener.size, np.float32)
            self._flattener.write(observation, vector)
            images = [reader.read(observation).ravel() for reader in self._image_readers]
            np.concatenate([*images, vector.view(np.uint8)], out=out)
        else:
            self._flattener.write(observation, out)

    def _register_space(self, space: spaces.Space, key_path: tuple[Any, ...]) -> Flattener:
        """Add a reader for each image in `space`, and return a flattener for the remaining values."""
        if isinstance(space, spaces.Dict | spaces.Tuple):
            flatteners = {
                key: self._register_space(subspace, (*key_path, key))
                for key, subspace in iterate_subspaces(space)
            }
            return concatenate_flatteners(flatteners)
        if is_byte_box(space) and space.shape:
            if space.shape in self._minigrid_shapes:
                return build_multi_discrete_flattener(np.broadcast_to(_MINIGRID_CATEGORY_COUNTS, space.shape))
            reader = _build_image_reader(space.shape, key_path, self._max_side)
            if reader is not None:
                self._image_readers.append(reader)
                return EMPTY_FLATTENER
        return build_flattener(space, self._max_items)


def get_minigrid_shapes(env: gymnasium.Env) -> list[tuple[int, ...]]:
    """Return the shapes of the agent's view and of the full grid, or [] if `env` is not a MiniGrid env."""
    unwrapped: Any = env.unwrapped
    # MiniGrid is an optional dependency, so the class is matched by name.
    if not any(cls.__name__ == "MiniGridEnv" for cls in type(unwrapped).__mro__):
        return []
    view_size = env.get_wrapper_attr("agent_view_size")
    return [(view_size, view_size, 3), (unwrapped.width, unwrapped.height, 3)]


def _build_image_reader(
    shape: tuple[int, ...], key_path: tuple[Any, ...], max_side: int
) -> _ImageReader | None:
    """Recognize HW, HWC, CHW, NHWC and NCHW. The channel axis is the shorter of axes -3 and -1."""
    if not 2 <= len(shape) <= 4:
        return None
    channels_last = len(shape) > 2 and shape[-1] <= shape[-3]
    height, width = shape[-3:-1] if channels_last else shape[-2:]
    if min(height, width) < MIN_IMAGE_SIDE:
        return None
    channels = math.prod(shape) // (height * width)
    scale = min(1, max_side / max(height, width))
    output_shape = (channels, max(1, round(height * scale)), max(1, round(width * scale)))
    return _ImageReader(key_path, channels_last, shape, output_shape)


def build_action_converter(space: spaces.Space) -> tuple[spaces.Discrete | spaces.Box, ActionConverter]:
    """Return the agent's action space, and a function that maps its actions into `space`.

    Raises:
        InputError: The space is unsupported or has too many action combinations.
    """
    if isinstance(space, spaces.Box):
        return space, lambda action: np.array(action, space.dtype)  # copies, since an env may modify it
    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        return spaces.Discrete(int(space.n)), lambda action: start + int(action)
    if isinstance(space, spaces.MultiDiscrete):
        return _enumerate_actions(space.nvec, space.start, space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return _enumerate_actions(np.full(space.shape, 2), 0, space.dtype)
    raise InputError(
        f"action_space must be Discrete, Box, MultiDiscrete or MultiBinary, got {type(space).__name__}"
    )


def _enumerate_actions(
    nvec: np.ndarray, start: np.ndarray | int, dtype: Any
) -> tuple[spaces.Discrete, ActionConverter]:
    """Assign one discrete action to each combination, in row-major order."""
    sizes = nvec.ravel().tolist()
    action_count = math.prod(sizes)
    if action_count > MAX_ACTION_COMBINATIONS:
        raise InputError(
            f"action_space must have <= {MAX_ACTION_COMBINATIONS} combinations, got {action_count}"
        )
    combinations = np.array(list(np.ndindex(*sizes))).reshape(action_count, *nvec.shape)
    action_table = (combinations + start).astype(dtype)
    return spaces.Discrete(action_count), lambda action: action_table[action].copy()
