"""The view of a run that inspection needs, and lookups of its training steps by step ID."""

from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from memrl.agent import Agent
from memrl.configuration.run_config import Config
from memrl.memory.base import EpisodicMemory
from memrl.training.pose_buffer import PoseBuffer


class InspectedRun(Protocol):
    """The members of `memrl.Run` that inspection reads."""

    @property
    def path(self) -> Path: ...

    @property
    def config(self) -> Config: ...

    @property
    def agent(self) -> Agent: ...

    @property
    def poses(self) -> PoseBuffer | None: ...

    @property
    def env_is_as_trained(self) -> bool: ...


class TrainingHistory:
    """Looks up the training steps that `Read.sources` refer to. Each `ids` argument has shape [count].

    Attributes:
        id_limit: An exclusive upper bound on training's step IDs. Inspection numbers its steps from here, so
            a source ID is never ambiguous.
    """

    def __init__(self, run: InspectedRun) -> None:
        self._agent = run.agent
        self._replay = run.agent.replay
        self._poses = run.poses
        # Each transition takes one ID, and so does each episode start.
        self.id_limit = 2 * run.agent.steps + 2 * run.agent.context.env_count

    @cached_property
    def newest_id(self) -> int:
        """The ID that has age 0. Without a replay buffer, it is estimated from the episodic memories."""
        if self._replay:
            return self._replay.newest
        newest_id = self._agent.steps + self._agent.context.env_count - 1
        for memory in self._agent.find_members(EpisodicMemory).values():  # type: ignore[type-abstract]
            for action in range(memory.actions):
                newest_id = int(memory.get_entries(action).sources.max(initial=newest_id))
        return newest_id

    def is_training_step(self, ids: np.ndarray) -> np.ndarray:
        return (ids >= 0) & (ids < self.id_limit)

    def is_stored(self, ids: np.ndarray) -> np.ndarray:
        """Return whether the replay buffer still has each step's observation and outcome."""
        if not self._replay:
            return np.zeros(len(ids), bool)
        return self.is_training_step(ids) & self._replay.kept(ids)

    def get_ages(self, ids: np.ndarray) -> np.ndarray:
        """Return the number of observations that training saw after each step."""
        return np.maximum(self.newest_id - ids, 0)

    def get_observations(self, ids: np.ndarray) -> np.ndarray:
        """Return the observations of stored steps."""
        assert self._replay is not None
        return self._replay.observations(ids)

    def get_column(self, name: str, ids: np.ndarray) -> np.ndarray:
        """Return the `next`, `action`, `reward`, `terminal` or `failure` of stored steps."""
        assert self._replay is not None
        return self._replay.get(name, ids)

    def get_poses(self, ids: np.ndarray) -> np.ndarray:
        """Return poses of shape [count, 3], with NaN where a pose is unknown."""
        if self._poses is None:
            return np.full((len(ids), 3), np.nan)
        return self._poses.read(ids)
