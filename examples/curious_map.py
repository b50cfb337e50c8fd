"""A Neural Map agent with a count-based exploration bonus. A DND counts the visits to each position.

memrl train config=examples/curious_map.yaml
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from memrl.agents.ppo import NeuralMapAgent

import memrl

GRID_RESOLUTION = 64


@dataclass
class CuriousSettings(memrl.PPOSettings):
    bonus: float = memrl.setting(
        1.0, "Exploration bonus: the nth visit to a position adds bonus / √n", low=0, structural=True
    )


class CuriousMap(NeuralMapAgent):
    Settings = CuriousSettings

    def __init__(self, settings: CuriousSettings, context: memrl.Context) -> None:
        super().__init__(settings, context)
        self.visits = memrl.DND(key_size=2, neighbours=1, revisit="max")
        self.replay = memrl.Replay(context.env, 50_000)  # stores the frames that the inspector shows

    def discretize_positions(self, step: memrl.Step) -> np.ndarray:
        """Return the grid coordinates of each env's agent, shape [env, 2]."""
        return (GRID_RESOLUTION * self.context.env.relative_position(step.pose)).round()

    def act(self, step: memrl.Step, carry: Any, mode: memrl.Mode) -> memrl.Decision:
        decision = super().act(step, carry, mode)
        if mode.evidence:
            decision.reads["visits"] = self.visits.read(self.discretize_positions(step), 0, touch=False)
        return decision

    def observe(self, step: memrl.Step, decision: memrl.Decision, outcome: memrl.Step) -> None:
        self.replay.write(step, decision.action, outcome)
        positions = self.discretize_positions(outcome)
        nearest = self.visits.read(positions, 0)
        counts = nearest.values.where(nearest.distances == 0, 0).numpy()[:, 0]
        counts += (positions[:, None] == positions).all(2).sum(1)  # several envs can share a position
        self.visits.write(positions, counts, sources=outcome.id)
        bonus = self.settings.bonus / counts**0.5
        super().observe(step, decision, replace(outcome, reward=outcome.reward + bonus))
