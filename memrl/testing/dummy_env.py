"""The default env of the checks. It provides every input that an agent may need, and has no task to learn."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from memrl.env import Env, EnvSettings
from memrl.settings import setting
from memrl.step import EnvSpec, ObservationSpec, Step
from memrl.training.env_runner import Episodes

_OBSERVATION_SIZE = 6
_POSE_SIZE = 3
_MAX_STEPS = 12
_TERMINAL_REWARD = 1.5  # a reward beyond this in size ends the episode


@dataclass
class DummyEnvSettings(EnvSettings):
    continuous: bool = setting(False, "Use a Box action space")


class DummyEnv(Env):
    """Random observations, poses and rewards. An episode ends in a failure, a success or truncation."""

    Settings = DummyEnvSettings

    def __init__(self, settings: DummyEnvSettings) -> None:
        self.spec = EnvSpec(
            ObservationSpec((_OBSERVATION_SIZE,), "float32"),
            spaces.Box(-2, 2, (2,)) if settings.continuous else spaces.Discrete(3),
            has_pose=True,
            has_success=True,
            has_failure=True,
            bounds=(-2, -2, 2, 2),
        )
        # Each step's observation, pose and reward noise, drawn at reset.
        shape = settings.count, _MAX_STEPS + 1, _OBSERVATION_SIZE + _POSE_SIZE + 1
        self._samples = np.zeros(shape, np.float32)
        self._elapsed_steps = np.zeros(settings.count, int)

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Step:
        shape = self._samples.shape[1:]
        self._samples[rows] = [np.random.default_rng(seed).normal(size=shape) for seed in seeds]
        self._elapsed_steps[rows] = 0
        observation, pose, _ = self._get_samples(rows)
        return Step.start(observation, pose)

    def step(self, actions: np.ndarray) -> Step:
        self._elapsed_steps += 1
        observation, pose, noise = self._get_samples(np.arange(len(actions)))
        reward = noise[:, 0] + 0.1 * actions.reshape(len(actions), -1)[:, 0]
        failure = reward < -_TERMINAL_REWARD
        success = reward > _TERMINAL_REWARD
        truncated = self._elapsed_steps == _MAX_STEPS
        return Step.after(observation, reward, failure | success, truncated, failure, success, pose)

    def _get_samples(self, env_indices: np.ndarray) -> list[np.ndarray]:
        samples = self._samples[env_indices, self._elapsed_steps[env_indices]]
        return np.split(samples, [_OBSERVATION_SIZE, _OBSERVATION_SIZE + _POSE_SIZE], axis=1)


def collect_random_steps(
    env: Env, env_count: int, length: int, seed: int
) -> list[tuple[Step, np.ndarray, Step]]:
    """Return `length` tuples of a step, the random actions taken there, and their outcome."""
    episodes = Episodes(env, env_count, seed)
    env.spec.actions.seed(seed)
    transitions = []
    for _ in range(length):
        step = episodes.step
        actions = np.array([env.spec.actions.sample() for _ in range(env_count)])
        transitions.append((step, actions, episodes.advance(actions)[0]))
    return transitions
