"""DDN-SDRL (Zhu, Wu, Fu and Liu 2019): Q-learning with rewards penalized by the danger of the next state."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from memrl.agent import Context, Decision, Mode
from memrl.errors import InputError
from memrl.learners.dqn import ReplayQAgent
from memrl.memory.working.factory import MemoryChoice
from memrl.safety.cache import DangerCache
from memrl.safety.memory import DangerMemory
from memrl.safety.network import DangerNetwork, DangerNetworkSettings
from memrl.settings import structural_setting
from memrl.step import Step

_CACHE_REFRESH_INTERVAL = 128  # env steps
_MAX_EFFECTIVE_HORIZON = 1000  # steps; caps 1 / (1 - γ)


@dataclass
class DDNSettings(DangerNetworkSettings):
    """Settings of `ddn_sdrl`."""

    base: Literal["dqn", "dueling_dqn", "drqn"] = structural_setting(
        "dqn", "Q-learning variant that learns the task: dqn, dueling_dqn or drqn"
    )
    danger: Literal["dnd", "network"] = structural_setting(
        "dnd", "Danger estimator: dnd, or network for a second Q-network"
    )
    penalty: float = structural_setting(0.1, "Weight η of the danger penalty, in reward units", low=0)
    failure_reward: float | None = structural_setting(
        None,
        "Reward r_T1 for a failure, in reward units; null for -η / (1 - γ), the worst total penalty",
        high=0,
    )
    reward_unit: float | None = structural_setting(
        None, "Scale of penalty and failure_reward; null for the running mean absolute reward", low=0
    )
    refresh: int = structural_setting(2, "Cached dangers recomputed per env step", low=0, high=64)
    cut_at_failure: bool = structural_setting(True, "End the return at a failure; must be true for ddn_sdrl")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.cut_at_failure:
            raise InputError("agent.cut_at_failure must be true, got false: a failure ends ddn_sdrl's return")
        if self.failure_reward is None and self.discount == 1:
            raise InputError("with agent.discount=1 the total penalty is unbounded; set agent.failure_reward")
        if self.penalty and self.failure_reward is not None and self.failure_reward >= -self.penalty:
            raise InputError(
                f"agent.failure_reward must be < -agent.penalty={-self.penalty}, got {self.failure_reward}: "
                "failing early would increase the return. With null, it never does"
            )
        if self.base == "dueling_dqn":
            self.dueling = True
        if self.base == "drqn" and self.memory.name == "none":
            self.memory = MemoryChoice.from_name("lstm", {})


class DDNSDRL(ReplayQAgent):
    """Safe Q-learning with a danger memory and a shield. Needs discrete actions, and an env with failures.

    Attributes:
        danger: The danger estimator, Q2 in the paper.
        danger_cache: The dangers of the steps in the replay buffer.
    """

    Settings = DDNSettings
    settings: DDNSettings

    def __init__(self, settings: DDNSettings, context: Context) -> None:
        super().__init__(settings, context)
        estimator_class = DangerMemory if settings.danger == "dnd" else DangerNetwork
        self.danger = estimator_class(settings, context, self.replay)
        self.danger_cache = DangerCache(self.danger)
        self.total_absolute_reward = 0.0
        self.total_step_cost = 0.0  # the magnitude of the negative rewards, excluding failures

    def act(self, step: Step, carry: Any, mode: Mode) -> Decision:
        return self.danger.guard(super().act, step, carry, mode)

    def observe(self, step: Step, decision: Decision, outcome: Step) -> None:
        super().observe(step, decision, outcome)
        rewards = self.replay.get("reward", step.id)
        self.total_absolute_reward += float(np.abs(rewards).sum())
        self.total_step_cost += float(np.maximum(-rewards[~outcome.failure], 0).sum())

        danger_read = decision.reads.get("danger")
        if danger_read is None:  # a recorded decision has only its action
            danger_read = self.danger.read(step.observation)
        self.danger_cache[outcome.id] = 0  # a placeholder until the next call
        self.danger_cache[step.id] = danger_read.value.cpu().numpy()
        critical_ids = self.danger.observe(step, outcome)
        truncated_ids = outcome.id[outcome.last & ~outcome.terminal]
        self.danger_cache.refresh_steps(np.append(critical_ids, truncated_ids))

    def learn(self) -> dict[str, float]:
        settings = self.settings
        metrics = {}
        for _ in range(self.due(settings.update_every, settings.learn_from)):
            metrics = self.danger.update(self.rng)
        if self.due(settings.target_every):
            self.danger.update_target()
        for _ in range(self.due(_CACHE_REFRESH_INTERVAL)):
            metrics |= self.danger_cache.refresh_sample(self.rng, _CACHE_REFRESH_INTERVAL * settings.refresh)
        return metrics | super().learn()

    def rewards(self, ids: np.ndarray) -> np.ndarray:
        """Return r - η mean_a Q2(s', a), or at a failure, r_T1 plus the env's reward if that is negative."""
        settings, replay = self.settings, self.replay
        reward_unit = settings.reward_unit
        if reward_unit is None:
            reward_unit = self.total_absolute_reward / self.steps
        failure_reward = settings.failure_reward
        if failure_reward is None:
            failure_reward = -settings.penalty / (1 - settings.discount)

        env_rewards = replay.get("reward", ids)
        next_ids = replay.get("next", ids)
        next_dangers = np.where(replay.get("terminal", ids), 0, self.danger_cache[next_ids].mean(-1))
        penalized_rewards = env_rewards - reward_unit * settings.penalty * next_dangers

        # A failure ends the return. If the episode continues, that must not avoid the cost of later steps.
        mean_step_cost = self.total_step_cost / self.steps
        future_cost = mean_step_cost / max(1 - settings.discount, 1 / _MAX_EFFECTIVE_HORIZON)
        avoided_costs = np.where(replay.get("next", next_ids) >= 0, future_cost, 0.0)
        failure_rewards = np.minimum(env_rewards, 0) + reward_unit * failure_reward - avoided_costs
        return np.where(replay.get("failure", ids), failure_rewards, penalized_rewards)

    def allowed(self, ids: np.ndarray) -> np.ndarray | None:
        """Return the shield's action mask at the steps `ids`, from the cached dangers."""
        return self.danger.compute_action_mask(self.danger_cache[ids])
