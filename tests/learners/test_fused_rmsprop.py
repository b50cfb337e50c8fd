import torch

from memrl.learners.optimizers import FusedRMSprop


def test_fused_rmsprop_matches_torch_rmsprop():
    networks = [torch.nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last) for _ in range(2)]
    networks[1].load_state_dict(networks[0].state_dict())
    batches = torch.randn(20, 5, 2, 4, 4)
    for optimizer_class, network in zip((torch.optim.RMSprop, FusedRMSprop), networks, strict=True):
        optimizer = optimizer_class(network.parameters(), 0.01, alpha=0.95, eps=0.01)
        for batch in batches:
            optimizer.zero_grad()
            network(batch).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(networks[0].state_dict(), networks[1].state_dict())
