import math

import pytest
import torch

from memrl.utils.losses import compute_info_nce


def test_info_nce_matches_literal_value():
    loss = compute_info_nce(torch.eye(2), torch.eye(2), 0.5)
    assert loss.item() == pytest.approx(math.log(1 + math.exp(-2)))
