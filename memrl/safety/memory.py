"""A danger estimator backed by a DND, in which a single failure affects the next read."""

from typing import cast

import numpy as np
import torch

from memrl.agent import Context
from memrl.buffers.replay_buffer import Replay
from memrl.memory.base import Read
from memrl.memory.episodic.dnd import DND
from memrl.memory.episodic.key_encoder import KeyEncoder
from memrl.networks.encoders import FIT_SAMPLE_SIZE, FixedEncoder
from memrl.safety.estimator import DangerEstimator, DangerSettings
from memrl.utils.hashing import hash_rows

_WRITE_BATCH_SIZE = 256  # safe steps; the cost of a write is nearly independent of its size
_MIN_IMAGE_SIDE = 15  # pixels; downsampling makes the keys cheap and robust to small shifts
_FIRST_NORMALIZATION_STEP = 100


class DangerMemory(DangerEstimator):
    """Estimates danger as the k-NN mean of the labels of similar steps, and shields an agent's actions.

    Safe steps are stored as well as critical ones; otherwise every neighbour would indicate danger. The keys
    are not trained, so an entry remains valid after its observation has left the replay buffer.

    An agent calls `guard` in its `act`, and `observe` in its `observe`.

    Args:
        settings: The agent's settings, which derive from `DangerSettings`.
        context: The run's context.
        replay: The replay buffer to which the agent writes every step.

    Attributes:
        memory: The DND of danger labels.

    Raises:
        InputError: If the env reports no failures, or `replay` is too small for `safety_distance`.
    """

    def __init__(self, settings: DangerSettings, context: Context, replay: Replay) -> None:
        super().__init__(settings, context, replay)
        encoder = FixedEncoder(context.env.observation, settings.danger_key_size, _MIN_IMAGE_SIDE)
        self.key_encoder = KeyEncoder(encoder, encoder.size, replay, context.device)
        self.memory = DND(
            encoder.size,
            context.env.action_count,
            capacity=settings.danger_capacity,
            neighbours=settings.danger_neighbours,
            revisit="append",
            index=settings.index,
        ).to(context.device)
        self.pending_ids = np.empty(0, np.int64)
        self.pending_dangers = np.empty(0, np.float32)
        self.next_normalization_step = _FIRST_NORMALIZATION_STEP

    @torch.no_grad()
    def read(self, observations: np.ndarray, evidence: bool = False) -> Read:
        return self.memory.read(self.key_encoder.embed_observations(observations), evidence=evidence)

    def write(self, ids: np.ndarray, dangers: np.ndarray) -> None:
        """Store danger labels: immediately if any step is critical, and otherwise in batches."""
        self.pending_ids = np.append(self.pending_ids, ids)
        self.pending_dangers = np.append(self.pending_dangers, dangers)
        batch_size = min(_WRITE_BATCH_SIZE, self.replay.capacity // 4)
        if self.pending_dangers.any() or len(self.pending_ids) >= batch_size:
            self._flush_pending()
        if self.steps >= self.next_normalization_step:
            self.next_normalization_step = 2 * self.steps
            self._fit_normalization()

    def _flush_pending(self) -> None:
        is_stored = self.replay.kept(self.pending_ids)
        ids = self.pending_ids[is_stored]
        dangers = self.pending_dangers[is_stored]
        self.pending_ids = self.pending_ids[:0]
        self.pending_dangers = self.pending_dangers[:0]
        if len(ids):
            observations = self.replay.observations(ids)
            keys = self.key_encoder.embed_observations(observations)
            actions = self.replay.get("action", ids)
            self.memory.write(keys, dangers, actions, hashes=hash_rows(observations), sources=ids)

    def _fit_normalization(self) -> None:
        """Standardize the vector features and re-key the memory, until the replay buffer first wraps."""
        encoder = cast(FixedEncoder, self.key_encoder.encoder)
        replay = self.replay
        has_vector_features = len(encoder.mean) > 0
        if has_vector_features and replay.oldest == 0:  # re-keying needs the observation of every entry
            ids = np.arange(0, replay.newest, 1 + replay.newest // FIT_SAMPLE_SIZE)
            observations = replay.observations(ids[replay.kept(ids)])
            encoder.fit_normalization(torch.as_tensor(observations, device=self.context.device))
            self.memory.rekey(self.key_encoder.encode_steps)
