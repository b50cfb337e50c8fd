"""One env's `Read`, converted to NumPy arrays of a common shape."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from memrl.errors import InputError
from memrl.memory.base import EpisodicMemory, Read

# The per-item fields of a read, and the value of each where no item was retrieved.
PADDING_VALUES = {"weights": 0.0, "entries": -1, "values": np.nan, "distances": np.nan, "sources": -1}


@dataclass(frozen=True)
class Evidence:
    """What one memory retrieved at one step. A field is None where the memory does not report it.

    The per-item arrays have shape [row, item]. An episodic memory has a row for each action, a DNC has one
    for each head, and most other memories have a single row.

    Attributes:
        value: The result of the read.
        weights: The weight of each item, shape [row, item].
        entries: The slot or cell index of each item, shape [row, item].
        values: The value of each item, shape [row, item]. None if the entries hold vectors.
        distances: The Euclidean distance from the query to each item's key, shape [row, item].
        sources: The ID of the step that each item was written from, shape [row, item].
        query: The vector that was looked up, shape [key_size].
        usage: The occupancy of each entry in [0, 1], shape [entry].
        written: The index of the entry that this step wrote.
        rows: The names of the rows, if they have any.
        grid: The (height, width) of the grid that the entries form over the env's bounds.
    """

    value: np.ndarray
    weights: np.ndarray | None = None
    entries: np.ndarray | None = None
    values: np.ndarray | None = None
    distances: np.ndarray | None = None
    sources: np.ndarray | None = None
    query: np.ndarray | None = None
    usage: np.ndarray | None = None
    written: int | None = None
    rows: tuple[str, ...] = ()
    grid: tuple[int, int] | None = None

    @property
    def found(self) -> np.ndarray:
        """A mask of shape [row, item] that is true for retrieved items and false for padding."""
        masks = [ids != -1 for ids in (self.entries, self.sources) if ids is not None]
        if self.weights is not None:
            # Without IDs, padding cannot be told from an item of weight 0, so every item counts.
            masks.append(self.weights != 0 if masks else np.ones(self.weights.shape, bool))
        elif self.distances is not None:
            masks.append(np.isfinite(self.distances))
        return np.any(masks, axis=0) if masks else np.zeros((0, 0), bool)


@dataclass(frozen=True)
class ReadRecord:
    """A read's evidence, and what the read declares about its origin and its role.

    These are separate from `Evidence`, so that printing, copying or retaining it never involves a store.
    """

    evidence: Evidence
    memory: EpisodicMemory | None = field(repr=False)  # the memory that `evidence.entries` index
    selects_action: bool
    shield_margin: float | None

    @classmethod
    def from_read(cls, name: str, read: Read) -> Self:
        """Convert `Decision.reads[name]`, which has batch size 1.

        Raises:
            InputError: If `read` is not a `Read`, or its per-item fields do not broadcast to one shape.
        """
        if not isinstance(read, Read):
            raise InputError(f"Decision.reads[{name!r}] must be a memrl.Read, got {type(read).__name__}")
        evidence = Evidence(
            value=to_numpy(read.value)[0],
            **_broadcast_item_fields(name, read),
            query=None if read.query is None else to_numpy(read.query)[0],
            usage=None if read.usage is None else to_numpy(read.usage)[0],
            written=None if read.written is None else int(read.written[0]),
            rows=tuple(read.rows),
            grid=read.grid,
        )
        memory = read.store if isinstance(read.store, EpisodicMemory) else None
        return cls(evidence, memory, read.selects_action, read.shield_margin)


def to_numpy(tensor: Any) -> np.ndarray:
    """Copy a tensor or array to a NumPy array, converting any floating-point dtype to float32."""
    tensor = torch.as_tensor(tensor).detach().cpu()
    if tensor.is_floating_point():
        tensor = tensor.float()
    return tensor.numpy().copy()


def _broadcast_item_fields(name: str, read: Read) -> dict[str, np.ndarray]:
    """Return the per-item fields that `read` reports, each with shape [row, item]."""
    arrays = {
        key: to_numpy(getattr(read, key))[0] for key in PADDING_VALUES if getattr(read, key) is not None
    }
    shapes = [array.shape for key, array in arrays.items() if key != "values"]
    try:
        shape = np.broadcast_shapes((1,), *shapes)
    except ValueError:
        actual = ", ".join(f"{key} {list(getattr(read, key).shape)}" for key in arrays)
        raise InputError(f"Decision.reads[{name!r}] has incompatible shapes: {actual}") from None
    if "values" in arrays and not (shapes and _is_broadcastable(arrays["values"].shape, shape)):
        del arrays["values"]  # The entries hold vectors, and the report shows only scalar values.
    row_count = int(np.prod(shape[:-1]))
    return {key: np.broadcast_to(array, shape).reshape(row_count, shape[-1]) for key, array in arrays.items()}


def _is_broadcastable(shape: tuple[int, ...], target_shape: tuple[int, ...]) -> bool:
    trailing_sizes = zip(reversed(shape), reversed(target_shape), strict=False)
    return len(shape) <= len(target_shape) and all(size in (1, target) for size, target in trailing_sizes)
