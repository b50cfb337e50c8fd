"""DDPG with Gaussian action noise, the baseline for SGDPG's learned exploration policy."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from memrl.agent import Mode
from memrl.learners.ddpg import DDPGAgent, DDPGSettings
from memrl.settings import structural_setting


@dataclass
class GaussianDDPGSettings(DDPGSettings):
    """The settings of `DDPG`."""

    noise: float = structural_setting(
        0.2, "Standard deviation of the action noise, with the action bounds scaled to ±1", low=0
    )
    burst: int = structural_setting(
        50, "Steps between update phases, each of which runs all due updates", low=1
    )


class DDPG(DDPGAgent):
    """DDPG with Gaussian action noise. Needs bounded continuous actions and vector observations.

    Actions are uniformly random until `learn_from`.
    """

    Settings = GaussianDDPGSettings
    settings: GaussianDDPGSettings

    def explore(self, states: Tensor, mode: Mode) -> np.ndarray:
        shape = (len(states), self.action_size)
        if self.steps < self.settings.learn_from:
            return mode.rng.uniform(-1, 1, shape)
        return super().explore(states, mode) + mode.rng.normal(0, self.settings.noise, shape)

    def learn(self) -> dict[str, float]:
        return self.run_pending_updates() if self.due(self.settings.burst) else {}
