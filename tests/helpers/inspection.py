"""Envs, memories and agents with verifiable reads. A run selects one as `helpers.inspection:Class`."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces

import memrl
from memrl import EnvSpec, ObservationSpec, Step

COLOR_ENV = "env=helpers.inspection:SolidColorEnv"
MFEC_ON_COLOR_ENV = f"agent=mfec {COLOR_ENV} env.count=1 agent.kernel=inverse agent.neighbours=4"
NEC_WITH_CUSTOM_MEMORY = (
    "agent=nec env=gym steps=300 agent.episodic_memory.top_k=4 agent.episodic_memory.temperature=0.5 "
    f"agent.episodic_memory={Path(__file__).parents[2]}/examples/attention_table.py:AttentionTable"
)


def hash_files(directory):
    return {
        path: hashlib.sha256(path.read_bytes()).digest() for path in directory.rglob("*") if path.is_file()
    }


class SolidColorEnv(memrl.Env):
    """Six-step episodes in which each frame has a unique solid color, which is also the pose.

    Red and green identify the episode, and blue is `BLUE_PER_STEP` times the step.
    """

    EPISODE_LENGTH = 6
    BLUE_PER_STEP = 40

    def __init__(self, settings):
        self.colors = np.zeros((settings.count, 3), np.uint8)
        observation = ObservationSpec((3, 16, 16), "uint8")
        self.spec = EnvSpec(observation, spaces.Discrete(2), has_pose=True, bounds=(0, 0, 256, 256))

    def get_frames(self):
        return np.tile(self.colors[..., None, None], (1, 1, 16, 16))

    def reset(self, rows, seeds):
        self.colors[rows] = np.column_stack([seeds % 251, seeds % 241, np.zeros_like(seeds)])
        return Step.start(self.get_frames()[rows], self.colors[rows].astype(np.float32))

    def step(self, actions):
        self.colors[:, 2] += self.BLUE_PER_STEP
        reward = (self.colors[:, actions[0]] % 7 + 1) / 4
        terminal = self.colors[:, 2] == self.EPISODE_LENGTH * self.BLUE_PER_STEP
        return Step.after(self.get_frames(), reward, terminal, False, pose=self.colors.astype(np.float32))

    def action_names(self):
        return ["<b>red</b>", "green"]


class UniformAttentionMemory(memrl.WorkingMemory):
    """Attends uniformly to the episode so far, so each read has one more item. Supports only one env."""

    def __init__(self, settings, inputs, env):
        super().__init__()
        self.size = 1

    def initial(self, count):
        return torch.full((count, 8), -1)

    def forward(self, x, state, step):
        state = torch.cat([torch.as_tensor(step.id)[:, None], state[:, :-1]], 1)
        item_count = int((state >= 0).sum(1).max())
        sources = state[:, :item_count]
        weights = torch.ones(sources.shape) / item_count
        values = torch.arange(1.0, item_count + 1).expand_as(weights)
        output = (weights * values).sum(1, keepdim=True)
        return memrl.Read(output, weights, values=values, sources=sources), state


class MismatchedShapesMemory(UniformAttentionMemory):
    def forward(self, x, state, step):
        return memrl.Read(x[:, :1], torch.ones(len(x), 3), sources=state), state


class VectorValuedMemory(UniformAttentionMemory):
    def forward(self, x, state, step):
        weights = torch.full((len(x), 2, 8), 1 / 8)
        return memrl.Read(x[:, :1], weights, values=torch.ones(len(x), 8, 5), sources=state), state


class DNDWithoutExtraNeighbours(memrl.DND):
    def read_extra_neighbours(self, queries, extra_count):
        return None


class CustomReadsAgent(memrl.Agent):
    """Acts randomly and reads its own DNDs. Two reads have names that built-in agents use for other roles."""

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.replay = memrl.Replay(context.env, 1000)
        self.per_action = memrl.DND(3, 2, neighbours=3)
        self.shared = DNDWithoutExtraNeighbours(3, neighbours=3)

    def act(self, step, carry, mode):
        keys = step.observation[:, :, 0, 0]
        reads = {
            "danger": self.per_action.read(keys),
            "route": self.per_action.read(keys, 1),
            "shared": self.shared.read(keys, 0),
        }
        return memrl.Decision(mode.rng.integers(2, size=len(keys)), reads=reads)

    def observe(self, step, decision, outcome):
        self.replay.write(step, decision.action, outcome)
        keys = step.observation[:, :, 0, 0]
        self.per_action.write(keys, outcome.reward, decision.action, sources=step.id)
        self.shared.write(keys, outcome.reward, sources=step.id)
