"""A danger estimator backed by a second Q-network, as in the DDN-SDRL paper."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from memrl.agent import Context
from memrl.buffers.replay_buffer import Replay
from memrl.learners.dqn import ReplayQSettings
from memrl.learners.optimizers import ClippedAdam
from memrl.memory.base import Read
from memrl.networks.encoder_factory import make_encoder
from memrl.safety.estimator import DangerEstimator, DangerSettings
from memrl.step import EnvSpec
from memrl.utils.ring import RingArray


@dataclass
class DangerNetworkSettings(DangerSettings, ReplayQSettings):
    """The danger network shares the encoder, batch and optimizer settings of the task's Q-network."""


class DangerNetwork(DangerEstimator):
    """Trains a network with sigmoid outputs on balanced batches of critical and safe steps.

    Without the safe steps, nothing would make the estimate low anywhere.
    """

    settings: DangerNetworkSettings

    def __init__(self, settings: DangerNetworkSettings, context: Context, replay: Replay) -> None:
        super().__init__(settings, context, replay)
        self.online = _build_network(settings, context.env).to(context.device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.optimizer = ClippedAdam(self.online.parameters(), settings)
        self.critical_ids = np.empty(0, np.int64)
        self.safe_ids = RingArray(replay.capacity, dtype=np.int64, fill_value=-1)

    @torch.no_grad()
    def read(self, observations: np.ndarray, evidence: bool = False) -> Read:
        return Read(self.online(self._to_tensor(observations)).sigmoid())

    def write(self, ids: np.ndarray, dangers: np.ndarray) -> None:
        safe_ids = ids[dangers == 0]
        self.safe_ids[safe_ids] = safe_ids
        if dangers.any():
            critical_ids = np.append(self.critical_ids, ids[dangers > 0])
            self.critical_ids = critical_ids[self.replay.kept(critical_ids)]

    def update(self, rng: np.random.Generator) -> dict[str, float]:
        replay = self.replay
        half_batch_size = max(self.settings.batch // 2, 1)
        critical_ids = rng.choice(self.critical_ids, half_batch_size if len(self.critical_ids) else 0)
        critical_ids = critical_ids[replay.kept(critical_ids)]
        safe_ids = rng.choice(self.safe_ids.array[: len(replay)], half_batch_size)
        safe_ids = safe_ids[replay.kept(safe_ids)]
        ids = np.append(critical_ids, safe_ids)
        if not len(ids):
            return {}
        critical_targets = self.compute_targets(critical_ids)
        targets = torch.cat([critical_targets, critical_targets.new_zeros(len(safe_ids))])
        logits = self.online(self._to_tensor(replay.observations(ids)))
        actions = self._to_tensor(replay.get("action", ids).astype(np.int64))
        action_logits = logits.gather(1, actions[:, None])[:, 0]
        loss = nn.functional.binary_cross_entropy_with_logits(action_logits, targets)
        self.optimizer.minimize(loss, self.steps)
        return {"loss/danger": loss.item()}

    @torch.no_grad()
    def compute_targets(self, critical_ids: np.ndarray) -> Tensor:
        """Return the paper's y2: 1 at a failure, and otherwise `danger_decay` × max_a Q2(s', a)."""
        next_observations = self._to_tensor(self.replay.observations(self.replay.get("next", critical_ids)))
        targets = self.settings.danger_decay * self.target(next_observations).sigmoid().amax(1)
        return targets.masked_fill(self._to_tensor(self.replay.get("failure", critical_ids)), 1)

    def update_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.context.device)


def _build_network(settings: DangerNetworkSettings, env: EnvSpec) -> nn.Module:
    network: nn.Module
    if isinstance(settings.encoder, str):  # a built-in encoder ends with a linear layer
        network, _ = make_encoder(settings.encoder, env.action_count, env)
    else:
        encoder = settings.encoder.build(settings.embedding, env)
        network = nn.Sequential(encoder, nn.ReLU(), nn.Linear(settings.embedding, env.action_count))
    # Start with equal dangers, so that the shield does not act on the noise of an untrained network.
    *_, output_layer = network.modules()
    for parameter in output_layer.parameters():
        nn.init.zeros_(parameter)
    return network
