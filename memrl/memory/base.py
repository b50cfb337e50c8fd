"""The memory interfaces, `WorkingMemory`, `Store` and `EpisodicMemory`, and the `Read` that they return."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from memrl.errors import InputError
from memrl.settings import BaseSettings
from memrl.step import EnvSpec, Step
from memrl.utils.pytree import tree_reset

KeyLookup = Callable[[np.ndarray], Tensor]  # maps step IDs [batch] to keys [batch, key_size]


@dataclass(frozen=True)
class Read:
    """The result of a memory read, with optional details of the retrieved entries.

    `weights`, `entries`, `values`, `distances` and `sources` share one shape, [batch, retrieved] or
    [batch, row, retrieved]. An episodic memory has one row per action. If fewer entries were found than the
    last axis holds, the padding has weight 0, entry -1 and source -1.

    Attributes:
        value: The output: [batch, size] from a working memory, [batch, action] from an episodic memory.
        weights: The weight of each retrieved entry in `value`.
        entries: The index of each retrieved slot or cell.
        values: The stored value of each retrieved entry.
        distances: The Euclidean distance from the query to each retrieved key.
        sources: The `Step.id` from which each retrieved entry was written.
        query: The query, [batch, size].
        usage: The occupancy of each entry in [0, 1], [batch, entry].
        written: The index of the entry that this step wrote, [batch].
        rows: Labels for the row axis, such as the names of attention heads.
        grid: The number of cells (y, x), if the entries tile the env's bounds.
        store: The store that `entries` index.
        selects_action: True if a retrieved entry determines the action, regardless of the action values.
        shield_margin: The shield's margin, if `value` [batch, action] is the danger that a shield acts on.
    """

    value: Tensor
    weights: Tensor | None = None
    entries: Tensor | None = None
    values: Tensor | None = None
    distances: Tensor | None = None
    sources: Tensor | None = None
    query: Tensor | None = None
    usage: Tensor | None = None
    written: Tensor | None = None
    rows: tuple[str, ...] = ()
    grid: tuple[int, int] | None = None
    store: Store | None = None
    selects_action: bool = False
    shield_margin: float | None = None


def sources_of(step: Step, device: torch.device) -> Tensor:
    """Return `step.id` as a tensor for `Read.sources`.

    Args:
        step: A batch of steps.
        device: The device of the result.

    Returns:
        int64 step IDs, [num_envs]. A step without an ID gives -2, because -1 marks padding.
    """
    return torch.as_tensor(np.where(step.id < 0, -2, step.id), device=device)


@dataclass
class MemorySettings(BaseSettings):
    """Base class for the settings of a working or episodic memory. Declare fields with `memrl.setting`."""


class WorkingMemory(nn.Module, ABC):
    """A memory that lasts for one episode. Its state is part of the agent's carry, which the trainer resets.

    A subclass defines `__init__(settings, inputs, env)`, `initial` and `forward`, and is selected with
    `agent.memory=file.py:Class`.

    Attributes:
        Settings: The dataclass of the `agent.memory.KEY` settings.
        uses_pose: Whether the memory reads `Step.pose`. If False, the pose may be None.
        size: The dimension of `Read.value`. The constructor must set it.
    """

    Settings: ClassVar[type[MemorySettings]] = MemorySettings
    uses_pose: ClassVar[bool] = False
    size: int

    @classmethod
    def build(cls, settings: Any, inputs: int, env: EnvSpec) -> Self:
        """Construct the memory for `agent.memory=`. Override this if `__init__` has another signature.

        Args:
            settings: An instance of `cls.Settings`.
            inputs: The dimension of the embeddings that `forward` receives.
            env: The env's specification.
        """
        return cls(settings, inputs, env)

    @abstractmethod
    def initial(self, count: int) -> Any:
        """Return the state at the start of an episode: a pytree of tensors, each of shape [count, ...]."""

    @abstractmethod
    def forward(self, x: Tensor, state: Any, step: Step) -> tuple[Read, Any]:
        """Read from and write to the memory for one step.

        Args:
            x: The embeddings of the observations, [num_envs, inputs].
            state: The state from `initial` or from the previous call. It must not be modified in place.
            step: The steps from which `x` was computed.

        Returns:
            The read, whose `value` is [num_envs, size], and the next state.
        """

    def unroll(self, x: Tensor, state: Any, steps: Step) -> tuple[Tensor, Any]:
        """Apply `forward` along a sequence. A subclass may override this with a faster equivalent.

        Args:
            x: The embeddings, [T, num_envs, inputs].
            state: The state before the first step. An env's state is reset wherever `steps.first` is True.
            steps: The steps, with arrays of shape [T, num_envs, ...].

        Returns:
            The read values, [T, num_envs, size], and the final state.
        """
        initial_state = self.initial(x.shape[1])
        values = []
        for t, embeddings in enumerate(x):
            step = steps[t]
            if step.first.any():
                state = tree_reset(state, initial_state, step.first)
            read, state = self(embeddings, state, step)
            values.append(read.value)
        return torch.stack(values), state


@dataclass(frozen=True)
class StoreStatistics:
    """What the inspector reports about a store. A field is None if the store does not track it.

    Attributes:
        capacity: The maximum number of entries, summed over actions.
        sizes: The number of entries of each action.
        sources: The step ID of each entry, int64 [entry].
        used_fraction: The fraction of the entries that were retrieved or rewritten after their first write.
    """

    capacity: int | None = None
    sizes: list[int] | None = None
    sources: np.ndarray | None = None
    used_fraction: float | None = None


class Store(ABC):
    """Base class for bounded storage that lasts for the run: episodic memories and buffers.

    A subclass must define `__len__`, and must be serializable: it has `state_dict` and `load_state_dict`, as
    every `nn.Module` does, or it derives from `memrl.Part`. How it is written and read is up to the subclass.

    Every store that is reachable from an agent's attributes is saved in checkpoints, logged as
    `ATTRIBUTE/METRIC`, included in the memory estimate and listed by `Run.stores`. A checkpoint writes the
    arrays of a store's `state_dict` without copying them.
    """

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of stored entries."""

    def metrics(self) -> dict[str, float]:
        """Return the values to log, by metric name."""
        return {"size": len(self)}

    def get_statistics(self) -> StoreStatistics:
        """Return the details that `Run.stores` reports."""
        return StoreStatistics()

    def bytes_after(self, steps: int) -> int:
        """Return an upper bound on the host memory in bytes after `steps` env steps, or 0 if unknown.

        Before training starts, the sum over all stores is checked against the available memory.
        """
        return 0

    def borrow_state_dict(self, state: dict[str, Any]) -> None:
        """Load a state whose arrays are memory-mapped from a checkpoint.

        The arrays never change, so an override may retain them without copying.
        """
        self.load_state_dict(state)  # type: ignore[attr-defined]


