"""Computes episodic-memory keys, both for live steps and for steps in the replay buffer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from memrl.buffers.replay_buffer import Replay
from memrl.memory.base import KeyLookup, Read
from memrl.memory.working.embedding_average import Trace
from memrl.networks.encoders import Encoder
from memrl.step import Step
from memrl.utils.torch_utils import apply_in_chunks

_CHUNK_BYTES = 2**20  # of observations encoded at once; larger chunks exceed the CPU cache
_MIN_CHUNK_SIZE = 32


class KeyEncoder(nn.Module):
    """A key is the observation's embedding, optionally concatenated with an average of earlier embeddings.

    Args:
        encoder: Maps observations to embeddings.
        embedding_size: The dimension of the encoder's output.
        replay: The buffer from which stored steps are encoded.
        device: The device of the encoder and the keys.
        unit_norm: Whether to L2-normalize the embeddings.
        trace: Averages the earlier embeddings of the episode. It doubles the key size.

    Attributes:
        size: The dimension of the keys.
    """

    def __init__(
        self,
        encoder: Encoder,
        embedding_size: int,
        replay: Replay,
        device: torch.device,
        unit_norm: bool = False,
        trace: Trace | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.replay = replay
        self.device = device
        self.unit_norm = unit_norm
        self.trace = trace
        self.size = 2 * embedding_size if trace else embedding_size
        self.to(device)

    def init_state(self, env_count: int) -> Any:
        """Return the trace's state at the start of an episode, or None without a trace."""
        return self.trace.initial(env_count) if self.trace else None

    def forward(self, step: Step, state: Any) -> tuple[Tensor, Read | None, Any]:
        """Return the keys [num_envs, size] of live steps, the trace's read and the trace's next state."""
        embeddings = self.embed_observations(step.observation)
        if not self.trace:
            return embeddings, None, None
        read, state = self.trace(embeddings, state, step)
        return torch.cat([embeddings, read.value], dim=1), read, state

    def embed_observations(self, observations: np.ndarray) -> Tensor:
        """Return the embeddings [batch, embedding_size]. Without a trace, these are the keys."""
        embeddings = self.encoder(torch.as_tensor(observations, device=self.device))
        return normalize(embeddings, dim=1) if self.unit_norm else embeddings

    def embed_stored_steps(self, ids: np.ndarray) -> Tensor:
        """Return the embeddings [batch, embedding_size] of steps in the replay buffer."""

        def embed_chunk(chunk_ids: np.ndarray) -> Tensor:
            return self.embed_observations(self.replay.observations(chunk_ids))

        chunk_size = max(_MIN_CHUNK_SIZE, _CHUNK_BYTES // int(np.prod(self.replay.shape)))
        return apply_in_chunks(embed_chunk, ids, chunk_size)

    def encode_steps(self, ids: np.ndarray) -> Tensor:
        """Return the keys [batch, size] of steps in the replay buffer, under the current encoder."""
        if not self.trace:
            return self.embed_stored_steps(ids)
        window_ids = np.column_stack([ids, self.replay.behind(ids, len(self.trace.weights))])
        unique_ids, inverse = np.unique(window_ids, return_inverse=True)
        embeddings = self.embed_stored_steps(unique_ids)
        indices = torch.as_tensor(inverse, device=self.device)
        weights = self.trace.weights.expand(len(ids), -1)
        traces = embedding_bag(indices[:, 1:], embeddings, per_sample_weights=weights, mode="sum")
        return torch.cat([embeddings[indices[:, 0]], traces], dim=1)

    @torch.no_grad()
    def build_key_lookup(self) -> KeyLookup:
        """Encode every step in the replay buffer once, and return a cached equivalent of `encode_steps`."""
        stored_ids = np.arange(self.replay.oldest, self.replay.newest + 1)
        stored_ids = stored_ids[self.replay.kept(stored_ids)]
        keys = self.encode_steps(stored_ids)
        return lambda ids: keys[torch.as_tensor(np.searchsorted(stored_ids, ids), device=self.device)]

    def reencode_state(self, state: Any) -> Any:
        """Recompute the embeddings in a trace state from the replay buffer, with the current encoder."""
        if not self.trace:
            return None
        old_embeddings, sources = state
        embeddings = old_embeddings.clone()
        ids = sources.cpu().numpy()
        is_stored = self.replay.kept(ids.ravel()).reshape(ids.shape)
        if is_stored.any():
            embeddings[torch.as_tensor(is_stored, device=self.device)] = self.embed_stored_steps(
                ids[is_stored]
            )
        return embeddings, sources
