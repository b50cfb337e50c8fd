"""The table of one named read over all recorded steps, as the report draws it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from memrl.inspection.encoding import encode_array, stack_padded
from memrl.inspection.read_record import PADDING_VALUES, to_numpy
from memrl.inspection.recording import RecordedStep
from memrl.memory.base import EpisodicMemory

_EXTRA_NEIGHBOURS = 8  # the next nearest entries, which replace those that the user marks as forgotten
_QUERY_BATCH_SIZE = 32
_MAX_PROJECTED_KEYS = 3000
_MAX_OUTPUT_SIZE = 256  # dimensions shown of a read's value, unless it has one for each action
_UNCHOSEN_RANK_FACTOR = 3  # lowers the priority of the frames of an action that was allowed but not chosen


class ReadTable:
    """The evidence of `Decision.reads[name]` at every recorded step.

    The per-item arrays have shape [step, row, item]. The first `_item_count` items were retrieved by the
    agent. Any items after them are extra neighbours, which have weight 0.

    Args:
        name: The name of the read. At least one step must have it.
        recorded_steps: The steps of all recorded episodes.
        action_count: The number of discrete actions, or None for another action space.
    """

    def __init__(self, name: str, recorded_steps: Sequence[RecordedStep], action_count: int | None) -> None:
        self._name = name
        self._recorded_steps = recorded_steps
        records = [recorded.reads.get(name) for recorded in recorded_steps]
        self._records = [record for record in records if record is not None]
        self._evidence = [None if record is None else record.evidence for record in records]

        outputs = [None if evidence is None else evidence.value.ravel() for evidence in self._evidence]
        self._outputs = stack_padded(outputs, np.nan)
        self._found = self._stack_field("found", False)
        self._item_count = self._found.shape[2]
        self._columns = {
            key: self._stack_field(key, padding)
            for key, padding in PADDING_VALUES.items()
            if self._has_field(key)
        }
        self._queries = self._stack_field("query", 0.0) if self._has_field("query") else None
        self._is_per_action = self._has_output_per_action(action_count)

        self._memory = self._get_indexed_memory()
        self._knn_rule = None
        self._extra_count = 0
        # The report can apply the kernel again only if it has the distances.
        if self._memory is not None and "distances" in self._columns:
            self._knn_rule = self._memory.get_knn_rule()
            if self._knn_rule is not None:
                self._append_extra_neighbours(self._memory)

    def rank_sources(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the source ID of each retrieved item, and a rank that is lower the sooner it is viewed."""
        if "sources" not in self._columns:
            return np.empty(0, np.int64), np.empty(0)
        weights = self._columns.get("weights", np.zeros(self._found.shape))
        ranks = 1.0 + np.argsort(np.argsort(-weights, axis=2, kind="stable"), axis=2)
        if self._is_per_action:
            for step_ranks, recorded in zip(ranks, self._recorded_steps, strict=True):
                is_unchosen = np.arange(len(step_ranks)) != recorded.action
                if recorded.allowed is not None:
                    is_unchosen = is_unchosen & recorded.allowed
                step_ranks[is_unchosen] *= _UNCHOSEN_RANK_FACTOR
        is_retrieved = self._found.copy()
        is_retrieved[..., self._item_count :] = False
        return self._columns["sources"][is_retrieved], ranks[is_retrieved]

    def encode(self) -> tuple[dict[str, Any], np.ndarray]:
        """Return an element of the report's `data.reads`, and the source ID of each of its distinct items."""
        _, rows, positions = np.nonzero(self._found)
        entries = self._get_found_items("entries", default=positions)
        values = self._get_found_items("values", default=np.zeros_like(positions))
        sources = self._get_found_items("sources", default=np.full_like(positions, -1))
        # Many steps retrieve the same item, so its fields are stored once and referred to by an item ID.
        unique_indices, inverse = _find_unique_rows(np.column_stack([rows, entries, values, sources]))
        item_ids = np.full(self._found.shape, -1)
        item_ids[self._found] = inverse

        first_record = self._records[0]
        outputs = self._outputs if self._is_per_action else self._outputs[:, :_MAX_OUTPUT_SIZE]
        written = [
            -1 if evidence is None or evidence.written is None else evidence.written
            for evidence in self._evidence
        ]
        data = {
            "name": self._name,
            "isPerAction": self._is_per_action,
            "providesActionValues": self._provides_action_values(),
            "selectsAction": any(record.selects_action for record in self._records),
            "shieldMargin": first_record.shield_margin,
            "rowNames": first_record.evidence.rows,
            "grid": first_record.evidence.grid,
            "itemCount": self._item_count,
            "output": encode_array(outputs),
            "itemIds": encode_array(item_ids, "int32"),
            "entries": encode_array(entries[unique_indices], "int32"),
            "written": encode_array(written, "int32"),
        }
        for key in ("weights", "distances"):
            if key in self._columns:
                data[key] = encode_array(self._columns[key])
        if "values" in self._columns:
            data["values"] = encode_array(values[unique_indices])
        if self._has_field("usage"):
            data["usage"] = encode_array(self._stack_field("usage", np.nan))
        if self._knn_rule is not None:
            data["knnRule"] = self._knn_rule._asdict() | {"extraCount": self._extra_count}
        if self._memory is not None:
            item_keys, _ = _gather_entries(self._memory, rows[unique_indices], entries[unique_indices])
            data["projection"] = _encode_projection(self._memory, item_keys, self._queries)
        return data, sources[unique_indices]

    def _has_field(self, key: str) -> bool:
        return any(getattr(evidence, key, None) is not None for evidence in self._evidence)

    def _stack_field(self, key: str, padding: float) -> np.ndarray:
        return stack_padded([getattr(evidence, key, None) for evidence in self._evidence], padding)

    def _get_found_items(self, key: str, default: np.ndarray) -> np.ndarray:
        return self._columns[key][self._found] if key in self._columns else default

    def _has_output_per_action(self, action_count: int | None) -> bool:
        """Return whether the output has one element for each discrete action, and the items one row."""
        first_record = self._records[0]
        if self._outputs.shape[1] != action_count or first_record.evidence.rows:
            return False
        if self._item_count == 0:
            return first_record.shield_margin is not None
        return self._found.shape[1] == action_count

    def _provides_action_values(self) -> bool:
        """Return whether `Decision.values` is this read's output at every step."""
        return self._is_per_action and all(
            recorded.values is not None and np.array_equal(recorded.values, output)
            for recorded, output in zip(self._recorded_steps, self._outputs, strict=True)
            if recorded.action is not None
        )

    def _get_indexed_memory(self) -> EpisodicMemory | None:
        """Return the episodic memory in which each item's (row, entry) is an (action, slot), if any."""
        memory = self._records[0].memory
        if memory is None or any(record.memory is not memory for record in self._records):
            return None
        if "entries" not in self._columns or not self._found.any():
            return None
        # A read for one of several actions has a single row, and does not say which action that is.
        if self._found.shape[1] != memory.actions:
            return None
        # Entries may have been removed since the recording.
        _, actions, _ = np.nonzero(self._found)
        entries = self._columns["entries"][self._found]
        is_in_range = (entries >= 0) & (entries < np.take(memory.sizes, actions))
        return memory if is_in_range.all() else None

    def _append_extra_neighbours(self, memory: EpisodicMemory) -> None:
        candidates = self._read_extra_neighbours(memory)
        if candidates is None:
            return
        # Distinct offsets for each (step, row) let one `isin` call compare entries row by row.
        step_count, row_count, _ = self._found.shape
        offsets = np.arange(step_count * row_count).reshape(step_count, row_count, 1) * (
            max(memory.sizes) + 1
        )
        was_retrieved = np.isin(offsets + candidates["entries"], offsets + self._columns["entries"])
        has_read = np.array([evidence is not None for evidence in self._evidence])
        is_extra = ~was_retrieved & (candidates["entries"] >= 0) & has_read[:, None, None]

        order = np.argsort(np.where(is_extra, candidates["distances"], np.inf), axis=2)
        order = order[..., : is_extra.sum(2).max()]
        is_extra = np.take_along_axis(is_extra, order, 2)
        self._found = np.concatenate([self._found, is_extra], 2)
        for key, column in self._columns.items():
            extra = np.where(is_extra, np.take_along_axis(candidates[key], order, 2), PADDING_VALUES[key])
            if key == "weights":
                extra = np.zeros_like(extra)
            self._columns[key] = np.concatenate([column, extra], 2)
        self._extra_count = _EXTRA_NEIGHBOURS

    def _read_extra_neighbours(self, memory: EpisodicMemory) -> dict[str, np.ndarray] | None:
        if self._queries is None:
            return None
        queries = torch.as_tensor(self._queries).to(memory.get_entries(0).keys)
        reads = [
            memory.read_extra_neighbours(batch, _EXTRA_NEIGHBOURS)
            for batch in queries.split(_QUERY_BATCH_SIZE)
        ]
        if reads[0] is None:
            return None
        return {
            key: np.concatenate([to_numpy(getattr(read, key)) for read in reads]) for key in self._columns
        }


