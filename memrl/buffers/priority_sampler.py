"""Proportional sampling for prioritized experience replay (Schaul et al. 2016)."""

import math

import numpy as np


class PrioritySampler:
    """Samples slots with probability proportional to their priority.

    It is a two-level sum tree with blocks of √capacity slots, so one sample costs O(√capacity).

    Attributes:
        weights: The priority of each slot, initially 0. Modify it only through `update_priorities`.
    """

    def __init__(self, capacity: int) -> None:
        self._block_size = math.isqrt(capacity - 1) + 1
        self._blocks = np.zeros((self._block_size, self._block_size))
        self._block_sums = np.zeros(self._block_size)
        self.weights = self._blocks.reshape(-1)  # a view

    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray | float) -> None:
        self.weights[slots] = priorities
        changed_blocks = np.unique(slots // self._block_size)
        self._block_sums[changed_blocks] = self._blocks[changed_blocks].sum(1)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Sample `count` slots with replacement. Raises LookupError if all priorities are 0."""
        if not self._block_sums.any():
            raise LookupError("cannot sample: all priorities are 0")
        # 1 - random() lies in (0, 1], so a slot with priority 0 is never selected.
        block_cumsum = self._block_sums.cumsum()
        block_indices = block_cumsum.searchsorted((1 - rng.random(count)) * block_cumsum[-1])
        slot_cumsums = self._blocks[block_indices].cumsum(1)
        thresholds = (1 - rng.random((count, 1))) * slot_cumsums[:, -1:]
        return block_indices * self._block_size + (slot_cumsums < thresholds).sum(1)
