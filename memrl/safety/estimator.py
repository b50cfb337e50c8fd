"""The base class of danger estimators, which label an agent's steps and shield its actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from memrl.agent import AgentSettings, Context, Decision, Mode
from memrl.buffers.replay_buffer import Replay
from memrl.errors import InputError
from memrl.memory.base import Read
from memrl.memory.episodic.knn_index import IndexName
from memrl.safety.failure_labeler import FailureLabeler
from memrl.settings import setting, structural_setting
from memrl.step import Step
from memrl.utils.part import Part

ActFunction = Callable[[Step, Any, Mode], Decision]

_STRICT_MARGIN = 0.02
_DANGER_TOLERANCE = 1e-4  # bounds the rounding error of a weighted mean of ones


@dataclass
class DangerSettings(AgentSettings):
    """Settings of the danger estimator and the shield. Add this as a base class of an agent's settings."""

    safety_distance: int = structural_setting(
        10, "Number of steps m before a failure that are labeled critical", low=1, high=1000
    )
    danger_decay: float = structural_setting(
        0.9, "Per-step decay of the danger label before a failure", low=0.01, high=1
    )
    shield: bool = setting(True, "Mask dangerous actions, for both greedy and random choices")
    shield_margin: float | None = setting(
        None,
        "Allowed danger, as a fraction of the range from the safest action's danger to 1; null for automatic",
        low=0,
        high=1,
    )
    danger_neighbours: int = setting(8, "Danger DND: nearest entries that a read averages", low=1, high=2048)
    danger_key_size: int = structural_setting(64, "Danger DND: maximum key dimension", low=1, high=65_536)
    danger_capacity: int = structural_setting(
        50_000, "Danger DND: maximum number of entries per action", low=1
    )
    index: IndexName = setting(
        "auto",
        "DND: k-NN index: exact, ivf, torch, faiss_gpu, or auto for exact and then ivf",
        resumable=True,
    )


class DangerEstimator(Part, ABC):
    """Estimates the danger of each action, in [0, 1], and masks the dangerous ones.

    Args:
        settings: The agent's settings.
        context: The run's context.
        replay: The agent's replay buffer, from which the observations of labeled steps are read.

    Raises:
        InputError: If the env reports no failures, or `replay` is too small for `safety_distance`.
    """

    def __init__(self, settings: DangerSettings, context: Context, replay: Replay) -> None:
        if not context.env.has_failure:
            raise InputError(
                "this agent learns from failures, and this env reports none. With env=gym, set a rule: "
                "env.failure=termination, termination_without_reward, 'reward<X' or info:KEY. "
                "Atari needs a game with lives, and doom_maze needs env.task=hazard"
            )
        min_capacity = 2 * context.env_count * (settings.safety_distance + replay.stack)
        if replay.capacity < min_capacity:
            raise InputError(
                f"the replay capacity must be >= {min_capacity} with agent.safety_distance="
                f"{settings.safety_distance} and env.count={context.env_count}, got {replay.capacity}"
            )
        self.settings = settings
        self.context = context
        self.replay = replay
        self.labeler = FailureLabeler(context.env_count, settings.safety_distance, settings.danger_decay)
        self.steps = 0
        self.positive_reward_steps = 0

    @abstractmethod
    def read(self, observations: np.ndarray, evidence: bool = False) -> Read:
        """Estimate the dangers of a batch of observations.

        Args:
            observations: [batch, *observation_shape].
            evidence: Whether to include the details of the retrieved entries, if there are any.

        Returns:
            A `Read` whose `value` is [batch, action].
        """

    @abstractmethod
    def write(self, ids: np.ndarray, dangers: np.ndarray) -> None:
        """Store the danger labels of the actions taken at the steps `ids`."""

    def update(self, rng: np.random.Generator) -> dict[str, float]:
        """Take one gradient step and return its metrics. A nonparametric estimator does nothing."""
        return {}

    def update_target(self) -> None:
        """Copy the online network to the target network. A nonparametric estimator does nothing."""

    def observe(self, step: Step, outcome: Step) -> np.ndarray:
        """Label and store the steps whose outcome is now known. Call this after writing to the replay buffer.

        Args:
            step: The steps at which the agent acted.
            outcome: The resulting steps.

        Returns:
            The IDs of the steps that this call labeled critical.
        """
        self.steps += len(step.id)
        self.positive_reward_steps += int((outcome.reward > 0).sum())
        ids, dangers = self.labeler.label_steps(step, outcome)
        self.write(ids, dangers)
        return ids[dangers > 0]

    @property
    def margin(self) -> float:
        """The shield's margin: `shield_margin` if it is set, and otherwise chosen from the reward density."""
        if self.settings.shield_margin is not None:
            return self.settings.shield_margin
        if self.positive_reward_steps > self.steps / 2:
            return _STRICT_MARGIN  # survival is rewarded, so caution costs no return
        # With sparse rewards, a strict shield would stop all progress. Block only the failing step itself,
        # because the steps before it may lie on the path to the goal.
        return min(self.settings.danger_decay, 1 - 2 * _STRICT_MARGIN) + _STRICT_MARGIN

    def compute_action_mask(self, dangers: np.ndarray) -> np.ndarray | None:
        """Return which actions of `dangers` [..., action] are allowed, or None if the shield is off.

        The safest action is always allowed.
        """
        if not self.settings.shield:
            return None
        min_danger = dangers.min(-1, keepdims=True)
        return dangers <= min_danger + self.margin * np.maximum(1 - min_danger, _DANGER_TOLERANCE)

    def guard(self, act: ActFunction, step: Step, carry: Any, mode: Mode) -> Decision:
        """Call `act` with the shield's action mask in `mode.allowed`.

        Args:
            act: The agent's unshielded `act` method.
            step: Passed to `act`.
            carry: Passed to `act`.
            mode: Passed to `act`, with `allowed` replaced.

        Returns:
            The decision of `act`, with `allowed` set and a read named `danger` added.

        Raises:
            InputError: If `act` chooses a blocked action.
        """
        read = replace(self.read(step.observation, mode.evidence), shield_margin=self.margin)
        allowed = self.compute_action_mask(read.value.cpu().numpy())
        decision = act(step, carry, replace(mode, allowed=allowed))
        if allowed is not None and not allowed[np.arange(len(allowed)), decision.action].all():
            raise InputError("a shielded agent chose a blocked action; its `act` must respect `mode.allowed`")
        return replace(decision, reads=decision.reads | {"danger": read}, allowed=allowed)
