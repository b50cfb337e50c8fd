"""Loss functions that several learners share."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def compute_info_nce(anchors: Tensor, positives: Tensor, temperature: float) -> Tensor:
    """Compute the symmetric InfoNCE loss, with the other pairs in the batch as negatives.

    Args:
        anchors: Shape [batch, size].
        positives: The positive example of each anchor, shape [batch, size].
        temperature: Divisor of the dot products.
    """
    logits = anchors @ positives.T / temperature
    labels = torch.arange(len(logits), device=logits.device)
    return (cross_entropy(logits, labels) + cross_entropy(logits.T, labels)) / 2


def compute_clipped_surrogate(ratios: Tensor, advantages: Tensor | float, clip: float) -> Tensor:
    """Compute PPO's objective L^CLIP (Schulman et al. 2017), which is to be maximized.

    Args:
        ratios: π(a|s) / π_old(a|s).
        advantages: Broadcastable to `ratios`.
        clip: ε. Ratios are clipped to [1 - ε, 1 + ε].
    """
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages).mean()
