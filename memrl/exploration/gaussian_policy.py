"""A tanh-Gaussian exploration policy, trained by policy gradient."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal

from memrl.utils.losses import compute_clipped_surrogate
from memrl.utils.part import Part

_LOG_STD_MIN = -2.0
_LOG_STD_MAX = 1.0
_RATIO_CLIP = 0.2  # applies when one batch is used for several updates
_MAX_LOG_RATIO = 20  # prevents overflow in exp


class GaussianPolicy(Part):
    """The policy π_ω, which samples u from a diagonal Gaussian. The action is tanh(u).

    Args:
        sizes: The state size, followed by the hidden layer sizes.
        action_size: Dimension of an action.
        learning_rate: Adam learning rate.
        device: Device for the network.
    """

    def __init__(
        self, sizes: Sequence[int], action_size: int, learning_rate: float, device: torch.device
    ) -> None:
        hidden_layers: list[nn.Module] = []
        for input_size, output_size in itertools.pairwise(sizes):
            hidden_layers += [nn.Linear(input_size, output_size), nn.Tanh()]
        self.network = nn.Sequential(*hidden_layers, nn.Linear(sizes[-1], 2 * action_size)).to(device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), learning_rate, fused=True)

    def compute_mean_and_std(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the standard deviation of u, each of shape [batch, action_size]."""
        mean, std_logits = self.network(states).chunk(2, dim=1)
        log_std = _LOG_STD_MIN + (_LOG_STD_MAX - _LOG_STD_MIN) * std_logits.sigmoid()
        return mean, log_std.exp()

    def sample_pre_tanh(self, states: Tensor, rng: np.random.Generator) -> np.ndarray:
        """Sample u, before tanh, with shape [batch, action_size]."""
        mean, std = (tensor.cpu().numpy() for tensor in self.compute_mean_and_std(states))
        return mean + std * rng.standard_normal(mean.shape, np.float32)

    def run_gradient_steps(
        self, states: Tensor, samples: Tensor, advantages: Sequence[Tensor | float]
    ) -> float:
        """Take one gradient step for each element of `advantages`.

        The first step follows the exact policy gradient, mean A ∇ log π(u|s). Later steps clip the
        probability ratio, as PPO does.

        Args:
            states: Shape [batch, state_size].
            samples: The u sampled at `states`, shape [batch, action_size].
            advantages: For each gradient step, a tensor of shape [batch] or a scalar.

        Returns:
            The mean standard deviation before the last step.
        """
        old_log_prob = None
        for advantage in advantages:
            distribution = Normal(*self.compute_mean_and_std(states))
            log_prob = distribution.log_prob(samples).sum(1)
            if old_log_prob is None:
                old_log_prob = log_prob.detach()
            ratio = (log_prob - old_log_prob).clamp(max=_MAX_LOG_RATIO).exp()
            loss = -compute_clipped_surrogate(ratio, advantage, _RATIO_CLIP)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return distribution.scale.mean().item()