def _find_unique_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `np.unique`'s index and inverse for the rows of `table`."""
    # Comparing raw bytes is faster than `axis=0`, and treats NaNs as equal.
    table = table.astype(np.float64)
    row_bytes = table.view(f"V{table.itemsize * table.shape[1]}")[:, 0]
    _, indices, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    return indices, inverse


def _gather_entries(
    memory: EpisodicMemory, actions: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys [count, key_size] and values [count] at the given (action, slot) pairs."""
    keys = np.empty((len(slots), memory.key_size), np.float32)
    values = np.empty(len(slots), np.float32)
    for action in np.unique(actions).tolist():
        entries = memory.get_entries(action)
        mask = actions == action
        indices = torch.as_tensor(slots[mask])
        keys[mask] = to_numpy(entries.keys[indices])
        values[mask] = to_numpy(entries.values[indices])
    return keys, values


def _encode_projection(
    memory: EpisodicMemory, item_keys: np.ndarray, queries: np.ndarray | None
) -> dict[str, Any]:
    """Project a sample of the keys, `item_keys` and `queries` onto the sample's two principal components."""
    sizes = np.array(memory.sizes)
    ends = np.cumsum(sizes)
    entry_count = int(ends[-1])
    flat_indices = np.random.default_rng(0).choice(
        entry_count, min(entry_count, _MAX_PROJECTED_KEYS), replace=False
    )
    actions = np.searchsorted(ends, flat_indices, side="right")
    keys, values = _gather_entries(memory, actions, flat_indices - (ends - sizes)[actions])

    mean = keys.mean(0)
    _, singular_values, components = np.linalg.svd(keys - mean, full_matrices=False)
    components = components[:2]
    basis = np.pad(
        components, [(0, 2 - len(components)), (0, 0)]
    ).T  # a single key or dimension gives only one
    variances = np.square(singular_values)
    return {
        "sample": encode_array((keys - mean) @ basis),
        "sampleValues": encode_array(values),
        "items": encode_array((item_keys - mean) @ basis),
        "queries": None if queries is None else encode_array((queries - mean) @ basis),
        "explainedVariance": float(variances[:2].sum() / max(variances.sum(), 1e-30)),
    }
