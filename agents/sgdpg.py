"""SGDPG (Yang and Wang; compare Xu et al. 2018): DDPG with a learned exploration policy.

The explorer's reward is the increase in the actor's return from training on the explorer's transitions.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from memrl.agent import ActCache, Context, Decision, Mode
from memrl.errors import InputError
from memrl.exploration.gaussian_policy import GaussianPolicy
from memrl.learners.ddpg import ActorCritic, DDPGAgent, DDPGSettings
from memrl.memory.episodic.dnd import DND
from memrl.settings import structural_setting
from memrl.step import Step
from memrl.utils.normalization import standardize_values
from memrl.utils.returns import compute_discounted_sums

_ROLES = ("actor", "explorer", "trial")
_STORE_STRIDE = 4  # the novelty memory stores every 4th state, because consecutive states are similar
_GAIN_SQUARE_DECAY = 0.95  # of the moving average that normalizes the explorer's reward
_MAX_TANH = 1 - 1e-6  # keeps arctanh finite at the action bounds


@dataclass
class SGDPGSettings(DDPGSettings):
    """The settings of `SGDPG`."""

    rollout: int = structural_setting(200, "Maximum length of the episode that evaluates an actor", low=1)
    explorer_rollout: int = structural_setting(200, "Steps in the explorer's batch D0", low=2)
    trial_updates: int = structural_setting(50, "Updates of the trial copy of the actor on D0", low=1)
    explorer_rate: float = structural_setting(1e-3, "Adam learning rate of the explorer", low=0)
    novelty: float = structural_setting(1.0, "Weight of the novelty bonus; 0 gives the paper's method", low=0)
    novelty_updates: int = structural_setting(10, "Explorer updates per batch, with the novelty bonus", low=1)
    novelty_discount: float = structural_setting(0.95, "Discount factor of the novelty bonus", low=0, high=1)
    neighbours: int = structural_setting(
        10, "Number of nearest states whose mean distance is the novelty bonus", low=1, high=2048
    )
    capacity: int = structural_setting(20_000, "Capacity of the novelty memory, in states", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        # Each episode occupies one more slot than it has steps.
        min_capacity = 2 * (self.explorer_rollout + 2 * self.rollout) + 4
        if self.replay < min_capacity:
            raise InputError(
                f"agent.replay must be >= {min_capacity} to store an iteration's rollouts, got {self.replay}"
            )


class SGDPG(DDPGAgent):
    """DDPG with a learned exploration policy. Needs bounded continuous actions and vector observations.

    Each iteration collects three rollouts in one env, each from a reset. `role` names the current one:

    1. "actor": one episode of the deterministic actor.
    2. "explorer": the batch D0, from the exploration policy.
    3. "trial": one episode of a copy of the actor that was trained on D0.
    """

    Settings = SGDPGSettings
    settings: SGDPGSettings
    env_count = 1

    def __init__(self, settings: SGDPGSettings, context: Context) -> None:
        super().__init__(settings, context)
        device = context.device
        self.trial = ActorCritic(self.state_size, self.action_size, settings, device)
        self.explorer = GaussianPolicy(
            [self.state_size, *settings.hidden], self.action_size, settings.explorer_rate, device
        )
        self.memory = DND(
            self.state_size,
            capacity=settings.capacity,
            neighbours=settings.neighbours,
            kernel="mean",
            index="exact",
        ).to(device)
        self.is_rollout_complete = False
        self.gain_mean_square = 0.0
        self._sample_cache = ActCache[np.ndarray]()
        self._start_iteration()

    def _start_iteration(self) -> None:
        self.role = "actor"
        self.rollout_ids: dict[str, list[int]] = {role: [] for role in _ROLES}
        self.pre_tanh_samples: list[list[float]] = []  # one for each step of the explorer's rollout

    def _count_remaining_steps(self) -> int:
        length = self.settings.explorer_rollout if self.role == "explorer" else self.settings.rollout
        return length - len(self.rollout_ids[self.role])

    def explore(self, states: Tensor, mode: Mode) -> np.ndarray:
        """Return the actions of the "actor" and "trial" rollouts. `act` samples the explorer's."""
        learner = self.trial if self.role == "trial" else self.learner
        return learner.compute_actions(states).cpu().numpy()

    def act(self, step: Step, carry: Any, mode: Mode) -> Decision:
        if mode.training and self.role == "explorer":
            sample = self.explorer.sample_pre_tanh(self.normalize_observations(step.observation), mode.rng)
            self._sample_cache.put(step, sample)
            decision = Decision(self.action_scaler.to_env(np.tanh(sample)))
        else:
            decision = super().act(step, carry, mode)
        if mode.training and self._count_remaining_steps() == 1:
            return dataclasses.replace(decision, cut=np.ones(1, bool))
        return decision

    def observe(self, step: Step, decision: Decision, outcome: Step) -> None:
        super().observe(step, decision, outcome)
        self.rollout_ids[self.role].append(int(step.id[0]))
        self.is_rollout_complete = self._count_remaining_steps() == 0
        if self.role == "explorer":
            sample = self._sample_cache.pop(step)
            if sample is None:
                sample = np.arctanh(self.action_scaler.from_env(decision.action).clip(-_MAX_TANH, _MAX_TANH))
            self.pre_tanh_samples += sample.tolist()
        elif outcome.last[0]:
            self.is_rollout_complete = True

    def learn(self) -> dict[str, float]:
        if not self.is_rollout_complete:
            return {}
        if self.role == "actor":
            self.role = "explorer"
            return {}
        if self.role == "explorer":
            self.role = "trial"
            self.trial.copy_from(self.learner)
            self.run_updates(self.trial, self.settings.trial_updates, np.array(self.rollout_ids["explorer"]))
            return {}
        # The actor is updated only after the trial, so that the two differ only by the training on D0.
        metrics = self._update_explorer() | self.run_pending_updates()
        if self.settings.novelty:
            self._store_states(np.concatenate(list(self.rollout_ids.values()))[::_STORE_STRIDE])
        self._start_iteration()
        return metrics

    def _update_explorer(self) -> dict[str, float]:
        settings = self.settings
        actor_ids, explorer_ids, trial_ids = (np.array(self.rollout_ids[role]) for role in _ROLES)
        gain = float(self.replay.get("reward", trial_ids).sum() - self.replay.get("reward", actor_ids).sum())
        previous_mean_square = self.gain_mean_square or gain**2
        self.gain_mean_square = _GAIN_SQUARE_DECAY * previous_mean_square + (1 - _GAIN_SQUARE_DECAY) * gain**2
        reward = gain / self.gain_mean_square**0.5 if gain else 0.0
        advantages: list[Tensor | float] = [reward]
        metrics = {"explorer/gain": gain}
        if settings.novelty and len(self.memory):
            bonuses = self.compute_bonuses(self.replay.get("next", explorer_ids))
            novelty = settings.novelty * self.tensor(self._compute_bonus_returns(explorer_ids, bonuses))
            advantages = [reward + novelty, *[novelty] * (settings.novelty_updates - 1)]
            metrics["explorer/novelty"] = float(bonuses.mean())
        samples = torch.tensor(self.pre_tanh_samples, device=self.context.device)
        mean_std = self.explorer.run_gradient_steps(self._load_states(explorer_ids), samples, advantages)
        return metrics | {"explorer/deviation": mean_std}

    @torch.no_grad()
    def compute_bonuses(self, ids: np.ndarray) -> np.ndarray:
        """Return the mean distance from the state of each of `ids` to its nearest stored states."""
        distances = self.memory.read(self._load_states(ids), 0, touch=False).distances
        assert distances is not None
        return distances[:, : len(self.memory)].mean(1).cpu().numpy()

    def _compute_bonus_returns(self, ids: np.ndarray, bonuses: np.ndarray) -> np.ndarray:
        """Return the standardized discounted sum of bonuses from each step to the end of its episode."""
        episode_continues = np.append(self.replay.get("next", ids[:-1]) == ids[1:], False)
        discounts = np.where(episode_continues, self.settings.novelty_discount, 0).astype(bonuses.dtype)
        # Centered, so that ending an episode is neither rewarded nor penalized.
        return standardize_values(compute_discounted_sums(bonuses - bonuses.mean(), discounts))

    def _store_states(self, ids: np.ndarray) -> None:
        self.memory.forget_before(self.replay.oldest)
        self.memory.rekey(self._load_states)  # the normalization statistics have changed
        self.memory.write(self._load_states(ids), self.replay.get("reward", ids), hashes=ids, sources=ids)

    def _load_states(self, ids: np.ndarray) -> Tensor:
        return self.normalize_observations(self.replay.observations(ids))
