import copy

import pytest
import torch

from memrl.checkpoint.serialization import restore_state, serialize_state
from memrl.learners.ddpg import ActorCritic, DDPGSettings
from memrl.networks.fused_mlp import FusedMLP
from memrl.utils.torch_utils import collect_weights

CPU = torch.device("cpu")
SIZES = [3, 5, 2]


def take_gradient_step(network, x):
    activations = network.compute_activations(x.to(network.weights))
    network.run_adam_step(activations, activations[-1], learning_rate=0.1)


def copy_through_checkpoint(network):
    return restore_state(FusedMLP(SIZES, CPU), *serialize_state(network), CPU)


def copy_through_float64(network):
    return copy.deepcopy(network).double().float()


@pytest.mark.parametrize("make_copy", [copy.deepcopy, copy_through_checkpoint, copy_through_float64])
def test_fused_mlp_copy_trains_like_original(make_copy):
    """This fails if the layers of the copy are not views of its weights."""
    x = torch.randn(8, 3)
    original = FusedMLP(SIZES, CPU)
    take_gradient_step(original, x)
    duplicate = make_copy(original)
    for network in original, duplicate:
        take_gradient_step(network, x)
    torch.testing.assert_close(duplicate.state_dict(), original.state_dict(), atol=0, rtol=0)
    assert torch.equal(duplicate(x), original(x))


def test_fused_mlp_output_is_not_tracked_by_autograd():
    assert not FusedMLP(SIZES, CPU)(torch.randn(8, 3)).requires_grad


def test_collect_weights_finds_fused_mlp_weights():
    weights = collect_weights(ActorCritic(3, 2, DDPGSettings(), CPU))
    assert {name: weight.requires_grad for name, weight in weights.items()} == {
        "actor.weights": True,
        "critic.weights": True,
        "target_actor.weights": False,
        "target_critic.weights": False,
    }
