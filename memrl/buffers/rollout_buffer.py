"""The on-policy buffer of PPO."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from einops import rearrange

from memrl.agent import Context
from memrl.step import Step
from memrl.utils.part import Part
from memrl.utils.pytree import tree_detach, tree_map, tree_select

_COLUMN_DTYPES: dict[str, type[np.generic]] = {
    "action": np.int64,
    "last": np.bool_,
    "log_prob": np.float32,
    "value": np.float32,
    "reward": np.float32,
    "final_value": np.float32,  # the bootstrap value at a truncation or at the end of the rollout, else 0
}


class RolloutBuffer(Part):
    """One rollout, split into sequences that each store the memory state at their first step.

    Args:
        context: Provides the observation layout and the number of envs.
        sequence_count: Sequences per env.
        sequence_length: Steps per sequence. A sequence may span episodes.
        make_initial_state: Returns the memory's initial state for a given number of envs.
        store_poses: Whether to store `Step.pose`.

    Attributes:
        steps: The fields of `Step`, each of shape [time, env, ...].
        columns: The arrays named in `_COLUMN_DTYPES`, each of shape [time, env].
        states: The memory state before each sequence.
        position: The time index of the next `add`.
    """

    def __init__(
        self,
        context: Context,
        sequence_count: int,
        sequence_length: int,
        make_initial_state: Callable[[int], Any],
        store_poses: bool,
    ) -> None:
        self.sequence_length = sequence_length
        self.position = 0
        shape = (sequence_count * sequence_length, context.env_count)
        spec = context.env.observation
        pose = np.zeros((1, 3), np.float32) if store_poses else None
        template = Step.start(np.zeros((1, *spec.shape), spec.dtype), pose)
        self.steps = tree_map(lambda array: np.zeros((*shape, *array.shape[1:]), array.dtype), vars(template))
        self.columns = {name: np.zeros(shape, dtype) for name, dtype in _COLUMN_DTYPES.items()}
        self.states = [tree_detach(make_initial_state(context.env_count)) for _ in range(sequence_count)]

    @property
    def remaining_steps(self) -> int:
        """The number of `add` calls until the buffer is full."""
        return len(self.states) * self.sequence_length - self.position

    @property
    def is_full(self) -> bool:
        return self.remaining_steps == 0

    def add(self, step: Step, state: Any, **columns: np.ndarray) -> None:
        """Add one transition per env.

        Args:
            step: The step at which the action was selected.
            state: The memory state before `step`.
            **columns: One array of shape [env] for each name in `self.columns`.
        """
        sequence_index, offset = divmod(self.position, self.sequence_length)
        if offset == 0:
            self.states[sequence_index] = state
        for name, array in self.steps.items():
            if array is not None:
                array[self.position] = getattr(step, name)
        for name, column in self.columns.items():
            column[self.position] = columns[name]
        self.position += 1

    def iterate_minibatches(
        self, rng: np.random.Generator, batch_size: int, arrays: dict[str, np.ndarray]
    ) -> Iterator[tuple[Step, Any, dict[str, np.ndarray]]]:
        """Yield every sequence once, in random order.

        Args:
            rng: Generator for the shuffle.
            batch_size: Approximate number of steps per minibatch.
            arrays: Additional arrays [time, env] to split in the same way.

        Yields:
            The steps [time, sequence], the memory state before each sequence, and the slices of `arrays`.
        """
        states = tree_map(lambda *leaves: torch.cat(leaves), *self.states)
        time_indices = rearrange(
            np.arange(self.position), "(sequence time) -> time sequence", time=self.sequence_length
        )
        env_count = self.columns["last"].shape[1]
        total_sequences = len(self.states) * env_count
        minibatch_count = max(round(total_sequences * self.sequence_length / batch_size), 1)
        for sequence_indices in np.array_split(rng.permutation(total_sequences), minibatch_count):
            index = time_indices[:, sequence_indices // env_count], sequence_indices % env_count
            batch_arrays = {name: array[index] for name, array in arrays.items()}
            yield Step(**self.steps)[index], tree_select(states, sequence_indices), batch_arrays

    def clear(self) -> None:
        self.position = 0