class Entries(NamedTuple):
    """A batch of episodic-memory entries. The first axis of every field is the entry.

    Attributes:
        keys: float32 [entry, key_size].
        values: float32 [entry].
        hashes: int64 [entry]. Equal hashes identify equal states.
        sources: int64 [entry]. The ID of the step from which the entry was written, or -1 if unknown.
        rewards: float32 [entry]. The reward for the step's action, or NaN if unknown.
        successors: int64 [entry]. The ID of the next step, or -1 after a terminal step.
    """

    keys: Tensor
    values: Tensor
    hashes: np.ndarray
    sources: np.ndarray
    rewards: np.ndarray
    successors: np.ndarray

    @classmethod
    def make_empty(cls, key_size: int, device: torch.device | str = "cpu") -> Entries:
        """Return a batch of zero entries whose `keys` and `values` are on `device`."""
        return cls(
            keys=torch.empty(0, key_size, device=device),
            values=torch.empty(0, device=device),
            hashes=np.empty(0, np.int64),
            sources=np.empty(0, np.int64),
            rewards=np.empty(0, np.float32),
            successors=np.empty(0, np.int64),
        )

    def select(self, selection: np.ndarray | slice) -> Entries:
        """Return the entries selected by a boolean mask, an index array or a slice."""
        return Entries._make(field[selection] for field in self)

    def concatenate(self, other: Entries) -> Entries:
        """Return a copy of these entries followed by those of `other`."""
        return Entries(
            keys=torch.cat([self.keys, other.keys]),
            values=torch.cat([self.values, other.values]),
            hashes=np.concatenate([self.hashes, other.hashes]),
            sources=np.concatenate([self.sources, other.sources]),
            rewards=np.concatenate([self.rewards, other.rewards]),
            successors=np.concatenate([self.successors, other.successors]),
        )


