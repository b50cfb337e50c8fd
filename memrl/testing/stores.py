"""Checks of episodic memories, replay buffers and other stores."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from memrl.buffers.replay_buffer import Replay
from memrl.configuration import registry
from memrl.errors import InputError, is_same_name
from memrl.learners.episodic_control import EpisodicSettings
from memrl.memory.base import EpisodicMemory, Store
from memrl.memory.episodic.dnd import DND
from memrl.memory.episodic.factory import EpisodicMemoryConfig
from memrl.step import EnvSpec
from memrl.testing.assertions import (
    UNSAVED_STATE_CAUSE,
    check_condition,
    format_changed_names,
    roundtrip_checkpoint,
    seed_torch,
    snapshot_state,
    tree_allclose,
)
from memrl.testing.dummy_env import DummyEnv, DummyEnvSettings, collect_random_steps
from memrl.utils.torch_utils import eval_mode

_WRITE_COUNT = 8
_BATCH_SIZE = 4
_KEY_SIZE = 4
_ACTION_COUNT = 2


def check_store[S: Store](
    make: Callable[[], S],
    write: Callable[[S, np.random.Generator], Any],
    read: Callable[[S, np.random.Generator], Any],
) -> None:
    """Check that a store retains writes, survives a checkpoint, and does not change in evaluation.

    Args:
        make: Constructs an empty store, small enough for eight writes to fill it.
        write: Writes data that it draws from the generator.
        read: Reads with queries that it draws from the generator. Returns arrays, tensors or a `Read`.

    Raises:
        CheckFailed: At the first defect.
    """

    def write_and_read(store: S, seed: int) -> list[Any]:
        rng = np.random.default_rng(seed)
        reads = []
        with seed_torch(seed):
            for _ in range(_WRITE_COUNT):
                write(store, rng)
                reads.append(read(store, rng))
        return reads

    with seed_torch(0):
        store, restored = make(), make()
    write_and_read(store, seed=1)
    check_condition(
        len(store), "The store is empty after writes", "write drops its data, or __len__ ignores it"
    )

    if isinstance(store, nn.Module):
        with eval_mode(store):
            before = snapshot_state(store)
            read(store, np.random.default_rng(2))
            changed_names = format_changed_names(before, snapshot_state(store))
        check_condition(
            not changed_names,
            f"Evaluation changes the store: a read in eval mode changed {changed_names}",
            "a read updates recency or counts without testing self.training",
        )
    roundtrip_checkpoint({"store": store}, {"store": restored})
    check_condition(
        len(restored) == len(store) and tree_allclose(write_and_read(store, 3), write_and_read(restored, 3)),
        "State is lost by a checkpoint: the restored store reads differently",
        UNSAVED_STATE_CAUSE,
    )


def find_store_class(name: str) -> type[Store] | None:
    """Return the store class that `name` refers to, or None if it refers to something else."""
    if is_same_name(name, "replay"):
        return Replay
    if registry.is_user_code(name):
        found = registry.find_component("memories", registry.resolve_file_reference(name))
        return found if isinstance(found, type) and issubclass(found, Store) else None
    entry_points = registry.list_entry_points("episodic_memories").values()
    return next(
        (entry_point.load() for entry_point in entry_points if is_same_name(entry_point.name, name)), None
    )


def check_store_class(store_class: type[Store], name: str, settings: Mapping[str, Any]) -> None:
    """Check an episodic memory or a replay buffer, whose methods are known."""
    if issubclass(store_class, DND):
        arguments = {
            "key_size": _KEY_SIZE,
            "actions": _ACTION_COUNT,
            "capacity": 9,
            "neighbours": 3,
            **settings,
        }
        _check_episodic_memory(lambda: store_class(**arguments))
    elif issubclass(store_class, EpisodicMemory):
        memory_config = EpisodicMemoryConfig.from_name(name, settings)
        device = torch.device("cpu")
        _check_episodic_memory(
            lambda: memory_config.build(_KEY_SIZE, _ACTION_COUNT, device, EpisodicSettings())
        )
    elif issubclass(store_class, Replay):
        _check_replay_buffer(lambda spec: store_class(spec, **{"capacity": 40, **settings}))
    else:
        raise InputError(
            f"check {store_class.__name__} with check_store, which takes its write and read functions"
        )


def _check_episodic_memory(make_memory: Callable[[], EpisodicMemory]) -> None:
    check_store(
        make_memory, _write_random_entries, lambda memory, rng: memory.read(_sample_keys(memory, rng))
    )
    rng = np.random.default_rng(0)
    with seed_torch(0):
        memory = make_memory()
        queries = _sample_keys(memory, rng).requires_grad_()
        check_condition(
            not memory.read(queries).value.any(),
            "An empty memory does not read 0",
            "a softmax or a division reduces over no entries",
        )
        for _ in range(_WRITE_COUNT):
            _write_random_entries(memory, rng)
        _check_episodic_reads(memory, queries)
        _check_read_matches_entries(memory, queries)
        _check_removal(memory, queries)


def _sample_keys(memory: EpisodicMemory, rng: np.random.Generator) -> Tensor:
    return torch.tensor(rng.normal(size=(_BATCH_SIZE, memory.key_size)), dtype=torch.float32)


def _write_random_entries(memory: EpisodicMemory, rng: np.random.Generator) -> None:
    """The hash, reward and successor of an entry follow from its source, so that a mix-up is detectable."""
    sources = rng.integers(2**20, size=_BATCH_SIZE)
    memory.write(
        _sample_keys(memory, rng),
        torch.tensor(rng.normal(size=_BATCH_SIZE), dtype=torch.float32),
        rng.integers(memory.actions, size=_BATCH_SIZE),
        hashes=sources + 2,
        sources=sources,
        rewards=-sources.astype(np.float32),
        successors=sources + 1,
    )


def _check_episodic_reads(memory: EpisodicMemory, queries: Tensor) -> None:
    values = memory.read(queries).value
    check_condition(
        tree_allclose(values, torch.cat([memory.read(query[None]).value for query in queries])),
        "State leaks across the batch dimension: a query reads differently alone",
        "a mean, softmax or normalization reduces over the batch",
    )
    check_condition(values.requires_grad, "Reads get no gradient", "read detaches its queries")
    before = snapshot_state(memory)
    with torch.no_grad():
        memory.read(queries, touch=False)
    changed_names = format_changed_names(before, snapshot_state(memory))
    check_condition(
        not changed_names,
        f"A read with touch=False changes {changed_names}",
        "read ignores its touch argument",
    )


@torch.no_grad()
def _check_read_matches_entries(memory: EpisodicMemory, queries: Tensor) -> None:
    read = memory.read(queries, touch=False)
    for action in range(memory.actions):
        entries = memory.get_entries(action)
        check_condition(
            len(entries.keys) == len(entries.values) == len(entries.sources) == memory.sizes[action]
            and np.array_equal(entries.successors, entries.sources + 1)
            and np.array_equal(entries.rewards, -entries.sources),
            f"get_entries({action}) does not return the metadata that was written",
            "write, remove or an eviction updates only some fields of an entry",
        )
        if read.weights is None or read.entries is None or not len(entries.values):
            continue  # only planning and the inspector need these
        indices = read.entries[:, action]
        check_condition(
            indices.max() < len(entries.values)
            and tree_allclose(
                read.value[:, action], (read.weights[:, action] * entries.values[indices]).sum(1)
            ),
            "Planning would be wrong: Read.value is not the weighted sum of the values of Read.entries",
            "Read.entries does not index get_entries(action), or padding has a weight other than 0",
        )
        is_found = indices >= 0
        check_condition(
            read.sources is None
            or np.array_equal(read.sources[:, action][is_found], entries.sources[indices[is_found].numpy()]),
            "The inspector would show the wrong steps: Read.sources are not those of Read.entries",
            "the two are gathered with different indices",
        )


def _check_removal(memory: EpisodicMemory, queries: Tensor) -> None:
    """Check `remove`, and the rewriting of entries on which re-keying and planning depend."""
    sources = memory.get_entries(0).sources.copy()
    mask = np.arange(len(sources)) % 2 == 0
    memory.remove(0, mask)
    check_condition(
        sorted(memory.get_entries(0).sources) == sorted(sources[~mask]),
        "remove does not remove exactly the masked entries",
        "the mask is inverted, or is not in the order of get_entries",
    )
    _check_read_matches_entries(memory, queries)
    entries = memory.get_entries(0)
    expected = dict(zip(entries.sources.tolist(), (entries.values + 1).tolist(), strict=True))
    memory.set_values({0: entries.values + 1})
    entries = memory.get_entries(0)
    check_condition(
        tree_allclose(expected, dict(zip(entries.sources.tolist(), entries.values.tolist(), strict=True))),
        "Planning would lose entries or values: set_values does not store them",
        "write merges with, or rejects, an entry that remove has just removed",
    )


def _check_replay_buffer(make_buffer: Callable[[EnvSpec], Replay]) -> None:
    env = DummyEnv(DummyEnvSettings(_BATCH_SIZE))
    transitions = collect_random_steps(env, _BATCH_SIZE, 2 * _WRITE_COUNT, seed=0)

    def write_next_transition(buffer: Replay, rng: np.random.Generator) -> None:
        step, actions, outcome = next(item for item in transitions if item[2].id.max() > buffer.newest)
        buffer.write(step, actions, outcome)

    check_store(
        lambda: make_buffer(env.spec),
        write_next_transition,
        lambda buffer, rng: buffer.sample(rng, _BATCH_SIZE, n=3),
    )
