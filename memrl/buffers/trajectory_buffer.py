"""A buffer of the highest-return episodes, indexed by observation hash."""

from collections import Counter, deque
from typing import Any, NamedTuple

import numpy as np

from memrl.memory.base import Store

_RETURN_WINDOW = 10  # recent episodes whose mean return a stored trajectory must reach
_BYTES_PER_STEP = 250  # including the hash index
_MAX_EPISODE_STEPS = 27_000  # Atari's time limit; used only for the memory estimate


class Trajectory(NamedTuple):
    """One episode. Every array has shape [T]."""

    hashes: np.ndarray  # of the observations
    actions: np.ndarray
    rewards: np.ndarray
    sources: np.ndarray  # step IDs


class TrajectoryIndex(NamedTuple):
    """One step of a stored trajectory."""

    trajectory_id: int  # in the order of writing
    step: int


NO_MATCH = TrajectoryIndex(-1, -1)


class _BestMatch(NamedTuple):
    position: TrajectoryIndex
    is_unique: bool  # whether the hash occurs only once in that trajectory


_MISSING = _BestMatch(NO_MATCH, is_unique=False)


class TrajectoryBuffer(Store):
    """Stores the `capacity` best episodes, except those whose return is below the recent mean.

    Attributes:
        trajectories: The stored episodes, by ID.
        returns: Their undiscounted returns, by ID.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.trajectories: dict[int, Trajectory] = {}
        self.returns: dict[int, float] = {}
        self.recent_returns: deque[float] = deque(maxlen=_RETURN_WINDOW)
        self.next_id = 0
        self._best_match_by_hash: dict[int, _BestMatch] = {}

    def __len__(self) -> int:
        return len(self.trajectories)

    def bytes_after(self, steps: int) -> int:
        return _BYTES_PER_STEP * min(steps, self.capacity * _MAX_EPISODE_STEPS)

    def write(self, trajectory: Trajectory) -> None:
        """Add an episode, then evict those beyond `capacity` and those below the recent mean return."""
        new_id = self.next_id
        self.next_id += 1
        self.trajectories[new_id] = trajectory
        self.returns[new_id] = float(trajectory.rewards.sum())
        self.recent_returns.append(self.returns[new_id])
        # The mean of equal returns can round to a value above them.
        min_return = min(float(np.mean(self.recent_returns)), max(self.recent_returns))
        best_ids = sorted(self.trajectories, key=self._get_best_first_key)[: self.capacity]
        retained_ids = {best_id for best_id in best_ids if self.returns[best_id] >= min_return}
        if new_id in retained_ids:
            self._index_trajectory(new_id)
        for evicted_id in self.trajectories.keys() - retained_ids:
            self._evict_trajectory(evicted_id)

    def read(self, state_hash: int, previous: TrajectoryIndex = NO_MATCH) -> TrajectoryIndex:
        """Find the step with this observation hash in the best trajectory that contains it.

        Args:
            state_hash: The hash of the observation.
            previous: The result for the previous step. If the hash is ambiguous, its successor is preferred.

        Returns:
            The matching step, or `NO_MATCH`.
        """
        best_position, is_unique = self._best_match_by_hash.get(state_hash, _MISSING)
        if previous.trajectory_id in self.trajectories and not is_unique:
            hashes = self.trajectories[previous.trajectory_id].hashes
            next_step = previous.step + 1
            if next_step < len(hashes) and hashes[next_step] == state_hash:
                return TrajectoryIndex(previous.trajectory_id, next_step)
        return best_position

    def occurs_once_in_best_trajectory(self, state_hash: int) -> bool:
        """Return whether the hash occurs exactly once in the best trajectory that contains it."""
        return self._best_match_by_hash.get(state_hash, _MISSING).is_unique

    def state_dict(self) -> dict[str, Any]:
        return {
            "trajectories": {key: trajectory._asdict() for key, trajectory in self.trajectories.items()},
            "returns": self.returns,
            "recent_returns": list(self.recent_returns),
            "next_id": self.next_id,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trajectories = {
            trajectory_id: Trajectory(**{name: array.copy() for name, array in arrays.items()})
            for trajectory_id, arrays in state["trajectories"].items()
        }
        self.returns = dict(state["returns"])
        self.recent_returns = deque(state["recent_returns"], _RETURN_WINDOW)
        self.next_id = state["next_id"]
        self._best_match_by_hash = {}
        for trajectory_id in self.trajectories:
            self._index_trajectory(trajectory_id)

    def _get_best_first_key(self, trajectory_id: int) -> tuple[float, int]:
        """Order by descending return, then by ascending length."""
        return -self.returns[trajectory_id], len(self.trajectories[trajectory_id].actions)

    def _index_trajectory(self, trajectory_id: int) -> None:
        hashes = self.trajectories[trajectory_id].hashes.tolist()
        counts = Counter(hashes)
        sort_key = self._get_best_first_key(trajectory_id)
        # If an observation repeats, as in a pause, only the action at its last occurrence made progress.
        last_step_by_hash = {state_hash: step for step, state_hash in enumerate(hashes)}
        for state_hash, step in last_step_by_hash.items():
            best = self._best_match_by_hash.get(state_hash)
            if best is None or sort_key < self._get_best_first_key(best.position.trajectory_id):
                position = TrajectoryIndex(trajectory_id, step)
                self._best_match_by_hash[state_hash] = _BestMatch(position, counts[state_hash] == 1)

    def _evict_trajectory(self, trajectory_id: int) -> None:
        # No replacement match is needed: any other trajectory with the hash ranks lower, and is evicted too.
        for state_hash in self.trajectories.pop(trajectory_id).hashes.tolist():
            if self._best_match_by_hash.get(state_hash, _MISSING).position.trajectory_id == trajectory_id:
                del self._best_match_by_hash[state_hash]
        del self.returns[trajectory_id]
