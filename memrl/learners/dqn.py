"""Deep Q-learning with any working memory: double, dueling, n-step and prioritized."""

import copy
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from memrl.agent import Agent, Context, Decision, Mode
from memrl.buffers.replay_buffer import Replay
from memrl.buffers.sequence_buffer import SequenceBatch, SequenceReplayBuffer
from memrl.errors import InputError
from memrl.exploration.epsilon_greedy import EpsilonSettings, init_action_repeat_state, select_epsilon_greedy
from memrl.learners.optimizers import ClippedAdam, OptimizerSettings
from memrl.learners.torso import MemoryStateTracker, Torso, TorsoPass, TorsoSettings
from memrl.memory.base import Read
from memrl.networks.heads import build_head
from memrl.settings import structural_setting
from memrl.step import EnvSpec, Step
from memrl.utils.normalization import clip_rewards

_DEFAULT_SEQUENCE_LENGTH = 16  # with a working memory
# Without a working memory, this many updates share one sample and one pass of the target network.
# Priorities and the action selection of double Q-learning then lag by fewer than this many updates.
_MAX_UPDATES_PER_SAMPLE = 4
_PRIORITY_EPSILON = 1e-3
_MAX_ERROR_WEIGHT = 0.9  # η of R2D2: a sequence's error is η max|δ| + (1 - η) mean|δ|


@dataclass
class ReplayQSettings(EpsilonSettings, OptimizerSettings, TorsoSettings):
    """The settings of `ReplayQAgent`. Step counts are summed over envs."""

    replay: int = structural_setting(100_000, "Replay buffer capacity, in observations", low=2, high=10**9)
    batch: int = structural_setting(
        32, "Steps per minibatch, rounded down to complete sequences", low=1, high=10**6
    )
    sequence: int | None = structural_setting(
        None, "Length of a replayed sequence; null for 16 with a working memory, else 1", low=1, high=4096
    )
    burn_in: int = structural_setting(
        8, "Steps replayed before a sequence to update its stored state; less than agent.sequence", low=0
    )
    update_every: int = structural_setting(4, "Steps per gradient update", low=1)
    learn_from: int = structural_setting(1_000, "Step at which gradient updates start", low=0)
    target_every: int = structural_setting(1_000, "Steps between target network updates", low=1)
    discount: float = structural_setting(0.99, "Discount factor γ", low=0, high=1)
    horizon: int = structural_setting(3, "Number of rewards n in the n-step return", low=1, high=4096)
    double: bool = structural_setting(
        True, "Double Q-learning: the online network selects the target's action"
    )
    dueling: bool = structural_setting(False, "Dueling heads: Q is a state value plus an advantage")
    priority: float = structural_setting(
        0.0, "Priority exponent α of prioritized replay; 0 for uniform sampling", low=0, high=1
    )
    importance: float = structural_setting(
        0.5, "Importance sampling exponent β of prioritized replay", low=0, high=1
    )
    reward_clip: float | None = structural_setting(
        None, "Maximum absolute reward in learning; null for no clipping", low=0
    )
    cut_at_failure: bool = structural_setting(False, "Treat a failure, such as a lost life, as terminal")


class QNetwork(nn.Module):
    """A torso with a Q head, or with dueling heads. Without `value_head`, `advantage_head` outputs Q."""

    def __init__(self, settings: ReplayQSettings, env: EnvSpec) -> None:
        super().__init__()
        self.torso = Torso(settings, env)
        self.advantage_head = build_head(self.torso.size, settings.hidden, env.action_count)
        self.value_head = build_head(self.torso.size, settings.hidden, 1) if settings.dueling else None

    def compute_q(self, features: Tensor) -> Tensor:
        """Map torso features [..., size] to Q-values [..., action]."""
        advantages = self.advantage_head(features)
        if self.value_head is None:
            return advantages
        return self.value_head(features) + advantages - advantages.mean(-1, keepdim=True)

    def forward(self, steps: Step, state: Any, burn_in: Step | None = None) -> Tensor:
        """Return Q [time, sequence, action]. `burn_in` only updates `state`, without gradients."""
        if burn_in is not None:
            with torch.no_grad():
                _, state = self.torso.unroll(burn_in, state)
        features, _ = self.torso.unroll(steps, state)
        return self.compute_q(features)


