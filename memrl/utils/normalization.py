"""Scaling of observations, actions, rewards and advantages."""

import numpy as np
from gymnasium import spaces

from memrl.utils.part import Part

_OBSERVATION_CLIP = 10.0  # in standard deviations
_MIN_OBSERVATION_STD = 1e-4
_STD_EPSILON = 1e-8


def clip_rewards(rewards: np.ndarray, limit: float | None) -> np.ndarray:
    """Clip `rewards` to [-limit, limit]. None disables clipping."""
    return rewards if limit is None else rewards.clip(-limit, limit)


def standardize_values(values: np.ndarray) -> np.ndarray:
    """Shift and scale `values` to mean 0 and standard deviation 1, over all elements."""
    return (values - values.mean()) / (values.std() + _STD_EPSILON)


class ObservationNormalizer(Part):
    """Normalizes vector observations of length `size` by a running mean and standard deviation.

    `update` accumulates the statistics. They take effect at the next `recompute_mean_and_scale`.
    """

    def __init__(self, size: int) -> None:
        self.count = 0
        self.sum = np.zeros(size)
        self.sum_of_squares = np.zeros(size)
        self.mean = np.zeros(size, np.float32)
        self.scale = np.ones(size, np.float32)

    def update(self, observations: np.ndarray) -> None:
        observations = observations.astype(np.float64)
        self.count += len(observations)
        self.sum += observations.sum(0)
        self.sum_of_squares += np.square(observations).sum(0)

    def recompute_mean_and_scale(self) -> None:
        mean = self.sum / self.count
        variance = np.maximum(self.sum_of_squares / self.count - mean**2, _MIN_OBSERVATION_STD**2)
        self.mean = mean.astype(np.float32)
        self.scale = (1 / np.sqrt(variance)).astype(np.float32)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return ((observations - self.mean) * self.scale).clip(-_OBSERVATION_CLIP, _OBSERVATION_CLIP)


class ActionScaler(Part):
    """Converts between the actions of a bounded Box and flat vectors in [-1, 1]."""

    def __init__(self, space: spaces.Box) -> None:
        self.shape = space.shape
        self.low = space.low.astype(np.float64).ravel()
        self.high = space.high.astype(np.float64).ravel()
        self.center = (self.high + self.low) / 2
        self.half_range = (self.high - self.low) / 2

    def to_env(self, normalized_actions: np.ndarray) -> np.ndarray:
        """Scale `normalized_actions` [batch, size] to the Box, and clip them to its bounds."""
        actions = self.center + self.half_range * normalized_actions
        return actions.clip(self.low, self.high).reshape(-1, *self.shape)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """Scale `actions` [batch, *shape] to float32 [batch, size]. Where low == high, the result is 0."""
        offsets = actions.reshape(len(actions), -1) - self.center
        return (offsets / np.where(self.half_range > 0, self.half_range, 1)).astype(np.float32)
