"""Accumulates gradients for the few rows of a large table that reads have retrieved."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from memrl.memory.episodic.slot_table import SlotTable

# Beyond this many backward passes the pending gradients are summed, which bounds the memory that they use.
_MAX_PENDING = 32


class SparseGradients(NamedTuple):
    """Gradients [row, width] for the table rows `[action_indices, slots]`."""

    action_indices: np.ndarray
    slots: np.ndarray
    gradients: Tensor


class SparseGradientAccumulator:
    """Collects gradients with tensor hooks, so that no dense gradient of the table is allocated."""

    def __init__(self, slot_table: SlotTable) -> None:
        self._slot_table = slot_table
        self._pending: list[tuple[SparseGradients, int]] = []  # with `access_counter` at the time of the read

    def register_hook(self, retrieved: Tensor, action_indices: np.ndarray, slots: np.ndarray) -> None:
        """Collect the gradient of `retrieved`, which is a copy of the rows `[action_indices, slots]`."""
        read_at = self._slot_table.access_counter

        def store_gradient(gradient: Tensor) -> None:
            if len(self._pending) >= _MAX_PENDING:
                self._pending = [(self._sum_pending(), self._slot_table.access_counter)]
            if slots.size:
                rows = SparseGradients(
                    action_indices.ravel(), slots.ravel(), gradient.reshape(slots.size, -1)
                )
                self._pending.append((rows, read_at))

        retrieved.requires_grad_().register_hook(store_gradient)

    def pop_gradients(self) -> SparseGradients | None:
        """Return and clear the summed gradient of each row, or return None if there are no gradients."""
        if not self._pending:
            return None
        summed = self._sum_pending()
        self._pending = []
        return summed

    def _sum_pending(self) -> SparseGradients:
        action_count = len(self._slot_table.sizes)
        flat_indices = [np.array([-1])]  # index -1 collects the gradients that are discarded
        for (action_indices, slots, _), read_at in self._pending:
            # A slot that was reassigned after the read must not receive the previous entry's gradient.
            is_valid = (slots >= 0) & (self._slot_table["created_at"][action_indices, slots] <= read_at)
            flat_indices.append(np.where(is_valid, slots * action_count + action_indices, -1))
        unique_indices, inverse = np.unique(np.concatenate(flat_indices), return_inverse=True)
        gradients = torch.cat([rows.gradients for rows, _ in self._pending])
        sums = gradients.new_zeros(len(unique_indices), gradients.shape[1])
        sums.index_add_(0, torch.as_tensor(inverse[1:], device=sums.device), gradients)
        slots, action_indices = np.divmod(unique_indices[1:], action_count)
        return SparseGradients(action_indices, slots, sums[1:])