class ReplayQAgent(Agent):
    """ε-greedy Q-learning from replayed sequences, which have length 1 if there is no working memory.

    A subclass can override `advised`, `rewards` and `allowed`.

    Args:
        settings: The agent's settings.
        context: The env spec, env count, device and seed.

    Attributes:
        online: The Q-network that acts and is trained.
        target: The target network.
        replay: The stored steps.
        sequences: The sequences in `replay`, with their priorities and memory states.

    Raises:
        InputError: If `burn_in` is not less than `sequence`, or `replay` is too small for the envs.
    """

    Settings = ReplayQSettings
    settings: ReplayQSettings
    replay: Replay

    def __init__(self, settings: ReplayQSettings, context: Context) -> None:
        super().__init__(settings, context)
        env_count = context.env_count
        self.online = QNetwork(settings, context.env).to(context.device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        torso = self.online.torso
        self.uses_pose = torso.uses_pose
        self.network_optimizer = ClippedAdam(self.online.parameters(), settings)
        self.replay = Replay(context.env, settings.replay, poses=self.uses_pose)
        self.memory_tracker = MemoryStateTracker(torso, env_count)

        length = settings.sequence or (_DEFAULT_SEQUENCE_LENGTH if self._has_memory_state else 1)
        burn_in = settings.burn_in if self._has_memory_state else 0
        if burn_in >= length:
            raise InputError(f"agent.burn_in must be < agent.sequence={length}, got {burn_in}")
        min_capacity = 2 * env_count * (length + burn_in + self.replay.stack)
        if settings.replay < min_capacity:
            raise InputError(
                f"agent.replay must be >= {min_capacity} with env.count={env_count}, got {settings.replay}"
            )
        self.sequences = SequenceReplayBuffer(self.replay, length, burn_in, env_count, torso.memory.initial)

    @property
    def _has_memory_state(self) -> bool:
        return self.memory_tracker.state is not None

    def initial(self, count: int) -> Any:
        return {
            "memory": self.online.torso.memory.initial(count),
            "action_repeat": init_action_repeat_state(count),
        }

    def act(self, step: Step, carry: Any, mode: Mode) -> Decision:
        torso_step = self._preprocess_step(step)
        features, memory_reads, next_state = self.online.torso(torso_step, carry["memory"])
        advised_values, advised_reads = self.advised(step, self.online.compute_q(features), mode)
        values = advised_values.cpu().numpy()
        action, repeat_state = select_epsilon_greedy(
            values, carry["action_repeat"], self.settings, self.steps, mode
        )
        if mode.training and self._has_memory_state:
            self.memory_tracker.act_cache.put(
                step, TorsoPass(torso_step, carry["memory"], features, next_state)
            )
        return Decision(
            action,
            carry={"memory": next_state, "action_repeat": repeat_state},
            values=values,
            reads=memory_reads | advised_reads if mode.evidence else {},
        )

    def observe(self, step: Step, decision: Decision, outcome: Step) -> None:
        state = None
        if self._has_memory_state:
            torso = self.online.torso
            state = self.memory_tracker.advance_state(torso, step, self._preprocess_step).state
        self.replay.write(step, decision.action, self._preprocess_step(outcome))
        self.sequences.write(step, state)

    def learn(self) -> dict[str, float]:
        settings = self.settings
        metrics = {}
        update_count = self.due(settings.update_every, settings.learn_from)
        updates_per_sample = 1 if self._has_memory_state else _MAX_UPDATES_PER_SAMPLE
        for completed_count in range(0, update_count, updates_per_sample):
            metrics = self._run_updates(min(updates_per_sample, update_count - completed_count))
        if self.due(settings.target_every):
            self.target.load_state_dict(self.online.state_dict())
        return metrics

    def advised(self, step: Step, values: Tensor, mode: Mode) -> tuple[Tensor, dict[str, Read]]:
        """Return the action values for ε-greedy selection. Override it to mix in another memory's values.

        Args:
            step: The current step.
            values: The online network's Q-values, shape [env, action].
            mode: As in `act`.

        Returns:
            Action values [env, action], and reads to add to `Decision.reads`.
        """
        return values, {}

    def rewards(self, ids: np.ndarray) -> np.ndarray:
        """Return the training rewards of the actions at the stored steps `ids`. Override it to shape them."""
        return self.replay.get("reward", ids)

    def allowed(self, ids: np.ndarray) -> np.ndarray | None:
        """Return a mask [*ids.shape, action] of the actions that a TD target may select, or None for all."""
        return None

    def _preprocess_step(self, step: Step) -> Step:
        """Apply `reward_clip` and `cut_at_failure`, which a memory must see in both `act` and replay."""
        reward = clip_rewards(step.reward, self.settings.reward_clip)
        terminal = step.terminal | step.failure if self.settings.cut_at_failure else step.terminal
        return dataclasses.replace(step, reward=reward, terminal=terminal)

    def _run_updates(self, update_count: int = 1) -> dict[str, float]:
        """Take `update_count` gradient steps, whose minibatches and targets are prepared together."""
        settings = self.settings
        batch_size = max(settings.batch // self.sequences.length, 1)  # in sequences
        sequence_count = update_count * batch_size
        batch = self.sequences.sample(self.rng, sequence_count, settings.horizon, self.context.device)
        compute_taken_q, targets, mask = self.prepare_td_batch(batch)
        loss_weights = self._compute_loss_weights(batch.weights.reshape(update_count, batch_size), mask)
        minibatch_q = []
        for start in range(0, sequence_count, batch_size):
            minibatch = slice(start, start + batch_size)
            q = compute_taken_q(minibatch)
            losses = nn.functional.huber_loss(q, targets[:, minibatch], reduction="none")
            loss = (loss_weights[:, minibatch] * losses).sum()
            gradient_norm = self.network_optimizer.minimize(loss, self.steps)
            minibatch_q.append(q.detach())
        q = torch.cat(minibatch_q, 1)
        if settings.priority:
            self._update_priorities(batch.slots, (q - targets).cpu().numpy(), mask)
        return {
            "loss/td": loss.item(),
            "loss/gradient_norm": gradient_norm.item(),
            "value/mean": float(q.cpu().numpy()[mask].mean()),
        }

    def _compute_loss_weights(self, priorities: np.ndarray, mask: np.ndarray) -> Tensor:
        """Return importance weights [time, sequence], divided by each minibatch's number of valid steps.

        `priorities` has shape [minibatch, sequence in minibatch].
        """
        weights = (priorities / priorities.min(1, keepdims=True)) ** -self.settings.importance
        weights /= mask.reshape(-1, *priorities.shape).sum((0, 2))[:, None]
        return self.tensor(np.where(mask, weights.ravel(), 0).astype(np.float32))

    def _update_priorities(self, slots: np.ndarray, td_errors: np.ndarray, mask: np.ndarray) -> None:
        errors = np.where(mask, np.abs(td_errors), 0)
        max_term = _MAX_ERROR_WEIGHT * errors.max(0)
        mean_term = (1 - _MAX_ERROR_WEIGHT) * errors.sum(0) / mask.sum(0)
        priorities = (max_term + mean_term + _PRIORITY_EPSILON) ** self.settings.priority
        self.sequences.update_priorities(slots, priorities)

    def prepare_td_batch(self, batch: SequenceBatch) -> tuple[Callable[[slice], Tensor], Tensor, np.ndarray]:
        """Compute the n-step TD targets of `batch`.

        Returns:
            A function from a slice of the sequences to the online Q-values of the actions taken, the
            targets, and a mask that is False after the end of an episode. Each has shape [time, sequence].
            Without a working memory, the function uses the weights at the time of its call.
        """
        settings, replay = self.settings, self.replay
        ids = batch.ids[: self.sequences.length]
        rewards, discounts, next_ids = replay.returns(ids, settings.horizon, settings.discount, self.rewards)
        online_q = None
        if batch.state is None:  # without a memory, the steps between `ids` and `next_ids` are not needed
            next_steps = replay.steps(next_ids)
            with torch.no_grad():
                next_target_q = self.target(next_steps, None)
                next_selector_q = self.online(next_steps, None) if settings.double else next_target_q
        else:
            steps = replay.steps(batch.ids)
            burn_in = replay.steps(batch.burn_in) if len(batch.burn_in) else None
            online_q = self.online(steps, batch.state, burn_in)
            next_times = (batch.ids == next_ids[:, None]).argmax(1)
            next_index = next_times, np.arange(ids.shape[1])
            next_target_q = self.target(steps, batch.state, burn_in)[next_index]
            next_selector_q = online_q.detach()[next_index] if settings.double else next_target_q
        allowed = self.allowed(next_ids)
        if allowed is not None:
            next_selector_q = next_selector_q.where(self.tensor(allowed), -torch.inf)
        next_values = next_target_q.gather(2, next_selector_q.argmax(2, keepdim=True))[..., 0]
        targets = self.tensor(rewards) + self.tensor(discounts) * next_values
        actions = self.tensor(replay.get("action", ids).astype(np.int64))[..., None]

        def compute_taken_q(minibatch: slice) -> Tensor:
            if online_q is None:
                q = self.online(replay.steps(ids[:, minibatch]), None)
            else:
                q = online_q[: len(ids), minibatch]
            return q.gather(2, actions[:, minibatch])[..., 0]

        return compute_taken_q, targets, next_ids != ids
