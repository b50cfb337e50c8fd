"""Discounted sums, n-step returns and advantages along trajectories."""

from typing import Any

import numpy as np


def compute_discounted_sums(
    values: np.ndarray | list[float], discounts: np.ndarray | list[float]
) -> np.ndarray:
    """Compute `sums[t] = values[t] + discounts[t] * sums[t + 1]`, with a sum of 0 after the last step.

    Args:
        values: Shape [time, ...]. A list of floats is faster than a one-dimensional array.
        discounts: Same shape as `values`; 0 where an episode ends.

    Returns:
        The sums, in the promoted dtype of the arguments.
    """
    reversed_sums = []
    next_sum: Any = 0.0
    for value, discount in zip(values[::-1], discounts[::-1], strict=True):
        next_sum = value + discount * next_sum
        reversed_sums.append(next_sum)
    return np.array(reversed_sums[::-1])


def compute_n_step_returns(
    rewards: np.ndarray, next_values: np.ndarray, n: int, discount: float
) -> np.ndarray:
    """Compute Σ_{j<n} γ^j r_{t+j} + γ^n V(s_{t+n}) for each step t of one trajectory.

    Args:
        rewards: r_t, shape [time].
        next_values: V(s_{t+1}), or 0 if that state is terminal, shape [time].
        n: Number of rewards before bootstrapping. It is shortened near the end of the trajectory.
        discount: γ.

    Returns:
        float64 returns, shape [time].
    """
    length = len(rewards)
    # The extra element is the empty sum after the last step.
    rewards_to_go = compute_discounted_sums([*rewards.tolist(), 0.0], [discount] * (length + 1))
    starts = np.arange(length)
    ends = np.minimum(starts + n, length)
    return rewards_to_go[starts] + discount ** (ends - starts) * (next_values[ends - 1] - rewards_to_go[ends])


def compute_gae(td_errors: np.ndarray, is_last: np.ndarray, discount: float, gae_lambda: float) -> np.ndarray:
    """Compute generalized advantage estimates, Σ_j (γλ)^j δ_{t+j} (Schulman et al. 2016).

    Args:
        td_errors: One-step TD errors δ, shape [time, env].
        is_last: True where the episode terminated or was truncated, shape [time, env].
        discount: γ.
        gae_lambda: λ.

    Returns:
        Advantages with the shape and dtype of `td_errors`.
    """
    discounts = np.where(is_last, 0.0, discount * gae_lambda)
    return compute_discounted_sums(td_errors, discounts).astype(td_errors.dtype)