class KNNRule(NamedTuple):
    """The parameters of a k-NN read, from which the inspector recomputes the read without an entry.

    Attributes:
        kernel: The name of a built-in kernel, or None for a custom one.
        delta: The kernel's δ.
        neighbours: The number of entries that a read averages.
    """

    kernel: str | None
    delta: float
    neighbours: int


class EpisodicMemory(nn.Module, Store):
    """A map from keys to values for each discrete action, which lasts for the run.

    A subclass defines `__init__(settings, key_size, actions, device)`, `read`, `write`, `remove` and
    `get_entries`, and is selected with `agent.episodic_memory=file.py:Class`. All other methods are
    implemented with those four, and may be overridden for speed.

    Args:
        key_size: The dimension of the keys.
        actions: The number of discrete actions.

    Attributes:
        Settings: The dataclass of the `agent.episodic_memory.KEY` settings.
        max_entries: An upper bound on `len(self)`, for `bytes_after`. An agent that evicts entries lowers it.
    """

    Settings: ClassVar[type[MemorySettings]] = MemorySettings
    max_entries: int = sys.maxsize

    def __init__(self, key_size: int, actions: int) -> None:
        super().__init__()
        self.key_size = key_size
        self.actions = actions

    @classmethod
    def build(
        cls, settings: Any, key_size: int, actions: int, device: torch.device, agent_settings: Any
    ) -> Self:
        """Construct the memory for `agent.episodic_memory=`. Override this for another `__init__` signature.

        Args:
            settings: An instance of `cls.Settings`.
            key_size: The dimension of the keys.
            actions: The number of discrete actions.
            device: The device of the queries, keys and values.
            agent_settings: The settings of the agent. The DND takes its parameters from these.
        """
        return cls(settings, key_size, actions, device)  # type: ignore[call-arg]

    @abstractmethod
    def read(self, queries: Tensor, *, evidence: bool = True, touch: bool = True) -> Read:
        """Estimate the value of every action for each query. In eval mode this must not change the memory.

        Args:
            queries: float32 [batch, key_size].
            evidence: If False, the caller uses only `Read.value`.
            touch: If False, the read must not count as an access for eviction.

        Returns:
            A `Read` whose `value` is [batch, action], with 0 for an action that has no entries. Training keys
            on the return requires `value` to be differentiable in `queries`. Planning requires `weights` and
            `entries`, [batch, action, retrieved], such that `value` is the weighted sum of those entries'
            values, and uses `distances` if present. The inspector also uses `values` and `sources`.
        """

    @abstractmethod
    def write(
        self,
        keys: Tensor,
        values: Tensor,
        actions: np.ndarray,
        *,
        hashes: np.ndarray,
        sources: np.ndarray,
        rewards: np.ndarray,
        successors: np.ndarray,
    ) -> None:
        """Store a batch of entries. The memory decides how to merge equal hashes, and what to evict.

        `actions` is int64 [batch]. The other arguments are the fields of `Entries`, and have no gradient.
        """

    @abstractmethod
    def remove(self, action: int, mask: np.ndarray) -> None:
        """Remove the entries of `action` selected by `mask`, bool [entry] in `get_entries` order."""

    @abstractmethod
    def get_entries(self, action: int) -> Entries:
        """Return the entries of `action`, in the order that `Read.entries` indexes.

        The fields may be views of the memory, which the caller must not modify.
        """

    @property
    def sizes(self) -> list[int]:
        """The number of entries of each action."""
        return [len(self.get_entries(action).values) for action in range(self.actions)]

    def __len__(self) -> int:
        return sum(self.sizes)

    def forward(self, queries: Tensor, actions: np.ndarray | None = None) -> Tensor:
        """Return the values [batch, action] of `queries`, or [batch] for one of `actions` [batch] each."""
        values = self.read(queries, evidence=False).value
        if actions is None:
            return values
        return values.gather(1, torch.as_tensor(actions, device=values.device)[:, None])[:, 0]

    def read_with_exact_matches(self, queries: Tensor, hashes: np.ndarray, *, evidence: bool = True) -> Read:
        """Read as usual, except that an entry with the query's hash supplies its action's value alone.

        Args:
            queries: float32 [batch, key_size].
            hashes: The hash of each query's state, int64 [batch]. Of several matches, the last is used.
            evidence: As for `read`.
        """
        read = self.read(queries, evidence=evidence)
        value = read.value.clone()
        weights, indices, values, distances, sources = (
            None if detail is None else detail.clone()
            for detail in (read.weights, read.entries, read.values, read.distances, read.sources)
        )
        for action in range(self.actions):
            entries = self.get_entries(action)
            batch_indices, entry_indices = np.nonzero(hashes[:, None] == entries.hashes)
            last_matches = dict(zip(batch_indices.tolist(), entry_indices.tolist(), strict=True))
            for batch_index, entry in last_matches.items():
                value[batch_index, action] = entries.values[entry]
                distance = torch.dist(queries[batch_index].detach(), entries.keys[entry])
                for detail, match, padding in (
                    (weights, 1, 0),
                    (indices, entry, -1),
                    (values, entries.values[entry], 0),
                    (distances, distance, torch.inf),
                    (sources, int(entries.sources[entry]), -1),
                ):
                    if detail is not None:
                        detail[batch_index, action] = padding
                        detail[batch_index, action, 0] = match
        return replace(
            read,
            value=value,
            weights=weights,
            entries=indices,
            values=values,
            distances=distances,
            sources=sources,
        )

    @torch.no_grad()
    def rekey(self, key_of: KeyLookup) -> None:
        """Replace every key with the key of its source step, after the encoder has changed.

        All keys are replaced at once, so that old and new keys never mix.

        Args:
            key_of: Maps step IDs [batch] to keys [batch, key_size].

        Raises:
            InputError: If an entry has no source, or `key_of` returns the wrong number of keys.
        """
        new_keys = {}
        for action in np.flatnonzero(self.sizes).tolist():
            sources = self.get_entries(action).sources.copy()
            if (sources < 0).any():
                raise InputError(f"rekey requires sources >= 0, got {sources.min()} for action {action}")
            new_keys[action] = key_of(sources)
            if len(new_keys[action]) != len(sources):
                raise InputError(f"key_of must return {len(sources)} keys, got {len(new_keys[action])}")
        self.set_keys(new_keys)

    def set_keys(self, keys: Mapping[int, Tensor]) -> None:
        """Replace keys, given as {action: [entry, key_size]}. By default the entries are written again."""
        self._rewrite_entries(
            {action: self.get_entries(action)._replace(keys=keys[action]) for action in keys}
        )

    def set_values(self, values: Mapping[int, Tensor]) -> None:
        """Replace values, given as {action: [entry]}. By default the entries are written again."""
        self._rewrite_entries(
            {action: self.get_entries(action)._replace(values=values[action]) for action in values}
        )

    @torch.no_grad()
    def _rewrite_entries(self, entries_by_action: Mapping[int, Entries]) -> None:
        # Index arrays make copies. `remove` may overwrite the storage behind views from `get_entries`.
        copies = {
            action: entries.select(np.arange(len(entries.values)))
            for action, entries in entries_by_action.items()
        }
        for action, entries in copies.items():
            self.remove(action, np.ones(len(entries.values), bool))
        for action, entries in copies.items():
            self.write(actions=np.full(len(entries.values), action), **entries._asdict())

    def forget_before(self, source: int) -> None:
        """Remove the entries whose source step ID is below `source`. The remaining entries may change index.

        Entries without a source are retained.
        """
        for action in range(self.actions):
            sources = self.get_entries(action).sources
            is_expired = (sources >= 0) & (sources < source)
            if is_expired.any():
                self.remove(action, is_expired)

    def apply_gradients(self, learning_rate: float, decay: float = 0.95, epsilon: float = 0.01) -> None:
        """Update the stored keys and values after `backward()`. By default they are not trained.

        With `agent.key_loss=return`, the agent also trains `parameters()`, such as a learned temperature.
        """

    def get_statistics(self) -> StoreStatistics:
        sources = np.concatenate([self.get_entries(action).sources for action in range(self.actions)])
        return StoreStatistics(sizes=self.sizes, sources=sources)

    def get_knn_rule(self) -> KNNRule | None:
        """Return the k-NN parameters, or None if a read is not a kernel-weighted k-NN mean."""
        return None

    def read_extra_neighbours(self, queries: Tensor | np.ndarray, extra_count: int) -> Read | None:
        """Read with `extra_count` more neighbours than usual, or return None if that is not supported."""
        return None
