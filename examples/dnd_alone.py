"""The DND in a plain torch training loop. Gradients through its reads train the key encoder.

python examples/dnd_alone.py
"""

import torch
from torch import Tensor

import memrl


def sample_batch(batch_size: int) -> tuple[Tensor, Tensor]:
    """Return features and labels. A label is 1 if the first two features have the same sign."""
    features = torch.randn(batch_size, 16)
    return features, (features[:, 0] * features[:, 1] > 0).float()


def train_and_evaluate(learning_rate: float, seed: int = 0, updates: int = 400) -> float:
    """Train an encoder and a DND, and return their accuracy on new samples."""
    torch.manual_seed(seed)
    encoder = torch.nn.Linear(16, 4)
    memory = memrl.DND(key_size=4, capacity=512, neighbours=16, delta=0.1)
    optimizer = torch.optim.Adam(encoder.parameters(), learning_rate)
    for _ in range(updates):
        features, labels = sample_batch(64)
        keys = encoder(features)
        # Read before writing, or each key would be its own nearest neighbour.
        loss = (memory(keys, 0) - labels).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        memory.apply_gradients(learning_rate)  # updates the retrieved keys and values
        memory.write(keys, labels)  # at capacity, evicts the least recently used entries

    memory.eval()
    features, labels = sample_batch(1000)
    predictions = memory(encoder(features), 0).round()
    return (predictions == labels).float().mean().item()


if __name__ == "__main__":
    learned_accuracy = train_and_evaluate(learning_rate=0.02)
    random_accuracy = train_and_evaluate(learning_rate=0)
    print(f"learned keys: {learned_accuracy:.0%}; random keys: {random_accuracy:.0%}")
