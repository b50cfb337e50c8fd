"""Proximal Policy Optimization (Schulman et al. 2017) with any working memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from memrl.agent import ActCache, Agent, Context, Decision, Mode
from memrl.buffers.rollout_buffer import RolloutBuffer
from memrl.errors import InputError
from memrl.learners.optimizers import ClippedAdam, OptimizerSettings
from memrl.learners.torso import MemoryStateTracker, Torso, TorsoPass, TorsoSettings
from memrl.networks.heads import build_head
from memrl.settings import setting, structural_setting
from memrl.step import Step
from memrl.utils.losses import compute_clipped_surrogate
from memrl.utils.normalization import clip_rewards, standardize_values
from memrl.utils.pytree import tree_select
from memrl.utils.returns import compute_gae

_VALUE_SCALE_RATE = 0.1  # step size of the moving average, per rollout
_VARIANCE_EPSILON = 1e-8


@dataclass
class PPOSettings(OptimizerSettings, TorsoSettings):
    """The settings of `PPOAgent`."""

    rollout: int = structural_setting(4096, "Steps per rollout, summed over envs", low=1)
    sequence: int = structural_setting(
        32, "Sequence length for truncated backpropagation through time", low=1, high=4096
    )
    batch: int = structural_setting(1024, "Steps per minibatch, rounded to complete sequences", low=1)
    epochs: int = structural_setting(4, "Optimization epochs per rollout", low=1)
    discount: float = structural_setting(0.99, "Discount factor γ", low=0, high=1)
    gae_lambda: float = structural_setting(0.95, "λ of generalized advantage estimation", low=0, high=1)
    clip: float = structural_setting(0.2, "Clip range ε of the probability ratio", low=0)
    value_weight: float = structural_setting(0.5, "Coefficient of the value loss", low=0)
    entropy_weight: float = structural_setting(0.01, "Coefficient of the entropy bonus", low=0)
    barrier_weight: float = structural_setting(
        0.0,
        "Coefficient of the log barrier on action probabilities; it decays with the learning rate",
        low=0,
    )
    reward_clip: float | None = structural_setting(
        None, "Maximum absolute reward in learning; null for no clipping", low=0
    )
    eval_temperature: float = setting(
        1.0, "Softmax temperature in evaluation; 0 selects the most probable action", low=0
    )

    def __post_init__(self) -> None:
        if self.batch < self.sequence:
            raise InputError(f"agent.batch must be >= agent.sequence={self.sequence}, got {self.batch}")


class PPOAgent(Agent):
    """PPO with an actor head and a critic head on a shared torso.

    The carry is the working memory's state, and `Decision.values` contains the action probabilities.

    Args:
        settings: The agent's settings.
        context: The env spec, env count, device and seed.

    Attributes:
        torso: The encoder and the working memories.
        actor: Maps torso features to action logits.
        critic: Maps torso features to the state value, divided by `critic_target_scale`.
        critic_target_scale: A moving average of the returns' root mean square, at least 1. It keeps the value
            loss of large returns from dominating the policy gradient.
        rollout: The steps since the last update.
    """

    Settings = PPOSettings
    settings: PPOSettings
    value_label = "probability"

    def __init__(self, settings: PPOSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.torso = Torso(settings, context.env).to(context.device)
        self.uses_pose = self.torso.uses_pose
        self.actor = build_head(self.torso.size, settings.hidden, context.env.action_count).to(context.device)
        self.critic = build_head(self.torso.size, settings.hidden, 1).to(context.device)
        networks = nn.ModuleList([self.torso, self.actor, self.critic])
        self.network_optimizer = ClippedAdam(networks.parameters(), settings)
        sequence_count = max(round(settings.rollout / (settings.sequence * context.env_count)), 1)
        self.rollout = RolloutBuffer(context, sequence_count, settings.sequence, self.initial, self.uses_pose)
        self.memory_tracker = MemoryStateTracker(self.torso, context.env_count)
        self._policy_cache = ActCache[tuple[np.ndarray, np.ndarray]]()  # actions and log probabilities
        self.critic_target_scale = 1.0

    def initial(self, count: int) -> Any:
        return self.torso.memory.initial(count)

    def act(self, step: Step, carry: Any, mode: Mode) -> Decision:
        features, reads, next_state = self.torso(step, carry)
        log_probs = self._compute_log_probs(features)
        temperature = 1.0 if mode.training else self.settings.eval_temperature
        action = (log_probs + temperature * mode.rng.gumbel(size=log_probs.shape)).argmax(1)
        if mode.training:
            self.memory_tracker.act_cache.put(step, TorsoPass(step, carry, features, next_state))
            # The policy gradient needs the sampled action, even if a subclass executes another one.
            self._policy_cache.put(step, (action.copy(), log_probs))
        return Decision(
            action,
            carry=next_state,
            values=np.exp(log_probs),
            reads=reads if mode.evidence else {},
            expected_return=self._compute_values(features) if mode.evidence else None,
        )

    @torch.no_grad()
    def observe(self, step: Step, decision: Decision, outcome: Step) -> None:
        torso_pass = self.memory_tracker.advance_state(self.torso, step)
        policy_output = self._policy_cache.pop(step)
        if policy_output:
            action, log_probs = policy_output
            next_state = decision.carry  # a subclass may have modified it
        else:
            action, log_probs = decision.action, self._compute_log_probs(torso_pass.features)
            next_state = torso_pass.next_state
        self.rollout.add(
            torso_pass.step,
            torso_pass.state,
            action=action,
            log_prob=log_probs[np.arange(len(action)), action],
            value=self._compute_values(torso_pass.features),
            reward=clip_rewards(outcome.reward, self.settings.reward_clip),
            last=outcome.last,
            final_value=self._compute_final_values(outcome, next_state),
        )

    def learn(self) -> dict[str, float]:
        if not self.rollout.is_full:
            return {}
        advantages = self._compute_advantages()
        returns = self.rollout.columns["value"] + advantages
        return_rms = float(np.sqrt(np.square(returns).mean()))
        self.critic_target_scale += _VALUE_SCALE_RATE * (max(return_rms, 1.0) - self.critic_target_scale)
        arrays = {
            "action": self.rollout.columns["action"],
            "old_log_prob": self.rollout.columns["log_prob"],
            "advantage": standardize_values(advantages),
            "value_target": returns / self.critic_target_scale,
        }
        update_metrics = []
        for _ in range(self.settings.epochs):
            for steps, state, batch in self.rollout.iterate_minibatches(
                self.rng, self.settings.batch, arrays
            ):
                tensors = {name: self.tensor(array) for name, array in batch.items()}
                update_metrics.append(self._update_minibatch(steps, state, **tensors))
        self.rollout.clear()
        mean_metrics = {
            name: torch.stack([metrics[name] for metrics in update_metrics]).mean().item()
            for name in update_metrics[0]
        }
        explained_variance = 1 - advantages.var() / (returns.var() + _VARIANCE_EPSILON)
        return mean_metrics | {"value/explained": float(explained_variance)}

    def _compute_log_probs(self, features: Tensor) -> np.ndarray:
        return self.actor(features).log_softmax(1).cpu().numpy()

    def _compute_values(self, features: Tensor) -> np.ndarray:
        return self.critic_target_scale * self.critic(features)[:, 0].cpu().numpy()

    def _compute_final_values(self, outcome: Step, state: Any) -> np.ndarray:
        """Return V(outcome) where no later step of the rollout provides it, and 0 elsewhere.

        That is the case at a truncation, and at the last step of the rollout.
        """
        ends_rollout = self.rollout.remaining_steps == 1
        env_indices = np.flatnonzero((outcome.last | ends_rollout) & ~outcome.terminal)
        final_values = np.zeros(len(outcome.id), np.float32)
        if len(env_indices):
            features, _, _ = self.torso(outcome[env_indices], tree_select(state, env_indices))
            final_values[env_indices] = self._compute_values(features)
        return final_values

    def _compute_advantages(self) -> np.ndarray:
        settings, columns = self.settings, self.rollout.columns
        values, final_values = columns["value"], columns["final_value"]
        next_values = np.where(columns["last"], final_values, np.concatenate([values[1:], final_values[-1:]]))
        td_errors = columns["reward"] + settings.discount * next_values - values
        return compute_gae(td_errors, columns["last"], settings.discount, settings.gae_lambda)

    def _update_minibatch(
        self,
        steps: Step,
        state: Any,
        action: Tensor,
        old_log_prob: Tensor,
        advantage: Tensor,
        value_target: Tensor,
    ) -> dict[str, Tensor]:
        """Take one gradient step on sequences [time, sequence] whose memory starts in `state`."""
        settings = self.settings
        features, _ = self.torso.unroll(steps, state)
        log_probs = self.actor(features).log_softmax(2)
        log_ratios = log_probs.gather(2, action[..., None])[..., 0] - old_log_prob
        ratios = log_ratios.exp()
        policy_loss = -compute_clipped_surrogate(ratios, advantage, settings.clip)
        value_loss = (self.critic(features)[..., 0] - value_target).square().mean()
        entropy = -(log_probs.exp() * log_probs).sum(2).mean()
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        # Log barrier. Unlike the entropy's gradient, its gradient does not vanish as a probability nears 0.
        loss = loss - settings.barrier_weight * settings.get_lr_scale(self.steps) * log_probs.mean()
        gradient_norm = self.network_optimizer.minimize(loss, self.steps)
        return {
            "loss/gradient_norm": gradient_norm,
            "loss/policy": policy_loss.detach(),
            "loss/value": value_loss.detach(),
            "policy/entropy": entropy.detach(),
            "policy/kl": (ratios - 1 - log_ratios).detach().mean(),
        }
