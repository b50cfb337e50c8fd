import math

import pytest
import torch
from helpers.episodic import make_two_entry_dnd


@pytest.mark.parametrize(
    ("kernel", "near_weight", "far_weight"),
    [
        ("inverse", 1 / 1.5, 1 / 4.5),
        ("gaussian", math.exp(-2), math.exp(-8)),
        ("relative", math.exp(-1 / 1.5), math.exp(-2 / 1.5)),
        ("mean", 1, 1),
        (lambda squared_distances, delta: squared_distances.log(), 1, 4),
    ],
)
@pytest.mark.parametrize("neighbours", [2, 5])
def test_kernel_weights_match_formula(kernel, near_weight, far_weight, neighbours):
    memory = make_two_entry_dnd(kernel=kernel, delta=0.5, neighbours=neighbours)
    expected = (10 * near_weight + 20 * far_weight) / (near_weight + far_weight)
    assert memory([[0.0, 0.0]]).item() == pytest.approx(expected)


@pytest.mark.parametrize("kernel", ["inverse", "gaussian", "relative"])
def test_kernel_gradients_are_finite_for_empty_action_and_zero_distance(kernel):
    memory = make_two_entry_dnd(actions=2, kernel=kernel)
    query = torch.tensor([[1.0, 0.0]], requires_grad=True)
    memory(query).sum().backward()
    memory.apply_gradients(0.1)
    assert query.grad.isfinite().all()
    assert memory.keys[0, :2].isfinite().all()
    assert memory.sizes == [2, 0]
