"""A custom episodic memory: a FIFO table per action, read by softmax attention over cosine similarities.

memrl train agent=nec env=gym env.id=CartPole-v1 steps=10k \
    agent.episodic_memory=examples/attention_table.py:AttentionTable agent.episodic_memory.top_k=8

Re-keying, planning, exact matches and the return loss are all implemented with these four methods.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

import memrl


@dataclass
class AttentionTableSettings(memrl.MemorySettings):
    capacity: int = memrl.setting(10_000, "Maximum number of entries per action", low=1, structural=True)
    top_k: int = memrl.setting(16, "Number of most similar entries that a read attends to", low=1)
    temperature: float = memrl.setting(0.01, "Softmax temperature", low=1e-6)


class AttentionTable(memrl.EpisodicMemory):
    Settings = AttentionTableSettings

    def __init__(
        self, settings: AttentionTableSettings, key_size: int, actions: int, device: torch.device
    ) -> None:
        super().__init__(key_size, actions)
        self.settings = settings
        self.tables = [memrl.Entries.make_empty(key_size, device) for _ in range(actions)]

    def read(self, queries: Tensor, *, evidence: bool = True, touch: bool = True) -> memrl.Read:
        shape = len(queries), self.actions, self.settings.top_k
        weights, values = queries.new_zeros(shape), queries.new_zeros(shape)
        entries, sources = torch.full((2, *shape), -1, device=queries.device)  # -1 marks padding
        for action, table in enumerate(self.tables):
            k = min(self.settings.top_k, len(table.values))
            similarities, indices = (normalize(queries) @ normalize(table.keys).T).topk(k)
            weights[:, action, :k] = (similarities / self.settings.temperature).softmax(1)
            values[:, action, :k] = table.values[indices]
            entries[:, action, :k] = indices
            sources[:, action, :k] = indices.new_tensor(table.sources)[indices]
        return memrl.Read((weights * values).sum(2), weights.detach(), entries, values, sources=sources)

    def write(self, keys: Tensor, values: Tensor, actions: np.ndarray, **metadata: np.ndarray) -> None:
        batch = memrl.Entries(keys, values, **metadata)
        for action in np.unique(actions):
            table = self.tables[action].concatenate(batch.select(actions == action))
            self.tables[action] = table.select(slice(-self.settings.capacity, None))

    def remove(self, action: int, mask: np.ndarray) -> None:
        self.tables[action] = self.tables[action].select(~mask)

    def get_entries(self, action: int) -> memrl.Entries:
        return self.tables[action]
