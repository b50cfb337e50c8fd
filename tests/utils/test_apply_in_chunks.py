import pytest
import torch

from memrl.utils.torch_utils import apply_in_chunks


@pytest.mark.parametrize("batch_size", [0, 4, 9])
def test_apply_in_chunks_matches_single_batch_in_values_and_gradients(batch_size):
    layer = torch.nn.Linear(3, 2)
    inputs = torch.randn(batch_size, 3)
    actual, expected = apply_in_chunks(layer, inputs, 4), layer(inputs)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.square().sum(), layer.weight),
        torch.autograd.grad(expected.square().sum(), layer.weight),
    )
