"""The pose of each stored step. The run records it for inspection, and the agent has no access to it."""

from typing import Any

import numpy as np

from memrl.agent import Agent
from memrl.step import Step
from memrl.utils.ring import RingArray


class PoseBuffer:
    """The poses of the newest `capacity` step IDs."""

    def __init__(self, capacity: int) -> None:
        self._poses = RingArray(capacity, shape=(3,))
        self._id_count = 0

    def write(self, step: Step) -> None:
        assert step.pose is not None
        self._poses[step.id] = step.pose
        self._id_count = max(self._id_count, int(step.id.max()) + 1)

    def read(self, ids: np.ndarray) -> np.ndarray:
        """Return the poses [..., 3] of `ids`, and NaN for an ID that is not stored."""
        is_stored = (ids >= max(self._id_count - self._poses.capacity, 0)) & (ids < self._id_count)
        return np.where(is_stored[..., None], self._poses[ids], np.nan)

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._id_count, "poses": self._poses.array[: self._id_count]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._id_count = state["count"]
        self._poses.array[: self._id_count] = state["poses"]


def make_pose_buffer(agent: Agent) -> PoseBuffer | None:
    """Return a buffer of the replay buffer's capacity, or None if there is no replay buffer or no pose."""
    if agent.replay is None or not agent.context.env.has_pose:
        return None
    return PoseBuffer(agent.replay.capacity)
