"""An endless stream of seeded episodes from an env, which can be saved at any step."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from memrl.env import Env
from memrl.errors import InputError
from memrl.step import Step


@dataclass(frozen=True)
class Episode:
    """The statistics of a finished episode."""

    number: int  # its index in the order of starting
    score: float  # the undiscounted return
    length: int
    success: bool
    failures: int


_STAT_DTYPES = {
    "number": np.int64,
    "score": np.float64,
    "length": np.int64,
    "success": bool,
    "failures": np.int64,
}


class Episodes:
    """Steps a batch of envs, resets each when its episode ends, and assigns every observation a step ID.

    Args:
        env: The batch of envs, not yet reset.
        count: The number of envs in it.
        seed: Determines the seed of every episode.
        first_id: The first step ID to assign.

    Attributes:
        step: The step to act on next.
        step_failed: The env raised an error during the latest `advance`.
    """

    def __init__(self, env: Env, count: int, seed: int, first_id: int = 0) -> None:
        self.env = env
        self.count = count
        self.seed = seed
        self.step_failed = False
        self._episode_count = 0
        self._next_id = first_id
        self._batch_count = 0
        self._episode_stats: dict[str, np.ndarray] = {
            name: np.zeros(count, dtype) for name, dtype in _STAT_DTYPES.items()
        }
        # The actions since the start of the oldest running episode, in one allocation. An array for each
        # step would fragment the heap among that step's freed temporaries, by hundreds of megabytes.
        self._action_history = bytearray()
        self._action_template = np.zeros((count, *(env.spec.actions.shape or ())), env.spec.actions.dtype)
        self.step = self._start_episodes(np.arange(count))

    def advance(self, actions: np.ndarray, cut: np.ndarray | None = None) -> tuple[Step, list[Episode]]:
        """Take one action in every env.

        Args:
            actions: Shape [env, *action_shape].
            cut: True where the episode is to be truncated after this step, shape [env].

        Returns:
            The outcome, with the final observation of an episode that ended, and the episodes that ended.

        Raises:
            InputError: An action is invalid, or the env returned a non-finite value.
        """
        actions = self._validate_actions(actions)
        self.step_failed = True
        outcome = self._assign_step_ids(self.env.step(actions))
        if cut is not None:
            outcome = dataclasses.replace(outcome, last=outcome.last | cut)
        self.step = outcome
        self._batch_count += 1
        stats = self._episode_stats
        stats["score"] += outcome.reward
        stats["length"] += 1
        stats["success"] |= outcome.success
        stats["failures"] += outcome.failure
        self._action_history += actions.tobytes()
        ended_envs = np.flatnonzero(outcome.last)
        episodes = [
            Episode(**{name: values[env_index].item() for name, values in stats.items()})
            for env_index in ended_envs
        ]
        if episodes:
            self.step = outcome.replace_envs(ended_envs, self._start_episodes(ended_envs))
        self.step_failed = False
        return outcome, episodes

    def _start_episodes(self, env_indices: np.ndarray) -> Step:
        for values in self._episode_stats.values():
            values[env_indices] = 0
        self._episode_stats["number"][env_indices] = self._episode_count + np.arange(len(env_indices))
        self._episode_count += len(env_indices)
        required_bytes = self._episode_stats["length"].max() * self._action_template.nbytes
        del self._action_history[: len(self._action_history) - required_bytes]
        return self._assign_step_ids(self._reset_envs(env_indices))

    def _reset_envs(self, env_indices: np.ndarray) -> Step:
        seeds = [
            np.random.SeedSequence([self.seed, episode_index]).generate_state(1)[0] >> 1
            for episode_index in self._episode_stats["number"][env_indices]
        ]
        # When a checkpoint's episodes are replayed, these are earlier than the current step.
        start_steps = (self._batch_count - self._episode_stats["length"][env_indices]) * self.count
        return self.env.reset_at(env_indices, np.array(seeds, np.int64), start_steps)

    def _assign_step_ids(self, step: Step) -> Step:
        self._check_finite(step)
        ids = np.arange(self._next_id, self._next_id + len(step.id))
        self._next_id += len(ids)
        return dataclasses.replace(step, id=ids)

    def _check_finite(self, step: Step) -> None:
        features = self.env.spec.observation.get_features(step.observation)
        for name, array in ("observation", features), ("reward", step.reward), ("pose", step.pose):
            if array is not None and array.dtype.kind == "f" and not np.isfinite(array).all():
                method = "reset" if step.first.all() else "step"
                value = array[~np.isfinite(array)][0]
                raise InputError(
                    f"the env returned a non-finite {name} ({value}) from a {method}; no agent received it"
                )

    def _validate_actions(self, actions: np.ndarray) -> np.ndarray:
        # Some simulators hang on an invalid action, and others silently return a NaN reward.
        space = self.env.spec.actions
        actions = np.asarray(actions)
        if actions.shape != self._action_template.shape:
            raise InputError(
                f"the agent returned actions of shape {actions.shape}; "
                f"expected {self._action_template.shape} for {self.count} envs of {space}"
            )
        if isinstance(space, spaces.Discrete):
            is_valid = actions.dtype.kind in "iu" and 0 <= actions.min() <= actions.max() < space.n
        else:
            is_valid = bool(np.isfinite(actions).all())
        if not is_valid:
            raise InputError(f"the agent chose {actions.tolist()}, which is not in {space}")
        return actions.astype(space.dtype)

    def state_dict(self) -> dict[str, Any]:
        """Return the counters, and the actions that reproduce the running episodes."""
        actions = np.frombuffer(self._action_history.copy(), self._action_template.dtype)
        return {
            "episode_count": self._episode_count,
            "next_id": self._next_id,
            "episode_stats": self._episode_stats,
            "actions": actions.reshape(-1, *self._action_template.shape),
            "step": vars(self.step),
            "step_failed": self.step_failed,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Replay the running episodes. One that diverges from the saved state is replaced by a new one."""
        self._episode_count = state["episode_count"]
        self._next_id = state["next_id"]
        self._episode_stats = state["episode_stats"]
        self._action_history = bytearray(state["actions"].tobytes())
        self.step = Step(**state["step"])
        # Each step and each episode start has taken one ID.
        self._batch_count = (self._next_id - self._episode_count) // self.count
        if state["step_failed"]:
            self.step = self._start_episodes(np.arange(self.count))
            return
        diverged_envs = np.flatnonzero(self._replay_actions(state["actions"]))
        if len(diverged_envs):
            self.step = self.step.replace_envs(diverged_envs, self._start_episodes(diverged_envs))

    def _replay_actions(self, action_history: np.ndarray) -> np.ndarray:
        """Bring the envs to the saved state, and return the mask [env] of those that diverged from it."""
        # The envs step together, so each takes discarded steps until its own episode starts.
        start_times = len(action_history) - self._episode_stats["length"]
        diverged = np.zeros(self.count, bool)
        step = self._reset_envs(np.arange(self.count))
        for t, actions in enumerate(action_history, start=1):
            step = self.env.step(actions)
            diverged |= step.last & (start_times < t)
            reset_envs = np.flatnonzero(step.last | (start_times == t))
            if len(reset_envs):
                step = step.replace_envs(reset_envs, self._reset_envs(reset_envs))
        return diverged | (step.observation != self.step.observation).reshape(self.count, -1).any(axis=1)
