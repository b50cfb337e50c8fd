"""The random baseline."""

from typing import Any

import numpy as np
from gymnasium import spaces

from memrl.agent import Agent, Decision, Mode
from memrl.step import Step


class RandomAgent(Agent):
    """Uniformly random actions. Supports any env."""

    action_spaces = (spaces.Discrete, spaces.Box)

    def act(self, step: Step, carry: Any, mode: Mode) -> Decision:
        space = self.context.env.actions
        env_count = len(step.id)
        if isinstance(space, spaces.Discrete):
            return Decision(mode.rng.integers(space.n, size=env_count))
        # A dimension with one finite bound uses an interval of length 2, and one with none uses [-1, 1].
        low = np.where(space.bounded_below, space.low, np.where(space.bounded_above, space.high - 2, -1))
        high = np.where(space.bounded_above, space.high, low + 2)
        return Decision(mode.rng.uniform(low, high, (env_count, *space.shape)))
