"""Caches the danger of each step in the replay buffer, so that sampling a batch needs no k-NN search."""

import numpy as np

from memrl.safety.estimator import DangerEstimator
from memrl.utils.ring import RingArray


class DangerCache(RingArray):
    """Maps step IDs of any shape to the dangers [..., action] that `estimator` last gave for them."""

    def __init__(self, estimator: DangerEstimator) -> None:
        super().__init__(estimator.replay.capacity, (estimator.context.env.action_count,))
        self.estimator = estimator

    def refresh_steps(self, ids: np.ndarray) -> np.ndarray:
        """Recompute the dangers of those `ids` that are still in the replay buffer, and return those IDs."""
        replay = self.estimator.replay
        if len(ids):  # usually empty, and `kept` is slow enough to matter at every env step
            ids = ids[replay.kept(ids)]
        if len(ids):
            self[ids] = self.estimator.read(replay.observations(ids)).value.cpu().numpy()
        return ids

    def refresh_sample(self, rng: np.random.Generator, sample_size: int) -> dict[str, float]:
        """Refresh a uniform sample of the replay buffer, and return the metrics of that sample."""
        replay = self.estimator.replay
        ids = self.refresh_steps(rng.integers(replay.oldest, replay.newest + 1, sample_size))
        if not len(ids):
            return {}
        dangers = self[ids]
        allowed = self.estimator.compute_action_mask(dangers)
        return {
            "danger/mean": float(dangers.mean()),
            "danger/blocked": 0.0 if allowed is None else float(1 - allowed.mean()),
            "danger/margin": self.estimator.margin,
        }
