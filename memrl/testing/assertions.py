"""The error, the comparisons and the checkpoint round trip that the checks share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from memrl.buffers.replay_buffer import Transitions
from memrl.checkpoint import storage
from memrl.checkpoint.migrations import STATE_DICT_KEY
from memrl.checkpoint.serialization import Node, get_children, serialize_state
from memrl.errors import InputError
from memrl.memory.base import Read

_TOLERANCE = 1e-4  # float32 sums depend on their order
_MAX_LISTED_NAMES = 3

UNSAVED_STATE_CAUSE = (
    "state is in a closure, a global, a class attribute or a non-persistent buffer, "
    "or is missing from a custom state_dict"
)


class CheckFailed(AssertionError):
    """A check found a defect. The message gives the defect and its likely cause."""


def check_condition(condition: Any, defect: str, cause: str) -> None:
    """Raise `CheckFailed` unless `condition` is true."""
    if not condition:
        raise CheckFailed(f"{defect}. Likely cause: {cause}.")


@contextmanager
def seed_torch(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator, and restore the caller's state afterwards."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


def flatten_tree(value: Any, path: str = "") -> dict[str, Any]:
    """Return the arrays and scalars in a carry, a `Read` or `Transitions`, by dotted name."""
    if isinstance(value, Read | Transitions):
        value = vars(value) | {"store": None}
    if not isinstance(value, dict | list | tuple):
        return {} if value is None else {path: value}
    leaves: dict[str, Any] = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        leaves |= flatten_tree(item, f"{path}.{key}")
    return leaves


def tree_allclose(first: Any, second: Any) -> bool:
    """Return whether two trees have the same structure, and leaves that are equal up to rounding."""
    first_leaves = flatten_tree(first)
    second_leaves = flatten_tree(second)
    if first_leaves.keys() != second_leaves.keys():
        return False
    return all(
        _is_close(_to_array(leaf), _to_array(second_leaves[name])) for name, leaf in first_leaves.items()
    )


def _to_array(leaf: Any) -> np.ndarray:
    return np.asarray(leaf.detach() if isinstance(leaf, Tensor) else leaf)


def _is_close(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    scale = np.abs(first).max(initial=1, where=np.isfinite(first))
    return np.allclose(first, second, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)


@contextmanager
def _report_checkpoint_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise CheckFailed(f"State is lost by a checkpoint: {error}.") from None


def snapshot_state(root: Any) -> dict[str, Any]:
    """Return a comparable copy of every value that a checkpoint would save of `root`, by dotted name."""
    with _report_checkpoint_errors():
        tree, tensors = serialize_state(root)
    snapshot: dict[str, Any] = {}

    def add_node(node: Node, path: str) -> None:
        match node:
            case {"array": name} | {"tensor": [name, _]}:
                tensor = tensors[name]
                snapshot[path] = (
                    tensor.flatten().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
                )
            case {"object": content}:
                add_node(content, path)
            case dict():
                for name, child in get_children(node).items():
                    add_node(child, path if name == STATE_DICT_KEY else f"{path}.{name}".lstrip("."))
            case _:
                snapshot[path] = repr(node)

    add_node(tree, "")
    return snapshot


def format_changed_names(before: dict[str, Any], after: dict[str, Any]) -> str:
    """Return the first names under which two snapshots differ, or "" if they are equal."""
    return format_names([name for name in before | after if before.get(name) != after.get(name)])


def format_names(names: list[str]) -> str:
    """Join the first names, and count the others."""
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def roundtrip_checkpoint(parts: dict[str, Any], new_parts: dict[str, Any]) -> dict[str, Any]:
    """Save `parts` as a run does, and restore them into their newly constructed counterparts."""
    with tempfile.TemporaryDirectory() as directory, _report_checkpoint_errors():
        storage.save_checkpoint(Path(directory), 0, parts, initial_tree=serialize_state(new_parts)[0])
        checkpoint = storage.load_checkpoint(storage.list_checkpoints(Path(directory))[0])
        return {name: checkpoint.restore(name, part) for name, part in new_parts.items()}
