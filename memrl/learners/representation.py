"""The losses that train an episodic agent's key encoder: return regression and temporal contrast."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from memrl.errors import InputError
from memrl.learners.optimizers import FusedRMSprop
from memrl.memory.base import EpisodicMemory
from memrl.memory.episodic.key_encoder import KeyEncoder
from memrl.utils.losses import compute_info_nce
from memrl.utils.part import Part
from memrl.utils.ring import RingArray

_RMSPROP_DECAY = 0.95
_RMSPROP_EPSILON = 0.01


class ReturnRegression(Part):
    """NEC's loss, (Q(s, a) - return)², which trains the encoder and a DND's retrieved keys and values.

    Args:
        key_encoder: The encoder to train.
        memory: The memory that estimates Q.
        learning_rate: The RMSProp learning rate.
        batch_size: The number of steps in an update.
    """

    def __init__(
        self, key_encoder: KeyEncoder, memory: EpisodicMemory, learning_rate: float, batch_size: int
    ) -> None:
        self.key_encoder = key_encoder
        self.memory = memory
        self.batch_size = batch_size
        parameters = [*key_encoder.parameters(), *memory.parameters()]
        self.optimizer = FusedRMSprop(parameters, learning_rate, alpha=_RMSPROP_DECAY, eps=_RMSPROP_EPSILON)
        capacity = key_encoder.replay.capacity
        self.returns = RingArray(capacity)
        self.return_ids = RingArray(capacity, dtype=np.int64, fill_value=-1)  # the step of each stored return

    def store_returns(self, ids: np.ndarray, returns: np.ndarray) -> None:
        """Record the regression targets of the steps `ids`."""
        self.return_ids[ids] = ids
        self.returns[ids] = returns

    def update(self, rng: np.random.Generator) -> float | None:
        """Take one gradient step. Return the loss, or None if no step in the replay buffer has a return."""
        replay = self.key_encoder.replay
        try:
            ids = replay.sample_ids(rng, self.batch_size, self._has_return)
        except LookupError:
            return None
        q_values = self.memory(self.key_encoder.encode_steps(ids), replay.get("action", ids))
        if not q_values.requires_grad:
            if not len(self.memory):
                return None
            raise InputError(
                f"agent.key_loss=return requires {type(self.memory).__name__}.read to be differentiable in "
                "its queries; set agent.key_loss=none"
            )
        loss = mse_loss(q_values, torch.as_tensor(self.returns[ids], device=q_values.device))
        loss_value = _minimize_loss(loss, self.optimizer)
        self.memory.apply_gradients(self.optimizer.param_groups[0]["lr"], _RMSPROP_DECAY, _RMSPROP_EPSILON)
        return loss_value

    def _has_return(self, ids: np.ndarray) -> np.ndarray:
        return self.return_ids[ids] == ids


class TemporalContrast(Part):
    """An InfoNCE loss that makes the embeddings of temporally close observations similar.

    Args:
        key_encoder: The encoder to train.
        learning_rate: The peak Adam learning rate.
        batch_size: The number of positive pairs in an update.
        max_offset: The maximum number of steps between an anchor and its positive.
        temperature: The InfoNCE temperature.
    """

    def __init__(
        self,
        key_encoder: KeyEncoder,
        learning_rate: float,
        batch_size: int,
        max_offset: int,
        temperature: float,
    ) -> None:
        self.key_encoder = key_encoder
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_offset = max_offset
        self.temperature = temperature
        self.optimizer = torch.optim.Adam(key_encoder.parameters(), learning_rate, fused=True)

    def fit(self, rng: np.random.Generator, update_count: int) -> float:
        """Take `update_count` gradient steps, and return their mean loss."""
        replay = self.key_encoder.replay
        losses = []
        for update_index in range(update_count):
            # Decay to 0 over the second half, because the resulting keys are used until the next refresh.
            lr_scale = min(1, 2 * (1 - update_index / update_count))
            self.optimizer.param_groups[0]["lr"] = self.learning_rate * lr_scale
            anchor_ids = replay.sample_ids(rng, self.batch_size)
            positive_ids = replay.ahead(anchor_ids, rng.integers(1, self.max_offset + 1, self.batch_size))
            observations = replay.observations(np.concatenate([anchor_ids, positive_ids]))
            anchors, positives = self.key_encoder.embed_observations(observations).chunk(2)
            loss = compute_info_nce(anchors, positives, self.temperature)
            losses.append(_minimize_loss(loss, self.optimizer))
        return float(np.mean(losses))


def _minimize_loss(loss: Tensor, optimizer: torch.optim.Optimizer) -> float:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()
