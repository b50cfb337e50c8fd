"""Prioritized sequence replay with stored states and burn-in (R2D2, Kapturowski et al. 2019)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from memrl.buffers.priority_sampler import PrioritySampler
from memrl.buffers.replay_buffer import Replay
from memrl.memory.base import Store
from memrl.step import Step
from memrl.utils.pytree import tree_detach, tree_leaves, tree_map, tree_reset, tree_select

_BURN_IN_START, _SEQUENCE_START = 0, 1  # columns of `SequenceReplayBuffer.ids`


@dataclass(frozen=True)
class SequenceBatch:
    """A sample of sequences.

    Attributes:
        slots: The buffer slot of each sequence, for `update_priorities`.
        weights: The priorities with which the sequences were sampled.
        burn_in: Step IDs [time, sequence] of the burn-in. It has length 0 if no sequence needs one.
        state: The memory state before the burn-in.
        ids: Step IDs [time, sequence]. After the end of an episode, its last ID is repeated.
    """

    slots: np.ndarray
    weights: np.ndarray
    burn_in: np.ndarray
    state: Any
    ids: np.ndarray


class SequenceReplayBuffer(Store):
    """An index that splits each episode in `replay` into non-overlapping sequences.

    It stores the step IDs, priority and memory state of each sequence. Its capacity is twice the number of
    full sequences that fit in `replay`, because an episode usually ends with a shorter one.

    Args:
        replay: The buffer that stores the steps.
        length: Steps per sequence. 1 gives ordinary transition replay.
        burn_in: Steps before a sequence that are replayed to update its stored state.
        env_count: Number of envs in each `write`.
        make_initial_state: Returns the memory's initial state for a given number of envs.
    """

    def __init__(
        self,
        replay: Replay,
        length: int,
        burn_in: int,
        env_count: int,
        make_initial_state: Callable[[int], Any],
    ) -> None:
        self.replay = replay
        self.length = length
        self.burn_in = burn_in
        self.capacity = max(min(2 * replay.capacity // length, replay.capacity), env_count)
        self.priorities = PrioritySampler(self.capacity)
        self.max_priority = 1.0
        self.write_count = 0
        self.ids = np.zeros((self.capacity, 2), np.int64)
        # Allocated at the first write, so that evaluating with a longer attention window costs no memory.
        self.states: Any = None
        # Per env: the steps so far in its episode, and where the burn-in of its next sequence starts.
        self.episode_steps = np.zeros(env_count, np.int64)
        self.next_start_id = np.zeros(env_count, np.int64)
        self.next_start_state = tree_detach(make_initial_state(env_count))

    def __len__(self) -> int:
        return min(self.write_count, self.capacity)

    def bytes_after(self, steps: int) -> int:
        columns = [self.ids, self.priorities.weights, *tree_leaves(self.next_start_state)]
        slot_bytes = sum(column[:1].nbytes for column in columns)
        return slot_bytes * min(2 * steps // self.length, steps, self.capacity)

    def write(self, step: Step, state: Any) -> None:
        """Record that an action was taken at `step`. `state` is the memory state before `step`."""
        if not self.write_count:
            self.states = tree_map(lambda leaf: self._allocate_column(leaf[:0].detach().cpu().numpy()), state)
        self.episode_steps[step.first] = 0
        starts_burn_in = step.first | ((self.episode_steps + self.burn_in) % self.length == 0)
        if starts_burn_in.any():
            self.next_start_id[starts_burn_in] = step.id[starts_burn_in]
            if state is not None:
                with torch.no_grad():  # `state` may be a view of a learned initial state
                    self.next_start_state = tree_reset(self.next_start_state, state, starts_burn_in)
        env_indices = np.flatnonzero(self.episode_steps % self.length == 0)
        if len(env_indices):
            self._add_sequences(env_indices, step.id[env_indices])
        self.episode_steps += 1

    def _add_sequences(self, env_indices: np.ndarray, start_ids: np.ndarray) -> None:
        slots = (self.write_count + np.arange(len(env_indices))) % self.capacity
        self.ids[slots, _BURN_IN_START] = self.next_start_id[env_indices]
        self.ids[slots, _SEQUENCE_START] = start_ids

        def store_leaf(column: np.ndarray, leaf: torch.Tensor) -> None:
            column[slots] = leaf[env_indices].cpu()

        tree_map(store_leaf, self.states, self.next_start_state)
        self.priorities.update_priorities(slots, self.max_priority)
        self.write_count += len(env_indices)

    def _allocate_column(self, initial_rows: np.ndarray) -> np.ndarray:
        # The pages of np.zeros use no physical memory until they are written.
        column = np.zeros((self.capacity, *initial_rows.shape[1:]), initial_rows.dtype)
        column[: len(initial_rows)] = initial_rows
        return column

    def sample(
        self, rng: np.random.Generator, count: int, extra_steps: int, device: torch.device
    ) -> SequenceBatch:
        """Sample sequences in proportion to their priority, with replacement.

        Args:
            rng: The random generator.
            count: Number of sequences.
            extra_steps: Maximum number of steps to append to each sequence, for its n-step targets.
            device: Device for `SequenceBatch.state`.
        """
        slots = self._sample_valid_slots(rng, count)
        start_ids = self.ids[slots, _SEQUENCE_START]
        needs_burn_in = (self.ids[slots, _BURN_IN_START] != start_ids).any()
        # An episode's first sequence has no burn-in. Its first step is repeated instead, which resets the
        # state each time.
        burn_in_ids = self.replay.behind(start_ids, self.burn_in if needs_burn_in else 0).T[::-1]
        ids = [start_ids]
        while len(ids) < self.length + extra_steps:
            next_ids = self.replay.ahead(ids[-1], 1)
            if (next_ids == ids[-1]).all():
                break
            ids.append(next_ids)
        state = tree_map(lambda column: torch.as_tensor(column[slots], device=device), self.states)
        return SequenceBatch(slots, self.priorities.weights[slots], burn_in_ids.copy(), state, np.stack(ids))

    def _sample_valid_slots(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Sample slots, resampling the invalid ones after setting their priority to 0."""
        slots = self.priorities.sample(rng, count)
        while (is_invalid := ~self._is_valid(slots)).any():
            self.priorities.update_priorities(slots[is_invalid], 0.0)
            slots[is_invalid] = self.priorities.sample(rng, int(is_invalid.sum()))
        return slots

    def _is_valid(self, slots: np.ndarray) -> np.ndarray:
        """Return whether `replay` contains each sequence's burn-in and the outcome of its first step."""
        has_burn_in = self.replay.kept(self.ids[slots, _BURN_IN_START])
        return has_burn_in & (self.replay.get("next", self.ids[slots, _SEQUENCE_START]) >= 0)

    def update_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities of sampled sequences. New sequences get the largest priority so far."""
        self.priorities.update_priorities(slots, priorities)
        self.max_priority = max(self.max_priority, float(priorities.max()))

    def state_dict(self) -> dict[str, Any]:
        columns = {"ids": self.ids, "states": self.states, "weights": self.priorities.weights}
        return {
            "write_count": self.write_count,
            "max_priority": self.max_priority,
            "episode_steps": self.episode_steps,
            "next_start_id": self.next_start_id,
            "next_start_state": self.next_start_state,
            **tree_select(columns, slice(len(self))),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.write_count = state["write_count"]
        self.max_priority = state["max_priority"]
        self.episode_steps = state["episode_steps"].copy()
        self.next_start_id = state["next_start_id"].copy()
        self.next_start_state = tree_map(
            lambda leaf, saved_leaf: saved_leaf.to(leaf, copy=True),
            self.next_start_state,
            state["next_start_state"],
        )
        self.ids = self._allocate_column(state["ids"])
        self.states = tree_map(self._allocate_column, state["states"])
        self.priorities.update_priorities(np.arange(len(self)), state["weights"])
