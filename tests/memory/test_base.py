"""The generic operations of `EpisodicMemory`, on the example table and against the DND's fast paths."""

import numpy as np
import pytest
import torch
from helpers.episodic import make_attention_table

from memrl import DND, Entries, EpisodicMemory, InputError, plan

KEY_SIZE = 3
ENTRY_COUNT = 60


class GenericDND(EpisodicMemory):
    """Delegates only the four abstract methods to a DND, so that every other operation is generic."""

    def __init__(self, dnd):
        super().__init__(dnd.key_size, dnd.actions)
        self.dnd = dnd

    def read(self, queries, *, evidence=True, touch=True):
        return self.dnd.read(queries, evidence=evidence, touch=touch)

    def write(self, keys, values, actions, **metadata):
        self.dnd.write(keys, values, actions, **metadata)

    def remove(self, action, mask):
        self.dnd.remove(action, mask)

    def get_entries(self, action):
        return self.dnd.get_entries(action)


def fill_memory(memory):
    """Write random entries to actions 0 and 2. Action 1 stays empty."""
    rng = np.random.default_rng(0)
    ids = np.arange(ENTRY_COUNT)
    memory.write(
        torch.tensor(rng.normal(size=(ENTRY_COUNT, KEY_SIZE)), dtype=torch.float32),
        torch.tensor(rng.normal(size=ENTRY_COUNT), dtype=torch.float32),
        rng.choice([0, 2], ENTRY_COUNT),
        hashes=1000 + ids,
        sources=ids,
        rewards=rng.normal(size=ENTRY_COUNT).astype(np.float32),
        successors=np.where(rng.random(ENTRY_COUNT) < 0.2, -1, ids + 1),
    )
    return memory


@pytest.fixture
def dnd():
    return fill_memory(DND(KEY_SIZE, 3, neighbours=4))


@pytest.fixture
def generic():
    return fill_memory(GenericDND(DND(KEY_SIZE, 3, neighbours=4)))


def assert_same_entries(actual, expected):
    for action in range(expected.actions):
        torch.testing.assert_close(actual.get_entries(action), expected.get_entries(action))


def test_generic_sizes_and_statistics_match_dnd(generic, dnd):
    assert generic.sizes == dnd.sizes
    assert len(generic) == ENTRY_COUNT
    np.testing.assert_array_equal(generic.get_statistics().sources, dnd.get_statistics().sources)


def test_generic_forward_matches_dnd_in_values_and_gradients(generic, dnd):
    queries = torch.randn(5, KEY_SIZE, requires_grad=True)
    actions = np.array([0, 2, 1, 2, 0])
    actual, expected = generic(queries, actions), dnd(queries, actions)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sum(), queries), torch.autograd.grad(expected.sum(), queries)
    )
    torch.testing.assert_close(generic(queries), dnd(queries))


@pytest.mark.parametrize("evidence", [True, False])
@pytest.mark.parametrize("field", ["value", "weights", "entries", "values", "distances", "sources"])
def test_generic_exact_matches_match_dnd(generic, dnd, evidence, field):
    queries = torch.randn(4, KEY_SIZE)
    hashes = np.array([1003, 7, 1059, 1003])
    actual = generic.read_with_exact_matches(queries, hashes, evidence=evidence)
    expected = dnd.read_with_exact_matches(queries, hashes, evidence=evidence)
    torch.testing.assert_close(getattr(actual, field), getattr(expected, field))


def test_generic_rekey_matches_dnd(generic, dnd):
    new_keys = torch.randn(ENTRY_COUNT, KEY_SIZE)
    for memory in generic, dnd:
        memory.rekey(lambda ids: new_keys[ids])
    assert_same_entries(generic, dnd)
    torch.testing.assert_close(generic.get_entries(2).keys, new_keys[generic.get_entries(2).sources])


def test_generic_forget_before_matches_dnd(generic, dnd):
    for memory in generic, dnd:
        memory.write([[9.0] * KEY_SIZE], 1.0, 0)
        memory.forget_before(25)
    assert len(generic) == ENTRY_COUNT - 25 + 1  # the entry without a source remains
    for action in range(3):
        torch.testing.assert_close(generic.get_entries(action), dnd.get_entries(action), equal_nan=True)


def test_generic_plan_matches_dnd(generic, dnd):
    keys = torch.randn(ENTRY_COUNT + 1, KEY_SIZE)
    residuals = [plan(memory, lambda ids: keys[ids], 0.9, 5, distance_cost=0.2) for memory in (generic, dnd)]
    assert residuals[0] == pytest.approx(residuals[1])
    assert_same_entries(generic, dnd)


def test_rekey_failure_leaves_entries_unchanged():
    memory, original = (fill_memory(make_attention_table(KEY_SIZE, 3)) for _ in range(2))
    with pytest.raises(InputError, match="key_of must return"):
        memory.rekey(lambda ids: torch.zeros(1, KEY_SIZE))
    assert_same_entries(memory, original)


def test_exact_match_uses_last_duplicate():
    memory = make_attention_table(KEY_SIZE, 1)
    ids = np.arange(3)
    entries = Entries(torch.eye(3), torch.tensor([1.0, 2, 3]), np.array([5, 5, 6]), ids, np.zeros(3), ids)
    memory.write(actions=np.zeros(3, int), **entries._asdict())
    assert memory.read_with_exact_matches(torch.eye(3)[:1], np.array([5])).value.item() == 2


def test_attention_table_evicts_oldest_entries():
    memory = fill_memory(make_attention_table(KEY_SIZE, 3, capacity=5))
    unbounded = fill_memory(make_attention_table(KEY_SIZE, 3))
    assert memory.sizes == [5, 0, 5]
    torch.testing.assert_close(memory.get_entries(0), unbounded.get_entries(0).select(slice(-5, None)))
