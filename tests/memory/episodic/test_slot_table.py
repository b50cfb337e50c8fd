"""The DND's LRU eviction."""

import numpy as np
import pytest
from helpers.episodic import make_two_entry_dnd
from hypothesis import given
from hypothesis import strategies as st

from memrl import DND

action_state_pairs = st.tuples(st.integers(0, 1), st.integers(0, 9))
operation_lists = st.lists(
    st.one_of(st.lists(action_state_pairs, max_size=9), action_state_pairs), max_size=30
)


@given(operation_lists, st.integers(1, 4))
def test_eviction_is_least_recently_used(operations, capacity):
    """A list is a batch to write, and a pair is a read. The reference dicts are ordered by last use."""
    memory = DND(1, 2, capacity=capacity, neighbours=1, alpha=0.5)
    reference = [{}, {}]
    for operation_index, operation in enumerate(operations):
        if isinstance(operation, list):
            keys = np.array([state for _, state in operation])[:, None]
            memory.write(keys, operation_index + np.arange(len(keys)), [action for action, _ in operation])
            for target, (action, state) in enumerate(operation, start=operation_index):
                table = reference[action]
                table[state] = (table.pop(state, target) + target) / 2
                if len(table) > capacity:
                    del table[next(iter(table))]
        elif reference[operation[0]]:
            action, query = operation[0], operation[1] + 0.25
            table = reference[action]
            nearest = min(table, key=lambda state: abs(state - query))
            table[nearest] = table.pop(nearest)
            assert memory([[query]], [action]).item() == pytest.approx(table[nearest])
        for action, expected in enumerate(reference):
            entries = memory.get_entries(action)
            actual = dict(zip(entries.keys[:, 0].tolist(), entries.values.tolist(), strict=True))
            assert actual == pytest.approx(expected)


def test_eviction_sorts_once_per_capacity_evictions(monkeypatch):
    memory = DND(1, capacity=200, index="torch")
    argsort, calls = np.argsort, []

    def record_argsort(*args, **kwargs):
        calls.append(args)
        return argsort(*args, **kwargs)

    monkeypatch.setattr(np, "argsort", record_argsort)
    for state in range(600):
        memory.write([[float(state)]], 0.0)
    assert len(calls) == 2
    assert memory.keys[0, :, 0].min() == 400


def test_eviction_ignores_reads_in_eval_mode():
    memory = make_two_entry_dnd(capacity=2, neighbours=1).eval()
    memory([[1.0, 0.0]])
    memory.write([[5.0, 5.0]], 30.0)
    assert memory.values[0].tolist() == [30, 20]
