"""A DQN with an episodic memory: it mixes its Q-values with the highest return of each state and action.

memrl train agent=examples/episodic_dqn.py:EpisodicDQN env=gym env.id=FrozenLake8x8-v1 \
    env.options.is_slippery=false steps=6k
"""

from dataclasses import dataclass

import numpy as np
from memrl.agents.dqn import DQN
from torch import Tensor

import memrl


@dataclass
class EpisodicDQNSettings(memrl.ReplayQSettings):
    share: float = memrl.setting(0.95, "Weight of the episodic values in action selection", low=0, high=1)
    reach: int = memrl.setting(100, "Number of final steps stored per episode", low=1, structural=True)


class EpisodicDQN(DQN):
    Settings = EpisodicDQNSettings

    def __init__(self, settings: EpisodicDQNSettings, context: memrl.Context) -> None:
        super().__init__(settings, context)
        env, device = context.env, context.device
        self.keys = memrl.FixedEncoder(env.observation, 64).to(device)
        self.store = memrl.DND(self.keys.size, env.action_count, neighbours=8, revisit="max").to(device)

    def advised(self, step: memrl.Step, values: Tensor, mode: memrl.Mode) -> tuple[Tensor, dict]:
        queries = self.keys(self.tensor(step.observation))
        read = self.store.read(queries, evidence=mode.evidence)
        return values.lerp(read.value, self.settings.share), {"store": read}

    def observe(self, step: memrl.Step, decision: memrl.Decision, outcome: memrl.Step) -> None:
        super().observe(step, decision, outcome)  # writes the step to self.replay
        if outcome.last.any():
            ids = np.unique(self.replay.behind(outcome.id[outcome.last], self.settings.reach))
            transitions = self.replay.transitions(ids, self.settings.reach, self.settings.discount)
            keys = self.keys(self.tensor(transitions.observation))
            self.store.write(keys, transitions.reward, transitions.action, sources=ids)
