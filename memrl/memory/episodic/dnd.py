"""The differentiable neural dictionary (DND) of Pritzel et al. (2017)."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from memrl.errors import InputError, match_name
from memrl.memory.base import Entries, EpisodicMemory, KNNRule, Read, StoreStatistics
from memrl.memory.episodic.ivf_index import IVFIndex
from memrl.memory.episodic.kernels import KERNELS, Kernel, KernelName, compute_kernel_weights
from memrl.memory.episodic.knn_index import (
    FaissFlatIndex,
    FaissGpuIndex,
    IndexName,
    KNNIndex,
    resolve_index_name,
)
from memrl.memory.episodic.slot_table import SlotTable
from memrl.memory.episodic.sparse_gradients import SparseGradientAccumulator, SparseGradients
from memrl.utils.hashing import hash_rows

RevisitRule = Literal["blend", "max", "append"]
TensorLike = Tensor | ArrayLike

_MIN_ALLOCATED_SIZE = 256
_MAX_MAGNITUDE = 1e15  # within this bound, squared distances between keys are finite in float32
_METADATA_BYTES_PER_ENTRY = 200
_KEY_COPIES = 3  # in the table, in the index, and a temporary copy while either grows
_TABLE_NAMES = ("keys", "values", "moments")


class DND(EpisodicMemory):
    """Differentiable neural dictionary: a k-NN key-value table for each action. Needs discrete actions.

    In eval mode a read changes nothing, including the eviction order.

    Args:
        key_size: The dimension of the keys.
        actions: The number of discrete actions.
        capacity: The maximum number of entries per action. The least recently used entry is evicted.
        neighbours: The number of nearest entries that a read averages, p in the paper.
        kernel: `inverse`, `gaussian`, `relative`, `mean`, or a function from (squared distances, δ) to log k.
        delta: The kernel's δ.
        revisit: How a write to a stored state updates it. `blend` moves the value toward the target by
            `alpha`, `max` takes the larger value, and `append` adds a copy, up to `neighbours` copies.
        alpha: The step size α of `blend`.
        index: The k-NN index: `exact`, `ivf`, `torch`, `faiss_gpu`, or `auto` for `exact` and then `ivf`.
        ivf_from: The number of entries of one action at which `auto` switches to `ivf`.

    Attributes:
        keys: [action, allocated_size, key_size]. An action's entries fill its first `sizes[action]` slots.
        values: [action, allocated_size].
        moments: RMSProp's mean squared gradient of each key and each value, [action, allocated_size, 2].

    Raises:
        InputError: If an argument is out of range.
    """

    keys: Tensor
    values: Tensor
    moments: Tensor

    def __init__(
        self,
        key_size: int,
        actions: int = 1,
        *,
        capacity: int = 500_000,
        neighbours: int = 50,
        kernel: KernelName | Kernel = "inverse",
        delta: float = 1e-3,
        revisit: RevisitRule = "blend",
        alpha: float = 0.1,
        index: IndexName = "auto",
        ivf_from: int = 4096,
    ) -> None:
        super().__init__(key_size, actions)
        counts = {"key_size": key_size, "actions": actions, "capacity": capacity, "neighbours": neighbours}
        for name, count in counts.items():
            if count < 1:
                raise InputError(f"{name} must be >= 1, got {count}")
        if not delta > 0:
            raise InputError(f"delta must be > 0, got {delta}")
        if not 0 <= alpha <= 1:
            raise InputError(f"alpha must be in [0, 1], got {alpha}")
        self.capacity = int(capacity)  # accepts a float literal such as 5e5
        self.neighbours = int(neighbours)
        self.kernel = kernel if callable(kernel) else KERNELS[match_name("kernel", kernel, KERNELS)]
        self.delta = delta
        self.alpha = alpha
        self.revisit = match_name("revisit rule", revisit, get_args(RevisitRule))
        self.index: Any = match_name("index", index, get_args(IndexName))
        self.ivf_from = ivf_from
        self.max_entries = actions * self.capacity
        self.slot_table = SlotTable(actions, self.capacity)
        # Not persistent, because `get_extra_state` saves only the filled slots.
        self.register_buffer("keys", torch.zeros(actions, 0, key_size), persistent=False)
        self.register_buffer("values", torch.zeros(actions, 0), persistent=False)
        self.register_buffer("moments", torch.zeros(actions, 0, 2), persistent=False)
        self._ensure_capacity(1)
        self._rebuild_indexes()

    @classmethod
    def build(
        cls, settings: Any, key_size: int, actions: int, device: torch.device, agent_settings: Any
    ) -> Self:
        """Construct the DND from `agent.neighbours`, `agent.capacity` and the agent's other DND settings.

        A subclass that declares `Settings` finds them in `self.settings` after construction.
        """
        memory = cls(
            key_size,
            actions,
            capacity=agent_settings.capacity,
            neighbours=agent_settings.neighbours,
            kernel=agent_settings.kernel,
            delta=agent_settings.delta,
            revisit=agent_settings.revisit,
            alpha=agent_settings.alpha,
            index=agent_settings.index,
            ivf_from=agent_settings.ivf_from,
        )
        memory.settings = settings
        return memory.to(device)

    # Reading

    def forward(self, queries: TensorLike, actions: TensorLike | None = None) -> Tensor:
        """Return `read(queries, actions).value`."""
        return self.read(queries, actions, evidence=False).value

    @torch.autocast("cpu", enabled=False)  # half precision cannot rank near neighbours
    @torch.autocast("cuda", enabled=False)
    def read(
        self,
        queries: TensorLike,
        actions: TensorLike | None = None,
        *,
        hashes: TensorLike | None = None,
        evidence: bool = True,
        touch: bool = True,
        neighbours: int | None = None,
    ) -> Read:
        """Compute Q(s, a) = Σ_i w_i v_i over the nearest keys. An action without entries reads 0.

        Args:
            queries: [batch, key_size].
            actions: One action per query, [batch] or a scalar. If None, all actions are read.
            hashes: State hashes, [batch]. A query whose hash is stored retrieves only that entry.
            evidence: If False, the result has only `value`.
            touch: If False, the retrieved entries do not count as used for eviction.
            neighbours: Overrides `self.neighbours` for this read.

        Returns:
            A `Read` whose `value` is [batch, action], or [batch] if `actions` is given. Its details have an
            additional last axis of size `neighbours`, nearest first.

        Raises:
            InputError: If an argument has the wrong shape, or a query is not finite.
        """
        queries = self._convert_keys(queries, "queries")
        batch_size = len(queries)
        if actions is None:
            action_indices: np.ndarray = np.broadcast_to(np.arange(self.actions), (batch_size, self.actions))
        else:
            action_indices = self._convert_actions(actions, batch_size)
        slots = self._search_slots(queries.detach(), action_indices, neighbours or self.neighbours)
        if hashes is not None:
            hashes = _broadcast_to_batch(hashes, batch_size, "hashes", np.int64)
            self._apply_exact_matches(slots, action_indices, hashes)
        found = slots >= 0
        action_indices = np.broadcast_to(action_indices[..., None], slots.shape)
        # A missing neighbour reads slot 0, with weight 0.
        flat_indices = action_indices * self.keys.shape[1] + np.maximum(slots, 0)
        if self.training and touch:
            self.slot_table.mark_used(action_indices[found], slots[found])

        device_indices = self._to_tensor(flat_indices)
        device_found = self._to_tensor(found)
        keys = nn.functional.embedding(device_indices, self.keys.flatten(0, 1))
        values = self.values.take(device_indices)
        if self.training and torch.is_grad_enabled():
            self._key_gradients.register_hook(keys, action_indices, slots)
            self._value_gradients.register_hook(values, action_indices, slots)
        # Recomputed by subtraction, because the error of the index's distances can exceed δ.
        differences = keys - (queries[:, None] if actions is not None else queries[:, None, None])
        squared_distances = torch.linalg.vecdot(differences, differences)
        weights = compute_kernel_weights(self.kernel, squared_distances, device_found, self.delta)
        value = torch.linalg.vecdot(weights, values)
        if not evidence:
            return Read(value)
        return Read(
            value,
            weights=weights.detach(),
            entries=self._to_tensor(slots),
            values=values.detach().masked_fill(~device_found, 0),
            distances=squared_distances.detach().sqrt().masked_fill(~device_found, torch.inf),
            sources=self._to_tensor(np.where(found, self.slot_table["source"].take(flat_indices), -1)),
            query=queries.detach(),
            store=self,
        )

    def read_with_exact_matches(self, queries: Tensor, hashes: np.ndarray, *, evidence: bool = True) -> Read:
        return self.read(queries, hashes=hashes, evidence=evidence)

    def read_extra_neighbours(self, queries: Tensor | np.ndarray, extra_count: int) -> Read:
        return self.read(queries, touch=False, neighbours=self.neighbours + extra_count)

    def _search_slots(self, queries: Tensor, action_indices: np.ndarray, neighbours: int) -> np.ndarray:
        """Return the nearest slots, [*action_indices.shape, neighbours], padded with -1."""
        slots = np.full((*action_indices.shape, neighbours), -1)
        reads_all_actions = action_indices.ndim == 2
        for action, size in enumerate(self.slot_table.sizes):
            mask = action_indices == action
            if size and mask.any():
                k = min(size, neighbours)
                action_queries = queries if reads_all_actions else queries[self._to_tensor(mask)]
                keys = self._get_valid_keys(action)
                nearest = self._indexes[action].search(keys, action_queries, k, adapt=self.training)
                slots[mask, :k] = nearest.cpu().numpy()
        return slots

    def _apply_exact_matches(self, slots: np.ndarray, action_indices: np.ndarray, hashes: np.ndarray) -> None:
        for position, action in np.ndenumerate(action_indices):
            slot = self.slot_table.find_slot(action, int(hashes[position[0]]))
            if slot >= 0:
                slots[position] = -1
                slots[position][0] = slot

    # Writing

    @torch.inference_mode(False)  # tables allocated in inference mode could not be written outside it
    @torch.no_grad()
    def write(
        self,
        keys: TensorLike,
        values: TensorLike,
        actions: TensorLike = 0,
        *,
        hashes: TensorLike | None = None,
        sources: TensorLike = -1,
        rewards: TensorLike | None = None,
        successors: TensorLike = -1,
    ) -> None:
        """Store a batch, with the same result as storing its entries one at a time.

        Unless `revisit` is `append`, writing a stored state retains its key, updates its value, and
        replaces its source, reward and successor. All arguments except `keys` are [batch] or a scalar.

        Args:
            keys: [batch, key_size].
            values: The target values.
            actions: The action of each entry.
            hashes: Integers that identify the states. The default is a hash of each key.
            sources: The IDs of the steps that the entries describe, which `rekey` requires.
            rewards: The one-step rewards. `memrl.plan` does not change an entry without a reward.
            successors: The IDs of the next steps, or -1 after a terminal step.

        Raises:
            InputError: If an argument has the wrong shape or is not finite. The memory is then unchanged.
        """
        keys = self._convert_keys(keys, "keys")
        batch_size = len(keys)
        actions = self._convert_actions(actions, batch_size)
        values = _broadcast_to_batch(values, batch_size, "values", np.float32)
        sources = _broadcast_to_batch(sources, batch_size, "sources", np.int64)
        successors = _broadcast_to_batch(successors, batch_size, "successors", np.int64)
        if rewards is None:
            rewards = np.full(batch_size, np.nan)
        else:
            rewards = _broadcast_to_batch(rewards, batch_size, "rewards", np.float32)
        if hashes is None:
            hashes = hash_rows(keys.cpu().numpy())
        else:
            hashes = _broadcast_to_batch(hashes, batch_size, "hashes", np.int64)

        self._ensure_capacity(int((np.bincount(actions, minlength=self.actions) + self.sizes).max()))
        # A read cannot retrieve more than `neighbours` copies of a state.
        max_copies = self.neighbours if self.revisit == "append" else None
        for action in np.unique(actions).tolist():
            batch_indices = np.flatnonzero(actions == action)
            slots, is_new = self.slot_table.assign_slots(action, hashes[batch_indices].tolist(), max_copies)
            self._write_values(action, slots, is_new, values[batch_indices].tolist())
            # If a slot occurs more than once, NumPy assigns the last value.
            self.slot_table["source"][action, slots] = sources[batch_indices]
            self.slot_table["successor"][action, slots] = successors[batch_indices]
            self.slot_table["reward"][action, slots] = rewards[batch_indices]
            batch_index_by_slot = {
                slot: batch_index
                for slot, batch_index, starts_entry in zip(slots, batch_indices.tolist(), is_new, strict=True)
                if starts_entry
            }
            if batch_index_by_slot:
                new_slots = self._to_tensor(np.array(list(batch_index_by_slot)))
                key_indices = self._to_tensor(np.array(list(batch_index_by_slot.values())))
                self.keys[action, new_slots] = keys[key_indices]
                self.moments[action, new_slots] = 0
                self._indexes[action].on_keys_written(self._get_valid_keys(action), new_slots)

    def _write_values(self, action: int, slots: list[int], is_new: list[bool], targets: list[float]) -> None:
        unique_slots = np.unique(slots)
        device_slots = self._to_tensor(unique_slots)
        values = dict(zip(unique_slots.tolist(), self.values[action, device_slots].tolist(), strict=True))
        for slot, starts_entry, target in zip(slots, is_new, targets, strict=True):
            if starts_entry:
                values[slot] = target
            elif self.revisit == "max":
                values[slot] = max(values[slot], target)
            else:
                values[slot] += self.alpha * (target - values[slot])
        self.values[action, device_slots] = self.values.new_tensor(list(values.values()))

    @torch.no_grad()
    def set_keys(self, keys: Mapping[int, Tensor]) -> None:
        validated_keys = {action: self._convert_keys(keys[action], "keys") for action in keys}
        for action, action_keys in validated_keys.items():
            self._get_valid_keys(action).copy_(action_keys)
        self._rebuild_indexes()

    @torch.no_grad()
    def set_values(self, values: Mapping[int, Tensor]) -> None:
        for action, action_values in values.items():
            self.values[action, : self.slot_table.sizes[action]] = action_values

    def remove(self, action: int, mask: np.ndarray) -> None:
        size = self.slot_table.sizes[action]
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (size,):
            raise InputError(f"mask must be bool [{size}], got {mask.dtype} {list(mask.shape)}")
        self._compact_slots(action, np.flatnonzero(~mask))
        self._indexes[action] = self._build_index(action, {})
        self.zero_grad()  # pending gradients refer to the old slots

    def forget_before(self, source: int) -> None:
        for action in range(self.actions):
            sources = self.slot_table.get_column("source", action)
            self._compact_slots(action, np.flatnonzero((sources >= source) | (sources < 0)))
        self._rebuild_indexes()

    def _compact_slots(self, action: int, retained_slots: np.ndarray) -> None:
        self.slot_table.compact_slots(action, retained_slots)
        for table in self.keys, self.values, self.moments:
            table[action, : len(retained_slots)] = table[action, self._to_tensor(retained_slots)]

    # Gradients

    @torch.no_grad()
    def apply_gradients(self, learning_rate: float, decay: float = 0.95, epsilon: float = 0.01) -> None:
        """Take one RMSProp step on the keys and values that `backward()` reached, and clear their gradients.

        All dimensions of a key share one second moment, which halves the memory that training needs.

        Args:
            learning_rate: The RMSProp learning rate.
            decay: The decay rate of the second moments.
            epsilon: Added to the root of the second moment.

        Raises:
            InputError: If an argument is out of range, or a gradient is not finite.
        """
        if not 0 <= learning_rate < _MAX_MAGNITUDE:
            raise InputError(f"learning_rate must be in [0, {_MAX_MAGNITUDE:.0e}), got {learning_rate}")
        if not 0 <= decay <= 1:
            raise InputError(f"decay must be in [0, 1], got {decay}")
        if not epsilon > 0:
            raise InputError(f"epsilon must be > 0, got {epsilon}")

        def apply_rmsprop(table: Tensor, moments: Tensor, sparse: SparseGradients) -> Tensor:
            _check_finite(sparse.gradients, "gradients")
            actions = self._to_tensor(sparse.action_indices)
            slots = self._to_tensor(sparse.slots)
            new_moments = moments[actions, slots].lerp(sparse.gradients.square().mean(1), 1 - decay)
            moments[actions, slots] = new_moments
            updates = sparse.gradients * (-learning_rate / (new_moments.sqrt() + epsilon))[:, None]
            table.flatten(0, 1).index_add_(0, actions * table.shape[1] + slots, updates)
            return updates

        key_gradients = self._key_gradients.pop_gradients()
        if key_gradients is not None:
            key_updates = apply_rmsprop(self.keys, self.moments[..., 0], key_gradients)
            self._notify_indexes(key_gradients.action_indices, key_gradients.slots, key_updates)
        value_gradients = self._value_gradients.pop_gradients()
        if value_gradients is not None:
            apply_rmsprop(self.values[..., None], self.moments[..., 1], value_gradients)

    def _notify_indexes(self, action_indices: np.ndarray, slots: np.ndarray, updates: Tensor) -> None:
        distances = torch.linalg.vector_norm(updates, dim=1)
        device_actions = self._to_tensor(action_indices)
        device_slots = self._to_tensor(slots)
        for action in np.unique(action_indices).tolist():
            mask = device_actions == action
            keys = self._get_valid_keys(action)
            self._indexes[action].on_keys_updated(keys, device_slots[mask], distances[mask])

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discard the accumulated gradients of the keys and values."""
        self._key_gradients = SparseGradientAccumulator(self.slot_table)
        self._value_gradients = SparseGradientAccumulator(self.slot_table)

    # Contents and statistics

    @property
    def sizes(self) -> list[int]:
        return list(self.slot_table.sizes)

    def get_entries(self, action: int) -> Entries:
        size = self.slot_table.sizes[action]
        return Entries(
            keys=self.keys[action, :size],
            values=self.values[action, :size],
            hashes=self.slot_table.get_column("hash", action),
            sources=self.slot_table.get_column("source", action),
            rewards=self.slot_table.get_column("reward", action),
            successors=self.slot_table.get_column("successor", action),
        )

    def column(self, name: str, action: int) -> np.ndarray:
        """Return a copy of one metadata column for the entries of `action`, [entry].

        Args:
            name: `source`, `successor`, `reward`, `hash`, `created_at` or `last_used_at`. The last two are
                values of a counter that increases with each read and each written entry.
            action: The action index.
        """
        return self.slot_table.get_column(name, action).copy()

    def get_knn_rule(self) -> KNNRule:
        kernel_name = next((name for name, kernel in KERNELS.items() if kernel is self.kernel), None)
        return KNNRule(kernel_name, self.delta, self.neighbours)

    def get_statistics(self) -> StoreStatistics:
        sources, created_at, last_used_at = (
            np.concatenate([self.column(name, action) for action in range(self.actions)])
            for name in ("source", "created_at", "last_used_at")
        )
        used_fraction = float((last_used_at > created_at).mean()) if len(self) else None
        return StoreStatistics(self.capacity * self.actions, self.sizes, sources, used_fraction)

    def metrics(self) -> dict[str, float]:
        """Return `size` and, once IVF indexes exist, the minimum `recall` and maximum `probes` among them."""
        metrics = super().metrics()
        ivf_metrics = [found for index in self._indexes if (found := index.get_metrics())]
        if ivf_metrics:
            metrics["recall"] = min(index_metrics["recall"] for index_metrics in ivf_metrics)
            metrics["probes"] = max(index_metrics["probes"] for index_metrics in ivf_metrics)
        return metrics

    def bytes_after(self, steps: int) -> int:
        """Return the host memory in bytes if each of `steps` env steps adds an entry."""
        key_bytes = _KEY_COPIES * self.key_size * self.keys.element_size() if self.keys.is_cpu else 0
        return min(steps, self.max_entries) * (_METADATA_BYTES_PER_ENTRY + key_bytes)

    # Serialization and storage

    def get_extra_state(self) -> dict[str, Any]:
        tables = {
            name: [self.get_buffer(name)[action, :size] for action, size in enumerate(self.sizes)]
            for name in _TABLE_NAMES
        }
        return tables | {
            "slot_table": self.slot_table.state_dict(),
            "indexes": [index.state_dict() for index in self._indexes],
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        saved_actions = len(state["keys"])
        saved_key_size = state["keys"][0].shape[1]
        if (saved_actions, saved_key_size) != (self.actions, self.key_size):
            raise InputError(
                f"Checkpoint has key_size={saved_key_size}, actions={saved_actions}; "
                f"expected key_size={self.key_size}, actions={self.actions}"
            )
        max_size = max(len(keys) for keys in state["keys"])
        if max_size > self.capacity:
            raise InputError(
                f"Checkpoint has {max_size} entries for one action; expected at most capacity={self.capacity}"
            )
        self.slot_table = SlotTable(self.actions, self.capacity)  # empty, so that growing copies nothing
        self._ensure_capacity(max_size)
        self.slot_table = SlotTable.from_state_dict(state["slot_table"], self.capacity, self.keys.shape[1])
        for name in _TABLE_NAMES:
            for action, saved_table in enumerate(state[name]):
                self.get_buffer(name)[action, : len(saved_table)] = saved_table
        self._rebuild_indexes(state["indexes"])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> DND:
        # `nn.Module.to` and `cuda` call this. The index class depends on the device.
        previous_device = self.keys.device
        dtype = fn(self.keys[:, :0]).dtype
        if dtype != torch.float32:
            raise InputError(f"DND dtype must be torch.float32, got {dtype}")
        super()._apply(fn, recurse)
        if self.keys.device != previous_device:
            self._rebuild_indexes()
        return self

    def _rebuild_indexes(self, states: list[dict[str, Any]] | None = None) -> None:
        self._indexes: list[KNNIndex] = []  # free the old indexes' copies of the keys first
        for action in range(self.actions):
            self._indexes.append(self._build_index(action, states[action] if states else {}))
        self.zero_grad()

    def _build_index(self, action: int, state: dict[str, Any]) -> KNNIndex:
        index: KNNIndex
        match resolve_index_name(self.index, self.keys.device):
            case "auto":
                index = IVFIndex(self.neighbours, min_size=self.ivf_from)
            case "ivf":
                index = IVFIndex(self.neighbours, min_size=0)
            case "exact":
                index = FaissFlatIndex()
            case "faiss_gpu":
                index = FaissGpuIndex()
            case "torch":
                index = KNNIndex()
        index.index_keys(self._get_valid_keys(action), state)
        return index

    def _ensure_capacity(self, required_size: int) -> None:
        """Grow the tables geometrically to `required_size` slots per action, up to `capacity`."""
        allocated_size = self.keys.shape[1]
        if allocated_size >= min(required_size, self.capacity):
            return
        allocated_size = min(self.capacity, max(required_size, 2 * allocated_size, _MIN_ALLOCATED_SIZE))
        for name in _TABLE_NAMES:
            old_table = self.get_buffer(name)
            # Uninitialized, because untouched pages use no physical memory.
            new_table = old_table.new_empty(self.actions, allocated_size, *old_table.shape[2:])
            new_table[:, 0] = 0  # missing neighbours read slot 0, so it must be finite
            for action, size in enumerate(self.sizes):
                new_table[action, :size] = old_table[action, :size]
            setattr(self, name, new_table)
        self.slot_table.resize_columns(allocated_size)

    def _get_valid_keys(self, action: int) -> Tensor:
        return self.keys[action, : self.slot_table.sizes[action]]

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.keys.device)

    def _convert_keys(self, data: TensorLike, name: str) -> Tensor:
        keys = torch.as_tensor(data, dtype=torch.float32, device=self.keys.device)
        if keys.ndim != 2 or keys.shape[1] != self.key_size:
            raise InputError(f"{name} must have shape [batch, {self.key_size}], got {list(keys.shape)}")
        _check_finite(keys, name)
        return keys

    def _convert_actions(self, data: TensorLike, batch_size: int) -> np.ndarray:
        actions = _broadcast_to_batch(data, batch_size, "actions", np.int64)
        if batch_size and not 0 <= actions.min() <= actions.max() < self.actions:
            raise InputError(
                f"actions must be in [0, {self.actions - 1}], got {actions.min()} to {actions.max()}"
            )
        return actions


def _check_finite(tensor: Tensor, name: str) -> None:
    if not tensor.numel():
        return
    magnitude = tensor.detach().abs().max()
    if not magnitude <= _MAX_MAGNITUDE:  # also true for NaN
        raise InputError(
            f"{name} must be finite and within ±{_MAX_MAGNITUDE:.0e}, got magnitude {float(magnitude):.3g}; "
            "training may have diverged"
        )


def _broadcast_to_batch(data: TensorLike, batch_size: int, name: str, dtype: type) -> np.ndarray:
    """Validate a scalar or a [batch_size] argument, and return it as a [batch_size] array of `dtype`."""
    array = np.asarray(data.tolist() if isinstance(data, Tensor) else data)
    if array.shape not in ((), (batch_size,)):
        raise InputError(f"{name} must be a scalar or have shape [{batch_size}], got {list(array.shape)}")
    if dtype is np.float32:
        _check_finite(torch.tensor(array, dtype=torch.float32), name)
    elif array.size and array.dtype.kind not in "iub":
        raise InputError(f"{name} must be integers, got {array.dtype}")
    return np.full(batch_size, array, dtype)
