"""An env wrapper that retains rendered frames across the reset at an episode's end."""

from collections.abc import Iterable

import numpy as np

from memrl.env import Env
from memrl.step import Step


class FrameRecorder(Env):
    """Wraps an env that has not been reset yet. The caller still closes that env.

    A frame is the env's rendering, or else its image of the observation, or else None.

    Attributes:
        env_indices: The envs to record. The caller may remove some.
        current_frames: By env index, the frame of `Episodes.step`.
        outcome_frames: By env index, the frame of the latest outcome. It differs where an episode just ended.
    """

    def __init__(self, env: Env, env_indices: Iterable[int] = (0,)) -> None:
        env.watch()
        self.env = env
        self.spec = env.spec
        self.env_indices = set(env_indices)
        self.current_frames: dict[int, np.ndarray | None] = {}
        self.outcome_frames: dict[int, np.ndarray | None] = {}

    def reset(self, rows: np.ndarray, seeds: np.ndarray) -> Step:
        return self._capture_frames(rows.tolist(), self.env.reset(rows, seeds))

    def reset_at(self, rows: np.ndarray, seeds: np.ndarray, steps: np.ndarray) -> Step:
        return self._capture_frames(rows.tolist(), self.env.reset_at(rows, seeds, steps))

    def step(self, actions: np.ndarray) -> Step:
        outcome = self._capture_frames(range(len(actions)), self.env.step(actions))
        self.outcome_frames = dict(self.current_frames)
        return outcome

    def _capture_frames(self, env_indices: Iterable[int], step: Step) -> Step:
        for env_index, observation in zip(env_indices, step.observation, strict=True):
            if env_index in self.env_indices:
                frame = self.env.render(env_index)
                self.current_frames[env_index] = self.env.picture(observation) if frame is None else frame
        return step
