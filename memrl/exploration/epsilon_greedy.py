"""ε-greedy action selection, in which a random action may be repeated for several steps."""

from dataclasses import dataclass

import numpy as np

from memrl.agent import AgentSettings, Mode
from memrl.errors import InputError
from memrl.settings import setting, structural_setting

# For each env: the last random action, and the number of steps for which it is still repeated.
ActionRepeatState = tuple[np.ndarray, np.ndarray]

_ZIPF_EXPONENT = 2


@dataclass
class EpsilonSettings(AgentSettings):
    """The ε schedule, and the duration of random actions."""

    epsilon_start: float = structural_setting(
        1.0, "Initial probability ε of a random action, until epsilon_from", low=0, high=1
    )
    epsilon: float = structural_setting(
        0.001, "Final probability ε of a random action, from epsilon_until", low=0, high=1
    )
    epsilon_from: int = structural_setting(5_000, "Step at which the linear decay of ε starts", low=0)
    epsilon_until: int = structural_setting(25_000, "Step at which the linear decay of ε ends", low=0)
    eval_epsilon: float = setting(0.001, "Probability of a random action in evaluation", low=0, high=1)
    hold: int = setting(1, "Maximum duration of a random action in steps; durations are Zipf(2)", low=1)

    def __post_init__(self) -> None:
        if self.epsilon_from > self.epsilon_until:
            raise InputError(
                f"agent.epsilon_from must be <= agent.epsilon_until={self.epsilon_until}, "
                f"got {self.epsilon_from}"
            )

    def get_epsilon(self, steps: int) -> float:
        """Return the training ε after `steps` transitions."""
        if steps >= self.epsilon_until:
            return self.epsilon
        return float(
            np.interp(steps, [self.epsilon_from, self.epsilon_until], [self.epsilon_start, self.epsilon])
        )


def init_action_repeat_state(env_count: int) -> ActionRepeatState:
    return np.zeros(env_count, np.int64), np.zeros(env_count, np.int64)


def select_epsilon_greedy(
    values: np.ndarray, repeat_state: ActionRepeatState, settings: EpsilonSettings, steps: int, mode: Mode
) -> tuple[np.ndarray, ActionRepeatState]:
    """Select ε-greedy actions, breaking ties at random.

    Args:
        values: Action values, shape [env, action].
        repeat_state: The state returned by the previous call.
        settings: The ε schedule.
        steps: Transitions so far, which determines ε in training.
        mode: Provides the generator, the action mask, and whether to use `eval_epsilon`.

    Returns:
        The actions [env] and the next repeat state.
    """
    rng = mode.rng
    env_count = len(values)
    epsilon = settings.get_epsilon(steps) if mode.training else settings.eval_epsilon
    allowed = np.ones(values.shape, bool) if mode.allowed is None else mode.allowed
    is_best = allowed & (values == values.max(1, keepdims=True, where=allowed, initial=-np.inf))
    greedy_action = (is_best + rng.random(values.shape)).argmax(1)

    random_action, remaining_steps = repeat_state
    # Stop repeating an action once it is masked.
    remaining_steps = np.where(allowed[np.arange(env_count), random_action], remaining_steps, 0)
    starts_repeat = (remaining_steps == 0) & (rng.random(env_count) < epsilon)
    if starts_repeat.any():
        rank_among_allowed = rng.integers(allowed.sum(1, keepdims=True))
        sampled_action = (allowed.cumsum(1) > rank_among_allowed).argmax(1)
        duration = np.minimum(rng.zipf(_ZIPF_EXPONENT, env_count), settings.hold)
        random_action = np.where(starts_repeat, sampled_action, random_action)
        remaining_steps = np.where(starts_repeat, duration, remaining_steps)
    action = np.where(remaining_steps > 0, random_action, greedy_action)
    return action, (random_action, np.maximum(remaining_steps - 1, 0))
