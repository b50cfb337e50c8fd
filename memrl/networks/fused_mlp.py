"""A small ReLU MLP with a manual backward pass and a built-in Adam optimizer.

At 64 units per layer, autograd's overhead is three times the cost of the arithmetic.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_OUTPUT_LAYER_BOUND = 3e-3  # initial actions and values are near 0 (Lillicrap et al. 2015)


class FusedMLP(nn.Module):
    """An MLP whose weights are one flat parameter, so that an Adam step or a Polyak update is one kernel.

    It runs no hooks, and autograd does not track its outputs. Train it with `compute_activations` and
    `run_adam_step`.

    Args:
        sizes: The input size, the hidden sizes and the output size.
        device: Device for the weights and the optimizer state.

    Attributes:
        weights: For each layer, its matrix [inputs, outputs] and then its bias, flattened.
        gradient: The gradient of the last `run_adam_step`, in the layout of `weights`.
        layers: The (matrix, bias) of each layer, as views of `weights`.
    """

    # The views are slots and not in `__dict__`, because a checkpoint or a deepcopy of `__dict__` would turn
    # them into independent copies.
    __slots__ = ("_adam_arguments", "_flat_weights", "_layer_gradients", "_transposed_matrices", "layers")

    gradient: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor
    updates: Tensor

    def __init__(self, sizes: Sequence[int], device: torch.device) -> None:
        super().__init__()
        self.sizes = tuple(sizes)
        bounds = [*(input_size**-0.5 for input_size in sizes[:-2]), _OUTPUT_LAYER_BOUND]
        blocks = [
            torch.empty(shape).uniform_(-bound, bound).ravel()
            for shape, bound in zip(self._get_block_shapes(), bounds, strict=True)
        ]
        self.weights = nn.Parameter(torch.cat(blocks).to(device))
        self.register_buffer("gradient", torch.zeros_like(self.weights), persistent=False)
        self.register_buffer("exp_avg", torch.zeros_like(self.weights))
        self.register_buffer("exp_avg_sq", torch.zeros_like(self.weights))
        self.register_buffer("updates", torch.zeros((), device=device))
        self._create_views()

    def _get_block_shapes(self) -> list[tuple[int, int]]:
        """Return the shape of each layer's matrix, with the bias as an additional row."""
        return [(input_size + 1, output_size) for input_size, output_size in itertools.pairwise(self.sizes)]

    def _split_layers(self, vector: Tensor) -> list[tuple[Tensor, Tensor]]:
        shapes = self._get_block_shapes()
        chunks = vector.split([rows * columns for rows, columns in shapes])
        blocks = [chunk.view(shape) for chunk, shape in zip(chunks, shapes, strict=True)]
        return [(block[:-1], block[-1]) for block in blocks]

    def _create_views(self) -> None:
        self._flat_weights = self.weights.detach()
        self.layers = self._split_layers(self._flat_weights)
        self._layer_gradients = self._split_layers(self.gradient)
        self._transposed_matrices = [matrix.T for matrix, _ in self.layers]
        self._adam_arguments: dict[str, Any] = {
            "params": [self._flat_weights],
            "grads": [self.gradient],
            "exp_avgs": [self.exp_avg],
            "exp_avg_sqs": [self.exp_avg_sq],
            "max_exp_avg_sqs": [],
            "state_steps": [self.updates],
            "beta1": 0.9,
            "beta2": 0.999,
            "eps": 1e-8,
            "weight_decay": 0.0,
            "amsgrad": False,
            "maximize": False,
            "fused": True,
        }

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)  # `to` and its variants may replace the storage
        self._create_views()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._create_views()

    def forward(self, x: Tensor) -> Tensor:
        return self.compute_activations(x)[-1]

    __call__ = forward  # bypasses nn.Module's hook dispatch, which adds 15% to a single-observation call

    def compute_activations(self, x: Tensor) -> list[Tensor]:
        """Return the input `x` [batch, inputs], followed by the output of each layer."""
        activations = [x]
        for matrix, bias in self.layers[:-1]:
            activations.append(torch.addmm(bias, activations[-1], matrix).relu_())
        matrix, bias = self.layers[-1]
        return [*activations, torch.addmm(bias, activations[-1], matrix)]

    def compute_input_gradient(self, activations: list[Tensor], grad_output: Tensor) -> Tensor:
        """Backpropagate `grad_output` [batch, outputs] to the input."""
        return self._backpropagate(activations, grad_output)[0] @ self._transposed_matrices[0]

    def run_adam_step(self, activations: list[Tensor], grad_output: Tensor, learning_rate: float) -> None:
        """Backpropagate `grad_output` [batch, outputs] to the weights, and take one Adam step."""
        layer_grad_outputs = self._backpropagate(activations, grad_output)
        for layer_input, layer_grad_output, (matrix_gradient, bias_gradient) in zip(
            activations[:-1], layer_grad_outputs, self._layer_gradients, strict=True
        ):
            torch.mm(layer_input.T, layer_grad_output, out=matrix_gradient)
            torch.sum(layer_grad_output, 0, out=bias_gradient)
        adam(**self._adam_arguments, lr=learning_rate)

    def _backpropagate(self, activations: list[Tensor], grad_output: Tensor) -> list[Tensor]:
        """Return the gradient with respect to each layer's output, before its ReLU."""
        gradients = [grad_output]
        for layer in range(len(self.layers) - 1, 0, -1):
            relu_derivative = activations[layer].sign()
            gradients.insert(0, (gradients[0] @ self._transposed_matrices[layer]).mul_(relu_derivative))
        return gradients

    def polyak_update(self, source: FusedMLP, tau: float) -> None:
        """Set the weights to `(1 - tau) * weights + tau * source.weights`."""
        self._flat_weights.lerp_(source._flat_weights, tau)
