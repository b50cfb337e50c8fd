"""A fixed-size array indexed by step ID."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from memrl.utils.part import Part


class RingArray(Part):
    """A ring buffer that stores the value for step ID `i` in slot `i % capacity`.

    It does not record which ID wrote a slot, so reading an overwritten ID returns the newer value.

    Args:
        capacity: Number of slots.
        shape: Shape of one value.
        dtype: NumPy dtype of the values.
        fill_value: Initial value of every slot.

    Attributes:
        array: The storage, shape [capacity, *shape].
    """

    def __init__(
        self, capacity: int, shape: tuple[int, ...] = (), dtype: DTypeLike = np.float32, fill_value: float = 0
    ) -> None:
        # The pages of np.zeros use no physical memory until they are written.
        self.array = np.zeros((capacity, *shape), dtype)
        if fill_value != 0:
            self.array.fill(fill_value)

    @property
    def capacity(self) -> int:
        return len(self.array)

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        return self.array[ids % len(self.array)]

    def __setitem__(self, ids: np.ndarray, values: ArrayLike) -> None:
        self.array[ids % len(self.array)] = values
