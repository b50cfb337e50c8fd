"""A working memory without parameters: an exponentially weighted average of recent embeddings."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from memrl.memory.base import MemorySettings, Read, WorkingMemory, sources_of
from memrl.settings import structural_setting
from memrl.step import EnvSpec, Step

# Previous embeddings [env, length, size], most recent first, and their step IDs, or -1 before the first step.
TraceState = tuple[Tensor, Tensor]


@dataclass
class TraceSettings(MemorySettings):
    """The settings of `Trace`."""

    length: int = structural_setting(12, "Number of previous embeddings in the average", low=1, high=1024)
    decay: float = structural_setting(0.85, "Decay factor of an embedding's weight, per step", low=0, high=1)


class Trace(WorkingMemory):
    """A decaying average of recent embeddings, which disambiguates aliased states. A working memory.

    The average excludes the current step. In the first `length` steps of an episode, the episode's first
    embedding replaces the missing ones.

    Args:
        size: Size of an embedding, and of the output.
        length: Number of previous embeddings in the average.
        decay: The weight of an embedding is proportional to `decay ** age`.
    """

    Settings = TraceSettings
    weights: Tensor

    def __init__(self, size: int, length: int, decay: float) -> None:
        super().__init__()
        self.size = size
        weights = decay ** torch.arange(length, dtype=torch.float32)
        self.register_buffer("weights", weights / weights.sum(), persistent=False)

    @classmethod
    def build(cls, settings: TraceSettings, inputs: int, env: EnvSpec) -> Self:
        return cls(inputs, settings.length, settings.decay)

    def initial(self, count: int) -> TraceState:
        shape = (count, len(self.weights))
        return self.weights.new_zeros(*shape, self.size), self.weights.new_full(shape, -1, dtype=torch.int64)

    def forward(self, x: Tensor, state: TraceState, step: Step) -> tuple[Read, TraceState]:
        history, sources = state
        embedding = x[:, None]
        ids = sources_of(step, x.device)[:, None]
        is_empty = sources == -1
        history = torch.where(is_empty[..., None], embedding, history)
        sources = torch.where(is_empty, ids, sources)
        read = Read(
            self.weights @ history, weights=self.weights.expand_as(sources), values=history, sources=sources
        )
        return read, (torch.cat([embedding, history[:, :-1]], 1), torch.cat([ids, sources[:, :-1]], 1))
