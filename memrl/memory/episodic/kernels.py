"""DND kernels. Each maps squared distances [..., neighbour] and δ to log k."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

Kernel = Callable[[Tensor, float], Tensor]
KernelName = Literal["inverse", "gaussian", "relative", "mean"]


def compute_inverse_logits(squared_distances: Tensor, delta: float) -> Tensor:
    """k = 1 / (d² + δ), the kernel of Neural Episodic Control."""
    return -torch.log(squared_distances + delta)


def compute_gaussian_logits(squared_distances: Tensor, delta: float) -> Tensor:
    """k = exp(-d² / δ)."""
    return -squared_distances / delta


def compute_relative_logits(squared_distances: Tensor, delta: float) -> Tensor:
    """k = exp(-d / (d_nearest + δ)), which is insensitive to the scale of the keys."""
    distances = squared_distances.clamp(min=1e-24).sqrt()  # the gradient of sqrt is infinite at 0
    return -distances / (distances.amin(-1, keepdim=True) + delta)


def compute_uniform_logits(squared_distances: Tensor, delta: float) -> Tensor:
    """k = 1, the unweighted mean of Model-Free Episodic Control."""
    return torch.zeros_like(squared_distances)


KERNELS: dict[str, Kernel] = {
    "inverse": compute_inverse_logits,
    "gaussian": compute_gaussian_logits,
    "relative": compute_relative_logits,
    "mean": compute_uniform_logits,
}


def compute_kernel_weights(kernel: Kernel, squared_distances: Tensor, found: Tensor, delta: float) -> Tensor:
    """Compute w_i = k_i / Σ_j k_j over the last axis. The weight is 0 wherever the mask `found` is False."""
    if found.all():
        return kernel(squared_distances, delta).softmax(-1)
    limits = torch.finfo(squared_distances.dtype)
    logits = kernel(squared_distances.masked_fill(~found, limits.max**0.5), delta)
    return logits.masked_fill(~found, limits.min).softmax(-1) * found
