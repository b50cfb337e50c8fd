"""Deep deterministic policy gradient (Lillicrap et al. 2015), the learner of `ddpg` and `sgdpg`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import softshrink

from memrl.agent import Agent, AgentSettings, Context, Decision, Mode
from memrl.buffers.replay_buffer import Replay
from memrl.errors import InputError
from memrl.networks.fused_mlp import FusedMLP
from memrl.settings import structural_setting
from memrl.step import Step
from memrl.utils.normalization import ActionScaler, ObservationNormalizer
from memrl.utils.part import Part

_MAX_SAMPLE_SIZE = 8192  # transitions sampled at once, and then split into minibatches
_MAX_HIDDEN_SIZE = 8192


@dataclass
class DDPGSettings(AgentSettings):
    """The settings of `DDPGAgent`. Step counts are summed over envs."""

    hidden: list[int] = structural_setting([64, 64], "Hidden layer sizes of every network")
    learning_rate: float = structural_setting(1e-3, "Adam learning rate of the actor and the critic", low=0)
    batch: int = structural_setting(128, "Transitions per minibatch", low=1, high=65_536)
    update_every: int = structural_setting(2, "Steps per gradient update", low=1)
    learn_from: int = structural_setting(1000, "Step at which gradient updates start", low=0)
    discount: float = structural_setting(0.99, "Discount factor γ", low=0, high=1)
    n_step: int = structural_setting(1, "Number of rewards n in the critic's n-step target", low=1, high=1000)
    tau: float = structural_setting(
        0.005, "Soft update coefficient τ: target = (1 - τ) target + τ online", low=0, high=1
    )
    saturation_cost: float = structural_setting(
        0.0, "Coefficient of the squared penalty on actor outputs beyond ±1, before tanh", low=0
    )
    standardise: bool = structural_setting(
        True, "Normalize observations by their running mean and standard deviation"
    )
    replay: int = structural_setting(1_000_000, "Replay buffer capacity, in observations", low=2)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "polyak" in vars(cls):
            raise InputError(f"{cls.__name__}.polyak has no effect: rename it to tau, with the same value")

    def __post_init__(self) -> None:
        if not all(1 <= size <= _MAX_HIDDEN_SIZE for size in self.hidden):
            raise InputError(f"agent.hidden sizes must be 1 to {_MAX_HIDDEN_SIZE}, got {self.hidden}")


class Batch(NamedTuple):
    """Transitions with normalized states and actions in [-1, 1]. `reward` and `discount` are [batch, 1]."""

    state: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_state: Tensor


class ActorCritic(Part):
    """The networks π(s) = tanh(actor(s)) and Q(s, a) = critic([s, a]), with their target networks."""

    def __init__(
        self, state_size: int, action_size: int, settings: DDPGSettings, device: torch.device
    ) -> None:
        self.settings = settings
        actor_sizes = [state_size, *settings.hidden, action_size]
        critic_sizes = [state_size + action_size, *settings.hidden, 1]
        self.actor = FusedMLP(actor_sizes, device)
        self.target_actor = FusedMLP(actor_sizes, device).requires_grad_(False)
        self.critic = FusedMLP(critic_sizes, device)
        self.target_critic = FusedMLP(critic_sizes, device).requires_grad_(False)
        self._polyak_update(tau=1.0)

    def copy_from(self, other: ActorCritic) -> None:
        """Copy the weights and the optimizer state of all four networks."""
        self.actor.load_state_dict(other.actor.state_dict())
        self.target_actor.load_state_dict(other.target_actor.state_dict())
        self.critic.load_state_dict(other.critic.state_dict())
        self.target_critic.load_state_dict(other.target_critic.state_dict())

    def compute_actions(self, states: Tensor) -> Tensor:
        """Return π(s) in [-1, 1], shape [batch, action_size]."""
        return self.actor(states).tanh_()

    def compute_q(self, states: Tensor, actions: Tensor) -> Tensor:
        """Return Q(s, a), shape [batch, 1]."""
        return self.critic(torch.cat([states, actions], 1))

    @torch.inference_mode()
    def update(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Update the critic, the actor and the target networks, in that order.

        Returns:
            The TD errors Q(s, a) - y and the values Q(s, π(s)), each of shape [batch, 1].
        """
        td_errors = self._update_critic(batch)
        values = self._update_actor(batch.state)
        self._polyak_update(self.settings.tau)
        return td_errors, values

    def _update_critic(self, batch: Batch) -> Tensor:
        """Take one step to minimize mean (Q(s, a) - y)²."""
        next_actions = self.target_actor(batch.next_state).tanh_()
        next_q = self.target_critic(torch.cat([batch.next_state, next_actions], 1))
        activations = self.critic.compute_activations(torch.cat([batch.state, batch.action], 1))
        td_errors = activations[-1] - batch.reward.addcmul(batch.discount, next_q)
        self.critic.run_adam_step(activations, td_errors * (2 / len(td_errors)), self.settings.learning_rate)
        return td_errors

    def _update_actor(self, states: Tensor) -> Tensor:
        """Take one step to maximize mean Q(s, π(s))."""
        settings = self.settings
        batch_size, state_size = states.shape
        actor_activations = self.actor.compute_activations(states)
        pre_tanh = actor_activations[-1]
        actions = pre_tanh.tanh()
        critic_activations = self.critic.compute_activations(torch.cat([states, actions], 1))
        q = critic_activations[-1]
        grad_q = torch.full_like(q, -1 / batch_size)
        grad_actions = self.critic.compute_input_gradient(critic_activations, grad_q)[:, state_size:]
        grad_pre_tanh = grad_actions.addcmul(grad_actions, actions.square_(), value=-1)  # tanh' = 1 - tanh²
        if settings.saturation_cost:
            # Only the excess beyond ±1 is penalized. A penalty towards 0 would outweigh a weak reward signal
            # and keep the actions at 0.
            grad_pre_tanh.add_(softshrink(pre_tanh, 1.0), alpha=2 * settings.saturation_cost / batch_size)
        self.actor.run_adam_step(actor_activations, grad_pre_tanh, settings.learning_rate)
        return q

    def _polyak_update(self, tau: float) -> None:
        self.target_actor.polyak_update(self.actor, tau)
        self.target_critic.polyak_update(self.critic, tau)


