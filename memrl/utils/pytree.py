"""Operations on pytrees: arrays or tensors, optionally nested in dicts, tuples and lists.

Carries and working memory states are pytrees in which the first axis of every leaf is the env.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def tree_map(function: Callable[..., Any], tree: Any, *other_trees: Any) -> Any:
    """Apply `function` to each leaf of `tree` and the matching leaves of `other_trees`.

    Returns:
        A tree with the structure of `tree`. None is an empty tree, not a leaf.
    """
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {
            key: tree_map(function, subtree, *(other[key] for other in other_trees))
            for key, subtree in tree.items()
        }
    if isinstance(tree, list | tuple):
        results = [tree_map(function, *subtrees) for subtrees in zip(tree, *other_trees, strict=True)]
        return getattr(tree, "_make", type(tree))(results)  # `_make` constructs a named tuple
    return function(tree, *other_trees)


def tree_leaves(tree: Any) -> list[Any]:
    """Return the leaves of `tree`, depth first."""
    leaves: list[Any] = []
    tree_map(leaves.append, tree)
    return leaves


def tree_detach(tree: Any) -> Any:
    """Detach and clone each tensor, so that the result does not alias a learned initial state."""
    return tree_map(lambda leaf: leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf, tree)


def tree_select(tree: Any, index: np.ndarray | slice) -> Any:
    """Index the first axis of each leaf."""
    return tree_map(lambda leaf: leaf[index], tree)


def tree_reset(tree: Any, initial: Any, mask: np.ndarray) -> Any:
    """Return a copy of `tree` that has the values of `initial` for the envs where `mask` [env] is True."""
    indices = torch.from_numpy(np.flatnonzero(mask))

    def reset_leaf(leaf: Any, initial_leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            device_indices = indices.to(leaf.device)
            initial_values = initial_leaf.index_select(0, device_indices).to(leaf.dtype)
            return leaf.index_copy(0, device_indices, initial_values)
        return np.where(mask.reshape(-1, *[1] * (leaf.ndim - 1)), initial_leaf, leaf)

    return tree_map(reset_leaf, tree, initial)
