import numpy as np
import pytest
import torch
from torch import nn

from memrl.exploration.gaussian_policy import GaussianPolicy


def test_gaussian_policy_update_follows_policy_gradient():
    policy = GaussianPolicy([1], action_size=1, learning_rate=0.1, device=torch.device("cpu"))
    bias = policy.network[0].bias
    nn.init.zeros_(bias)
    policy.run_gradient_steps(torch.zeros(2, 1), samples=torch.tensor([[1.0], [3.0]]), advantages=[0.5])
    # σ = exp(-0.5). ∂ log π / ∂μ = u / σ², and ∂ log π / ∂ log σ = u² / σ² - 1, which the head scales by 3/4.
    assert bias.grad.tolist() == pytest.approx([-0.5 * 2 * np.e, -0.375 * (5 * np.e - 1)])
    assert bias.tolist() == pytest.approx([0.1, 0.1])
