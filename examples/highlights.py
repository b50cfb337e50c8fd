"""A custom working memory: each slot stores a projection of the episode's highest-scoring step so far.

memrl train agent=dqn env=i_maze agent.memory=examples/highlights.py:Highlights steps=200k
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

import memrl


@dataclass
class HighlightsSettings(memrl.MemorySettings):
    slots: int = memrl.setting(8, "Number of memory slots", low=1, structural=True)
    width: int = memrl.setting(8, "Size of the vector stored in each slot", low=1, structural=True)


class Highlights(memrl.WorkingMemory):
    Settings = HighlightsSettings

    def __init__(self, settings: HighlightsSettings, inputs: int, env: memrl.EnvSpec) -> None:
        super().__init__()
        self.slots = settings.slots
        self.width = settings.width
        self.size = settings.slots * settings.width
        self.score = nn.Linear(inputs, self.slots)
        self.note = nn.Linear(inputs, self.width)

    def initial(self, count: int) -> tuple[Tensor, ...]:
        scores = self.score.weight.new_zeros(count, self.slots)
        values = scores.new_zeros(count, self.slots, self.width)
        sources = torch.full_like(scores, -1, dtype=torch.long)  # step IDs; -1 marks an empty slot
        return scores, values, sources

    def forward(self, x: Tensor, state: tuple[Tensor, ...], step: memrl.Step) -> tuple[memrl.Read, tuple]:
        scores, values, sources = state
        new_scores = self.score(x).sigmoid()
        write_mask = new_scores > scores  # [env, slot]
        scores = torch.where(write_mask, new_scores, scores)
        values = torch.where(write_mask[..., None], self.note(x)[:, None], values)
        sources = torch.where(write_mask, memrl.sources_of(step, x.device)[:, None], sources)
        output = (scores[..., None] * values).flatten(1)  # the product gives the scores a gradient
        weights = scores / scores.sum(1, keepdim=True)
        return memrl.Read(output, weights, values=values, sources=sources), (scores, values, sources)
