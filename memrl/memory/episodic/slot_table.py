"""The host-side metadata of a DND: the slot of each state hash, provenance, and LRU eviction order."""

from typing import Any, Self

import numpy as np
import torch

COLUMN_DTYPES = {
    "hash": np.int64,
    "source": np.int64,
    "successor": np.int64,
    "reward": np.float32,
    "created_at": np.int64,  # `access_counter` when the slot was assigned to its current state
    "last_used_at": np.int64,  # `access_counter` when the slot was last written or retrieved
}
_GOLDEN_RATIO_MULTIPLIER = 0x9E3779B97F4A7C15  # Fibonacci hashing: spreads small integers over 64 bits


class SlotTable:
    """Columns of shape [action, allocated_size]. An action's entries fill its first `sizes[action]` slots."""

    def __init__(self, actions: int, capacity: int) -> None:
        self.capacity = capacity
        self.sizes = [0] * actions
        self.access_counter = 0
        self.columns: dict[str, np.ndarray] = {
            name: np.zeros((actions, 0), dtype) for name, dtype in COLUMN_DTYPES.items()
        }
        self._slot_by_hash: list[dict[int, int]] = [{} for _ in range(actions)]
        self._eviction_queues = [_EvictionQueue() for _ in range(actions)]

    def __getitem__(self, column: str) -> np.ndarray:
        return self.columns[column]

    def get_column(self, name: str, action: int) -> np.ndarray:
        """Return a view of one column for the entries of `action`."""
        return self.columns[name][action, : self.sizes[action]]

    def resize_columns(self, allocated_size: int) -> None:
        for name, old_column in self.columns.items():
            self.columns[name] = np.zeros((len(old_column), allocated_size), old_column.dtype)
            for action, size in enumerate(self.sizes):
                self.columns[name][action, :size] = old_column[action, :size]

    def find_slot(self, action: int, state_hash: int) -> int:
        """Return the slot that stores `state_hash`, or -1."""
        return self._slot_by_hash[action].get(state_hash, -1)

    def mark_used(self, actions: np.ndarray, slots: np.ndarray) -> None:
        self.access_counter += 1
        self["last_used_at"][actions, slots] = self.access_counter

    def assign_slots(
        self, action: int, hashes: list[int], max_copies: int | None
    ) -> tuple[list[int], list[bool]]:
        """Assign a slot to each hash in order, evicting least recently used entries at capacity.

        Args:
            action: The action whose table is written.
            hashes: The state hashes.
            max_copies: If None, a stored hash gets its existing slot. Otherwise it gets a new slot until the
                state has `max_copies` entries, and then replaces its oldest entry.

        Returns:
            The slots, and for each one whether it starts a new entry.
        """
        slot_by_hash = self._slot_by_hash[action]
        stored_hashes = self["hash"][action]
        created_at = self["created_at"][action]
        last_used_at = self["last_used_at"][action]
        slots, is_new = [], []
        for state_hash in hashes:
            self.access_counter += 1
            entry_hash = self._select_copy_hash(action, state_hash, max_copies) if max_copies else state_hash
            slot = slot_by_hash.get(entry_hash, -1)
            starts_entry = slot < 0 or max_copies is not None
            if slot < 0:
                slot = self._allocate_slot(action)
                slot_by_hash[entry_hash] = slot
            if starts_entry:
                stored_hashes[slot] = entry_hash
                created_at[slot] = self.access_counter
            last_used_at[slot] = self.access_counter
            slots.append(slot)
            is_new.append(starts_entry)
        return slots, is_new

    def _select_copy_hash(self, action: int, state_hash: int, max_copies: int) -> int:
        """Each copy of a state has a derived hash. Return the first unused one, or else the oldest."""
        slot_by_hash = self._slot_by_hash[action]
        copy_hashes = []
        for copy_index in range(max_copies):
            copy_hash = state_hash ^ (copy_index * _GOLDEN_RATIO_MULTIPLIER % 2**63)
            if copy_hash not in slot_by_hash:
                return copy_hash
            copy_hashes.append(copy_hash)
        created_at = self["created_at"][action]
        return min(copy_hashes, key=lambda copy_hash: created_at[slot_by_hash[copy_hash]])

    def _allocate_slot(self, action: int) -> int:
        if self.sizes[action] < self.capacity:
            self.sizes[action] += 1
            return self.sizes[action] - 1
        slot = self._eviction_queues[action].pop(self["last_used_at"][action])
        del self._slot_by_hash[action][int(self["hash"][action, slot])]
        return slot

    def compact_slots(self, action: int, retained_slots: np.ndarray) -> None:
        """Move `retained_slots` to the front, and remove all other entries of `action`."""
        for column in self.columns.values():
            column[action, : len(retained_slots)] = column[action, retained_slots]
        self.sizes[action] = len(retained_slots)
        self._rebuild_lookups(action)

    def _rebuild_lookups(self, action: int) -> None:
        hashes = self.get_column("hash", action).tolist()
        self._slot_by_hash[action] = {entry_hash: slot for slot, entry_hash in enumerate(hashes)}
        self._eviction_queues[action] = _EvictionQueue()

    def state_dict(self) -> dict[str, Any]:
        entries = [
            {name: torch.from_numpy(self.get_column(name, action)) for name in self.columns}
            for action in range(len(self.sizes))
        ]
        return {"access_counter": self.access_counter, "entries": entries}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], capacity: int, allocated_size: int) -> Self:
        table = cls(len(state["entries"]), capacity)
        table.resize_columns(allocated_size)
        table.access_counter = state["access_counter"]
        for action, entries in enumerate(state["entries"]):
            size = len(entries["hash"])
            table.sizes[action] = size
            for name, column in table.columns.items():
                column[action, :size] = entries[name].cpu().numpy()
            table._rebuild_lookups(action)
        return table


class _EvictionQueue:
    """Exact least-recently-used order without a scan on each write.

    The slots are sorted once. A slot used after the sort is newer than all that were not, so it is skipped.
    The next sort is needed only when every slot has been evicted or used.
    """

    def __init__(self) -> None:
        self._sorted_slots = np.empty(0, np.int64)
        self._position = 0
        self._latest_use_at_sort = 0

    def pop(self, last_used_at: np.ndarray) -> int:
        while True:
            if self._position == len(self._sorted_slots):
                self._sorted_slots = np.argsort(last_used_at, kind="stable")
                self._position = 0
                self._latest_use_at_sort = last_used_at[self._sorted_slots[-1]]
            slot = int(self._sorted_slots[self._position])
            self._position += 1
            if last_used_at[slot] <= self._latest_use_at_sort:
                return slot
