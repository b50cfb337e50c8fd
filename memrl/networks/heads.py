"""Output heads for policies and value functions, and their initialization."""

from torch import nn

_OUTPUT_WEIGHT_SCALE = 0.01


def init_kaiming(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    """Apply Kaiming initialization for ReLU to `layer`, zero its bias, and return it.

    torch's default initialization shrinks the activations at each layer, which attenuates weak cues.
    """
    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def build_head(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    """Build an MLP with initial outputs near 0. It has one hidden layer, or none if `hidden_size` is 0."""
    hidden_layers = [init_kaiming(nn.Linear(input_size, hidden_size)), nn.ReLU()] if hidden_size else []
    output_layer = nn.Linear(hidden_size or input_size, output_size)
    init_kaiming(output_layer)
    output_layer.weight.detach().mul_(_OUTPUT_WEIGHT_SCALE)
    return nn.Sequential(*hidden_layers, output_layer)
