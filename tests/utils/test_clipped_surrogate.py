import pytest
import torch

from memrl.utils.losses import compute_clipped_surrogate


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected"), [(2.0, 1, 1.2), (2.0, -1, -2), (0.5, 1, 0.5), (0.5, -1, -0.8)]
)
def test_compute_clipped_surrogate_clips_only_improvements(ratio, advantage, expected):
    objective = compute_clipped_surrogate(torch.tensor([ratio]), torch.tensor([advantage]), clip=0.2)
    assert objective.item() == pytest.approx(expected)
