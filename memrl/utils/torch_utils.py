"""Utilities for torch modules and tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from torch import Tensor, nn

from memrl.utils.part import Part


def apply_in_chunks[Batch: (np.ndarray, Tensor)](
    function: Callable[[Batch], Tensor], inputs: Batch, chunk_size: int
) -> Tensor:
    """Return `function(inputs)`, computed on at most `chunk_size` inputs at a time."""
    first_output = function(inputs[:chunk_size])
    if len(inputs) <= chunk_size:
        return first_output
    # Preallocated, because a list of outputs fragments the heap between each chunk's freed temporaries,
    # and the process grows by gigabytes.
    outputs = first_output.new_empty(len(inputs), *first_output.shape[1:])
    outputs[:chunk_size] = first_output
    for start in range(chunk_size, len(inputs), chunk_size):
        outputs[start : start + chunk_size] = function(inputs[start : start + chunk_size])
    return outputs


@contextmanager
def eval_mode(*modules: nn.Module) -> Iterator[None]:
    """Put `modules` and their submodules in evaluation mode for the duration of the context.

    The previous mode is restored per submodule, because a pretrained one may be in evaluation mode
    permanently.
    """
    previous_modes = {submodule: submodule.training for module in modules for submodule in module.modules()}
    for submodule in previous_modes:
        submodule.training = False
    try:
        yield
    finally:
        for submodule, training in previous_modes.items():
            submodule.training = training


def collect_weights(agent: Part) -> dict[str, Tensor]:
    """Return each weight of `agent` once, keyed by its dotted path.

    Weights are the parameters of its modules, including frozen ones, and any parameters or tensors with
    `requires_grad` that are outside a module.
    """
    named_weights = [
        (name, tensor)
        for name, tensor in agent.find_members(Tensor).items()
        if tensor.requires_grad or isinstance(tensor, nn.Parameter)
    ]
    for prefix, module in agent.find_members(nn.Module).items():
        named_weights += module.named_parameters(prefix, recurse=False)
    unique_weights = {id(weight): (name, weight) for name, weight in named_weights}
    return dict(unique_weights.values())


def check_weights(agent: Part) -> None:
    """Raise FloatingPointError if a weight is not finite, which can happen long before a loss shows it."""
    for name, weight in collect_weights(agent).items():
        if not weight.isfinite().all():
            raise FloatingPointError(f"the agent's {name} is not finite")
