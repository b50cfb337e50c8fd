"""A replay buffer that stores each frame once."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from memrl.buffers.mmap_utils import move_rows
from memrl.errors import InputError
from memrl.memory.base import Store, StoreStatistics
from memrl.step import EnvSpec, Step

StepFilter = Callable[[np.ndarray], np.ndarray]  # maps step IDs to a mask of those that may be sampled
RewardFunction = Callable[[np.ndarray], np.ndarray]  # maps step IDs to the rewards of the actions taken there

_OUTCOME_COLUMNS = ("reward", "terminal", "failure")
_NO_STEP = -1  # `previous` at the start of an episode, `next` until an action is taken, `id` of an empty slot
_UNKNOWN_STEP = -2  # `previous` of a mid-episode step whose predecessor was never written


@dataclass(frozen=True)
class Transitions:
    """A batch of n-step transitions. The TD target is `reward + discount * V(next_observation)`.

    Attributes:
        id: The step ID at which each transition starts, shape [batch].
        observation: The observation at `id`.
        action: The action taken at `id`.
        reward: The discounted sum of the k rewards in the transition. k < n near the end of an episode.
        discount: γ^k, or 0 if the transition ends in a terminal state.
        next_id: The step ID k steps later.
        next_observation: The observation at `next_id`.
    """

    id: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_id: np.ndarray
    next_observation: np.ndarray


class Replay(Store):
    """A replay buffer that stores each frame once and samples n-step transitions.

    It is a ring buffer indexed by `Step.id`, in which each step links to the previous and next step of its
    episode. An episode's final observation occupies a slot too, without an action. Only the newest frame of
    a stacked observation is stored, and the stack is rebuilt on read.

    Args:
        spec: The env's spec.
        capacity: Number of most recent step IDs to retain.
        poses: Whether to store `Step.pose`.

    Attributes:
        newest: The largest step ID written, or -1 if the buffer is empty.

    Raises:
        InputError: If `capacity` is less than 2.
    """

    def __init__(self, spec: EnvSpec, capacity: int, poses: bool = False) -> None:
        if capacity < 2:
            raise InputError(f"replay buffer capacity must be >= 2, got {capacity}")
        self.capacity = capacity
        self.stack = spec.observation.stack
        self.shape = spec.observation.shape
        self.newest = -1
        self._mapped_frames: np.ndarray | None = None  # frames not yet copied out of a checkpoint file
        layouts: dict[str, tuple[tuple[int, ...], Any]] = {
            "frame": ((self.shape[0] // self.stack, *self.shape[1:]), spec.observation.dtype),
            "previous": ((), np.int64),
            "next": ((), np.int64),
            "action": (spec.actions.shape or (), spec.actions.dtype),
            # The outcome of that action:
            "reward": ((), np.float32),
            "terminal": ((), bool),
            "failure": ((), bool),
        }
        if poses:
            layouts["pose"] = ((3,), np.float32)
        # The pages of np.zeros use no physical memory until they are written.
        self.columns = {name: np.zeros((capacity, *shape), dtype) for name, (shape, dtype) in layouts.items()}
        self.columns["id"] = np.full(capacity, _NO_STEP)

    def __len__(self) -> int:
        return min(self.newest + 1, self.capacity)

    @property
    def oldest(self) -> int:
        """The smallest step ID that has not been overwritten."""
        return self.newest + 1 - len(self)

    def bytes_after(self, steps: int) -> int:
        slot_bytes = sum(column[:1].nbytes for name, column in self.columns.items() if name != "id")
        return slot_bytes * min(steps, self.capacity) + self.columns["id"].nbytes

    def get_statistics(self) -> StoreStatistics:
        return StoreStatistics(self.capacity, sources=np.arange(self.oldest, self.newest + 1))

    def write(self, step: Step, actions: np.ndarray, outcome: Step) -> None:
        """Add one transition per env.

        Args:
            step: The steps at which the actions were taken.
            actions: Shape [env, *action_shape].
            outcome: The resulting steps.

        Raises:
            InputError: If the steps have no IDs, or `capacity` is too small for this number of envs.
        """
        min_capacity = 2 * len(actions) * (self.stack + 1)
        if self.capacity < min_capacity:
            raise InputError(
                f"replay buffer capacity must be >= {min_capacity} for {len(actions)} envs, "
                f"got {self.capacity}"
            )
        if step.id.min() < 0:
            raise InputError(f"step.id must be >= 0, got {step.id.min()}; memrl.Episodes assigns step IDs")
        if self._mapped_frames is not None:
            move_rows(self._mapped_frames, self.columns["frame"])
            self._mapped_frames = None
        is_new = ~self._contains_ids(step.id)
        if is_new.any():
            self._add_steps(step[is_new], np.where(step.first[is_new], _NO_STEP, _UNKNOWN_STEP))
        self._add_steps(outcome, step.id)
        slots = step.id % self.capacity
        self.columns["next"][slots] = outcome.id
        self.columns["action"][slots] = actions
        for name in _OUTCOME_COLUMNS:
            self.columns[name][slots] = getattr(outcome, name)

    def _add_steps(self, step: Step, previous_ids: np.ndarray) -> None:
        slots = step.id % self.capacity
        frame_channels = self.columns["frame"].shape[1]
        self.columns["id"][slots] = step.id
        self.columns["frame"][slots] = step.observation[:, -frame_channels:]
        if "pose" in self.columns:
            self.columns["pose"][slots] = step.pose
        self.columns["previous"][slots] = previous_ids
        self.columns["next"][slots] = _NO_STEP
        self.newest = max(self.newest, int(step.id.max()))

    def get(self, column: str, ids: np.ndarray) -> np.ndarray:
        """Return one field of stored steps.

        Args:
            column: "action"; its outcome, "reward", "terminal" or "failure"; or the step ID "next" or
                "previous", which is negative if there is no such step.
            ids: Step IDs of any shape. They are not validated, so use `kept` first.
        """
        return self.columns[column][ids % self.capacity]

    def _contains_ids(self, ids: np.ndarray) -> np.ndarray:
        return (ids >= self.oldest) & (self.get("id", ids) == ids)

    def _get_stack_ids(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the frame IDs [batch, stack] of each observation, and whether all its frames are stored.

        A frame from before the start of the episode has ID `_NO_STEP`.
        """
        frame_ids = [ids]
        is_complete = self._contains_ids(ids)
        for _ in range(self.stack - 1):
            previous_ids = np.where(frame_ids[0] == _NO_STEP, _NO_STEP, self.get("previous", frame_ids[0]))
            is_complete &= (previous_ids == _NO_STEP) | self._contains_ids(previous_ids)
            frame_ids.insert(0, previous_ids)
        return np.stack(frame_ids, axis=1), is_complete

    def _get_frames(self) -> np.ndarray:
        return self.columns["frame"] if self._mapped_frames is None else self._mapped_frames

    def kept(self, ids: np.ndarray) -> np.ndarray:
        """Return a mask of the `ids` whose observation, with all its stacked frames, is still stored."""
        return self._contains_ids(ids) if self.stack == 1 else self._get_stack_ids(ids)[1]

    def observations(self, ids: np.ndarray) -> np.ndarray:
        """Return the observations [batch, *shape] of `ids` [batch].

        Raises:
            LookupError: If an observation was overwritten or never written.
        """
        frame_ids, is_complete = self._get_stack_ids(ids)
        if not is_complete.all():
            raise LookupError(f"step {ids[~is_complete][0]} is not in the replay buffer")
        frames = self._get_frames().take(frame_ids % self.capacity, axis=0, mode="clip")
        frames[frame_ids < 0] = 0
        return frames.reshape(len(ids), *self.shape)

    def steps(self, ids: np.ndarray) -> Step:
        """Rebuild the steps with `ids`, which may have any shape.

        `success` is not stored and is always False. `last` is True only where `terminal` is.

        Raises:
            LookupError: If an observation was overwritten or never written.
        """
        # A step's reward and flags are stored with the action that led to it.
        previous_ids = self.get("previous", ids)
        has_previous = self._contains_ids(previous_ids)
        terminal = self.get("terminal", previous_ids) & has_previous
        return Step(
            observation=self.observations(ids.ravel()).reshape(*ids.shape, *self.shape),
            reward=np.where(has_previous, self.get("reward", previous_ids), 0).astype(np.float64),
            first=previous_ids == _NO_STEP,
            last=terminal & (self.get("next", ids) < 0),
            terminal=terminal,
            failure=self.get("failure", previous_ids) & has_previous,
            success=np.zeros_like(terminal),
            pose=self.get("pose", ids) if "pose" in self.columns else None,
            id=ids,
        )

    def sample_ids(self, rng: np.random.Generator, count: int, where: StepFilter | None = None) -> np.ndarray:
        """Sample uniformly, with replacement, from the steps at which an action was taken.

        Args:
            rng: The random generator.
            count: Number of step IDs to return.
            where: A function from step IDs to a mask of those that may be sampled.

        Raises:
            LookupError: If no step qualifies.
        """

        def filter_ids(ids: np.ndarray) -> np.ndarray:
            ids = ids[self.kept(ids) & (self.get("next", ids) >= 0)]
            return ids[where(ids)] if where else ids

        ids = filter_ids(rng.integers(self.oldest, max(self.newest, 1), 2 * count))
        if len(ids) >= count:
            return ids[:count]
        # Too few steps qualify for rejection sampling, so enumerate them.
        ids = filter_ids(np.arange(self.oldest, self.newest))
        if not len(ids):
            raise LookupError("the replay buffer contains no matching transition")
        return rng.choice(ids, count)

    def ahead(self, ids: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        """Return the step IDs `steps` later in the same episodes, stopping at each episode's newest step."""
        for offset in range(int(np.max(steps))):
            next_ids = self.get("next", ids)
            ids = np.where((offset < steps) & (next_ids >= 0), next_ids, ids)
        return ids

    def behind(self, ids: np.ndarray, steps: int) -> np.ndarray:
        """Return the IDs [batch, steps] of the preceding steps, most recent first.

        If there are fewer than `steps`, the episode's earliest stored step is repeated.
        """
        history = np.empty((len(ids), steps), np.int64)
        for offset in range(steps):
            previous_ids = self.get("previous", ids)
            ids = np.where(self.kept(previous_ids), previous_ids, ids)
            history[:, offset] = ids
        return history

    def returns(
        self, ids: np.ndarray, n: int, discount: float, reward_of: RewardFunction | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compute n-step rewards without loading any observations.

        Args:
            ids: The step IDs at which the transitions start, in any shape.
            n: Maximum number of rewards per transition.
            discount: γ.
            reward_of: A function from step IDs to rewards, to use instead of the stored rewards.

        Returns:
            The `reward`, `discount` and `next_id` of `Transitions`, each with the shape of `ids`.
        """
        path = np.empty((n + 1, *ids.shape), np.int64)  # an episode's newest step is repeated
        path[0] = ids
        for current_ids, following_ids in itertools.pairwise(path):
            next_ids = self.get("next", current_ids)
            following_ids[:] = np.where(next_ids >= 0, next_ids, current_ids)
        action_ids = path[:-1]
        mask = action_ids != path[1:]
        step_discounts = np.where(self.get("terminal", action_ids), 0.0, discount)
        # Only the sum from the first step is needed, so a cumulative product replaces a backward recursion.
        cumulative_discounts = np.where(mask, step_discounts, 1).cumprod(0)
        rewards = np.where(mask, reward_of(action_ids) if reward_of else self.get("reward", action_ids), 0)
        reward_sums = rewards[0] + (cumulative_discounts[:-1] * rewards[1:]).sum(0)
        return reward_sums.astype(np.float32), cumulative_discounts[-1].astype(np.float32), path[-1]

    def transitions(self, ids: np.ndarray, n: int, discount: float) -> Transitions:
        """Return the n-step transitions that start at `ids` [batch]. They stop at the end of an episode."""
        rewards, discounts, next_ids = self.returns(ids, n, discount)
        return Transitions(
            id=ids,
            observation=self.observations(ids),
            action=self.get("action", ids),
            reward=rewards,
            discount=discounts,
            next_id=next_ids,
            next_observation=self.observations(next_ids),
        )

    def sample(self, rng: np.random.Generator, count: int, n: int = 1, discount: float = 0.99) -> Transitions:
        """Sample `count` n-step transitions uniformly, with replacement.

        Raises:
            LookupError: If the buffer contains no transition.
        """
        return self.transitions(self.sample_ids(rng, count), n, discount)

    def state_dict(self) -> dict[str, Any]:
        """Return views of the written slots, for a checkpoint."""
        columns = self.columns | {"frame": self._get_frames()}
        return {
            "newest": self.newest,
            "columns": {name: column[: len(self)] for name, column in columns.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Copy in a `state_dict`. Raises InputError if the capacity or the frame shape does not match."""
        self._load_columns(state, zero_copy=False)

    def borrow_state_dict(self, state: dict[str, Any]) -> None:
        """Load `state`, but defer copying the frames to the next `write`. Most loaded runs never write."""
        if type(self) is Replay:
            self._load_columns(state, zero_copy=True)
        else:  # a subclass may override `load_state_dict`, or read `columns["frame"]` directly
            self.load_state_dict(state)

    def _load_columns(self, state: dict[str, Any], zero_copy: bool) -> None:
        self.newest = state["newest"]
        saved_columns = state["columns"]
        saved_shape = tuple(saved_columns["frame"].shape)
        expected_shape = self.columns["frame"][: len(self)].shape
        if saved_shape != expected_shape:
            raise InputError(
                f"the saved replay buffer has frames of shape {saved_shape}; "
                f"expected {expected_shape} with capacity={self.capacity}"
            )
        self._mapped_frames = saved_columns["frame"] if zero_copy and len(self) else None
        self.columns["id"][:] = _NO_STEP
        for name, column in self.columns.items():
            if name != "frame" or not zero_copy:
                column[: len(self)] = saved_columns[name]
