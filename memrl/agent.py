"""The agent interface, and the values that pass between an agent and the training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from memrl.buffers.replay_buffer import Replay
from memrl.memory.base import Read
from memrl.settings import BaseSettings
from memrl.step import EnvSpec, Step
from memrl.utils.part import Part


@dataclass
class AgentSettings(BaseSettings):
    """Base class of agent settings. Declare fields with `memrl.setting`."""


@dataclass(frozen=True)
class Context:
    """The properties of the run that an agent's constructor receives.

    Attributes:
        env: The env's observation layout, action space and optional features.
        env_count: Number of parallel training envs.
        device: Device for the agent's modules and tensors.
        seed: Seed of `Agent.rng`.
    """

    env: EnvSpec
    env_count: int
    device: torch.device
    seed: int


@dataclass(frozen=True)
class Mode:
    """The options of one call of `Agent.act`.

    Attributes:
        rng: Generator for all randomness in action selection.
        training: True during training. When it is False, `act` must not modify the agent.
        evidence: Whether the caller needs `Decision.reads`.
        allowed: Action mask set by a shield, bool [env, action]. The agent must select an allowed action.
    """

    rng: np.random.Generator
    training: bool
    evidence: bool = False
    allowed: np.ndarray | None = None


@dataclass(frozen=True)
class Decision:
    """The result of `Agent.act`.

    Attributes:
        action: One action per env, shape [env, *action_shape].
        carry: The per-episode state to pass to the next `act`.
        values: Action values or probabilities, shape [env, action].
        reads: The memory reads behind the action, by memory name.
        allowed: The action mask that a shield applied, bool [env, action].
        cut: True for each env whose episode is to be truncated after this step, shape [env].
        expected_return: State values for the inspector, shape [env], if they are not the max of `values`.
    """

    action: np.ndarray
    carry: Any = None
    values: np.ndarray | None = None
    reads: dict[str, Read] = field(default_factory=dict)
    allowed: np.ndarray | None = None
    cut: np.ndarray | None = None
    expected_return: np.ndarray | None = None


class ActCache[T]:
    """Passes a result of the latest training `act` to `observe`, which then need not recompute it.

    It does not travel in the `Decision`, because a subclass may replace that. It is not saved in checkpoints.
    """

    def __init__(self) -> None:
        self._entry: tuple[np.ndarray, T] | None = None

    def put(self, step: Step, result: T) -> None:
        self._entry = step.id, result

    def pop(self, step: Step) -> T | None:
        """Return the result for `step`, or None if `act` did not see it, as in a recorded episode."""
        entry, self._entry = self._entry, None
        return entry[1] if entry and np.array_equal(entry[0], step.id) else None

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._entry = None


class Agent(Part, ABC):
    """Base class of agents. Training calls `act`, `observe` and `learn` once per step of the batched env.

    Per-episode state belongs in the carry: arrays or tensors whose first axis is the env, optionally nested
    in dicts, tuples and lists. memrl resets an env's carry when its episode starts, and evaluation uses a
    separate carry.

    Args:
        settings: An instance of `Settings`.
        context: The env spec, env count, device and seed.

    Attributes:
        Settings: The dataclass that declares the `agent.*` settings.
        action_spaces: The supported action space classes.
        uses_pose: Whether the agent receives `Step.pose`. A constructor may set it.
        env_count: The required number of envs, or None for any number.
        value_label: The inspector's label for `Decision.values`.
        replay: The buffer in which the inspector looks up `Read.sources`, if there is one.
        role: The label logged for episodes that end at the current step.
        rng: Generator for learning. Action selection uses `Mode.rng`.
        steps: Transitions observed, summed over envs. The training loop increments it.
    """

    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = (spaces.Discrete,)
    uses_pose = False
    env_count: ClassVar[int | None] = None
    value_label: ClassVar[str] = "value"

    replay: Replay | None = None
    role = "train"

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings
        self.context = context
        self.rng = np.random.default_rng(context.seed)
        self.steps = 0

    def initial(self, count: int) -> Any:
        """Return the carry at the start of an episode, for `count` envs."""
        return None

    @abstractmethod
    def act(self, step: Step, carry: Any, mode: Mode) -> Decision:
        """Select an action for each env. It is called with gradients disabled.

        Args:
            step: The current observation of each env.
            carry: `Decision.carry` of the previous step, reset to `initial` where `step.first`.
            mode: The random generator, and whether this is training or evaluation.

        Returns:
            The actions and the next carry.
        """

    def observe(self, step: Step, decision: Decision, outcome: Step) -> None:
        """Record one transition per env. Training data is written here and not in `act`.

        Args:
            step: The step at which the actions were selected.
            decision: The result of `act` at `step`.
            outcome: The resulting step. Where an episode ended, it contains the final observation.
        """

    def learn(self) -> dict[str, float]:
        """Run the updates that are due, and return metrics to log."""
        return {}

    def due(self, every: int, start: int = 0) -> int:
        """Return the number of updates that became due with the last batch of transitions.

        Args:
            every: Transitions per update, summed over envs.
            start: Transitions before the schedule starts.
        """
        steps_before = max(self.steps - self.context.env_count - start, 0)
        steps_after = max(self.steps - start, 0)
        return steps_after // every - steps_before // every

    def mask_step(self, step: Step) -> Step:
        """Return `step` as this agent receives it: without the pose, unless `uses_pose` is set."""
        return step if self.uses_pose or step.pose is None else replace(step, pose=None)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Convert `array` to a tensor on the agent's device. On the CPU they share memory."""
        return torch.as_tensor(array, device=self.context.device)