class DDPGAgent(Agent):
    """DDPG for bounded continuous actions and vector observations. Evaluation uses the deterministic actor.

    A subclass overrides `explore`, and calls `run_pending_updates` from `learn`.

    Args:
        settings: The agent's settings.
        context: The env spec, env count, device and seed.

    Attributes:
        learner: The actor, the critic and their target networks.
        replay: The stored steps.
        pending_updates: Gradient updates that are due and have not run yet.

    Raises:
        InputError: If the observations contain images, or the actions are not bounded floats.
    """

    Settings = DDPGSettings
    settings: DDPGSettings
    replay: Replay
    action_spaces = (spaces.Box,)

    def __init__(self, settings: DDPGSettings, context: Context) -> None:
        super().__init__(settings, context)
        observation_spec = context.env.observation
        action_space = context.env.actions
        assert isinstance(action_space, spaces.Box)
        if observation_spec.is_image or observation_spec.images:
            raise InputError("DDPG needs vector observations, but this env's observations contain images")
        if not action_space.is_bounded() or action_space.dtype.kind != "f":
            raise InputError(f"DDPG needs floating-point actions with finite bounds, got {action_space}")
        self.state_size = observation_spec.shape[0]
        self.action_size = spaces.flatdim(action_space)
        self.replay = Replay(context.env, settings.replay)
        self.observation_normalizer = ObservationNormalizer(self.state_size)
        self.action_scaler = ActionScaler(action_space)
        self.learner = ActorCritic(self.state_size, self.action_size, settings, context.device)
        self.pending_updates = 0

    def normalize_observations(self, observations: np.ndarray) -> Tensor:
        """Convert observations [batch, state_size] to the states that the networks take."""
        return self.tensor(self.observation_normalizer(observations))

    def explore(self, states: Tensor, mode: Mode) -> np.ndarray:
        """Select training actions. The default is the deterministic actor.

        Args:
            states: Normalized observations, shape [env, state_size].
            mode: Provides the random generator.

        Returns:
            Actions [env, action_size], scaled so that the bounds are ±1. Larger values are clipped.
        """
        return self.learner.compute_actions(states).cpu().numpy()

    def act(self, step: Step, carry: Any, mode: Mode) -> Decision:
        states = self.normalize_observations(step.observation)
        if mode.training:
            return Decision(self.action_scaler.to_env(self.explore(states, mode)))
        actions = self.learner.compute_actions(states)
        values = self.learner.compute_q(states, actions)[:, 0].cpu().numpy() if mode.evidence else None
        return Decision(self.action_scaler.to_env(actions.cpu().numpy()), expected_return=values)

    def observe(self, step: Step, decision: Decision, outcome: Step) -> None:
        self.replay.write(step, decision.action, outcome)
        self.observation_normalizer.update(step.observation)
        self.pending_updates += self.due(self.settings.update_every, self.settings.learn_from)

    def run_pending_updates(self) -> dict[str, float]:
        """Update the observation statistics, run `pending_updates` updates, and return their metrics."""
        if self.settings.standardise:
            self.observation_normalizer.recompute_mean_and_scale()
        update_count = self.pending_updates
        self.pending_updates = 0
        return self.run_updates(self.learner, update_count)

    def run_updates(
        self, learner: ActorCritic, update_count: int, candidate_ids: np.ndarray | None = None
    ) -> dict[str, float]:
        """Update `learner` on minibatches from the replay buffer.

        Args:
            learner: The networks to update.
            update_count: Number of updates.
            candidate_ids: The step IDs to sample from, or None for all.

        Returns:
            Metrics averaged over the updates. They are empty if `update_count` is 0.
        """
        batch_size = self.settings.batch
        updates_per_sample = max(_MAX_SAMPLE_SIZE // batch_size, 1)
        results = []
        for completed_count in range(0, update_count, updates_per_sample):
            sample_size = batch_size * min(update_count - completed_count, updates_per_sample)
            if candidate_ids is None:
                ids = self.replay.sample_ids(self.rng, sample_size)
            else:
                ids = self.rng.choice(candidate_ids, sample_size)
            split_columns = [column.split(batch_size) for column in self._load_batch(ids)]
            results += [learner.update(Batch(*columns)) for columns in zip(*split_columns, strict=True)]
        if not results:
            return {}
        td_errors, values = map(torch.cat, zip(*results, strict=True))
        return {"loss/critic": td_errors.square().mean().item(), "value": values.mean().item()}

    def _load_batch(self, ids: np.ndarray) -> Batch:
        transitions = self.replay.transitions(ids, self.settings.n_step, self.settings.discount)
        return Batch(
            state=self.normalize_observations(transitions.observation),
            action=self.tensor(self.action_scaler.from_env(transitions.action)),
            reward=self.tensor(transitions.reward[:, None]),
            discount=self.tensor(transitions.discount[:, None]),
            next_state=self.normalize_observations(transitions.next_observation),
        )
