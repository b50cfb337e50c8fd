import io
import math

import numpy as np
import pytest
import torch
from helpers.episodic import make_two_entry_dnd

from memrl import DND, InputError

INDEXES = ["auto", "exact", "ivf", "torch"]


@pytest.mark.parametrize("index", INDEXES)
def test_dnd_read_pads_missing_neighbours(index):
    read = make_two_entry_dnd(actions=2, neighbours=3, delta=0.5, index=index).read([[0.0, 0.0]])
    assert read.value[0].tolist() == pytest.approx([12.5, 0])
    assert read.weights.flatten().tolist() == pytest.approx([0.75, 0.25, 0, 0, 0, 0])
    assert read.entries.tolist() == [[[0, 1, -1], [-1, -1, -1]]]
    assert read.sources.tolist() == [[[7, 8, -1], [-1, -1, -1]]]
    assert read.values.tolist() == [[[10, 20, 0], [0, 0, 0]]]
    assert read.distances.tolist() == [[[1, 2, math.inf], [math.inf] * 3]]


def test_dnd_accepts_empty_batches():
    memory = make_two_entry_dnd(actions=2)
    memory.write(torch.empty(0, 2), [], [])
    assert len(memory) == 2
    assert memory(torch.empty(0, 2)).shape == (0, 2)


@pytest.mark.parametrize("index", ["auto", "exact", "torch"])
@pytest.mark.parametrize("batch_size", [1, 40])
def test_dnd_read_matches_brute_force(index, batch_size):
    keys, values, actions = torch.randn(900, 6), torch.randn(900), torch.randint(3, (900,))
    memory = DND(6, 3, neighbours=7, index=index)
    for chunk in torch.arange(900).split(100):  # the tables are reallocated between chunks
        memory.write(keys[chunk], values[chunk], actions[chunk])
    queries, query_actions = torch.randn(batch_size, 6), torch.randint(3, (batch_size,))
    expected = torch.empty(batch_size, 3)
    for query_index, action in np.ndindex(batch_size, 3):
        differences = keys[actions == action] - queries[query_index]
        squared_distances, nearest = differences.square().sum(1).topk(7, largest=False)
        kernel = 1 / (squared_distances + 1e-3)
        expected[query_index, action] = kernel @ values[actions == action][nearest] / kernel.sum()
    torch.testing.assert_close(memory(queries), expected)
    torch.testing.assert_close(memory(queries, query_actions), expected[range(batch_size), query_actions])


def test_dnd_read_with_stored_hash_returns_only_that_entry():
    memory = DND(1, 2, kernel="mean")
    memory.write([[0.0], [1.0], [0.0], [1.0]], [2.0, 4.0, 6.0, 10.0], [0, 0, 1, 1], hashes=[1, 2, 3, 2])
    assert memory([[0.0]]).tolist() == [[3, 8]]
    assert memory.read([[0.0], [0.0]], hashes=[1, 2]).value.tolist() == [[2, 8], [4, 10]]


@pytest.mark.parametrize(
    ("revisit", "expected_values"), [("blend", [5.0]), ("max", [8.0]), ("append", [0.0, 8.0, 6.0])]
)
def test_dnd_write_applies_revisit_rule_within_batch(revisit, expected_values):
    memory = DND(1, revisit=revisit, alpha=0.5)
    memory.write([[0.0], [0.1], [0.2]], [0.0, 8.0, 6.0], hashes=[5, 5, 5], sources=[1, 2, 3])
    assert memory.values[0, : len(memory)].tolist() == expected_values
    assert memory.keys[0, 0].item() == 0
    assert memory.column("source", 0)[-1] == 3


@pytest.mark.parametrize("index", INDEXES)
def test_dnd_append_retains_newest_copies(index):
    memory = DND(1, neighbours=4, revisit="append", index=index)
    memory.write(torch.zeros(100, 1), torch.arange(100.0))
    assert len(memory) == 4
    assert memory([[0.0]]).item() == 97.5


def test_dnd_works_under_autocast_and_inference_mode():
    memory = DND(8, neighbours=1, index="torch")
    keys = 1 + 0.01 * torch.randn(600, 8)
    with torch.inference_mode():
        memory.write(keys[:300], torch.arange(300.0))
    memory.write(keys[300:], torch.arange(300.0, 600.0))
    with torch.autocast("cpu"):
        assert memory(keys, 0).tolist() == list(range(600))


def apply_nan_gradients(memory):
    (memory([[0.0, 0.0]]) * math.nan).sum().backward()
    memory.apply_gradients(0.1)


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda memory: memory.write([[0.0, math.nan]], 1.0),
        lambda memory: memory.write([[0.0, 1e30]], 1.0),
        lambda memory: memory.write([[0.0, 0.0], [3.0, 3.0]], [1.0, math.inf]),
        lambda memory: memory.write([[0.0, 0.0]], 1.0, rewards=math.nan),
        lambda memory: memory.write([[0.0, 0.0]], [1.0, 2.0]),
        lambda memory: memory.write([[0.0, 0.0]], 1.0, actions=-1),
        lambda memory: memory.write([[0.0, 0.0]], 1.0, actions=0.5),
        lambda memory: memory.write([0.0, 0.0], 1.0),
        lambda memory: memory.read([[math.nan, 0.0]]),
        lambda memory: memory.read([[0.0, 0.0]], actions=[1]),
        lambda memory: memory.rekey(lambda ids: torch.full((2, 2), math.nan)),
        lambda memory: memory.remove(0, np.array([0, 1])),
        lambda memory: memory.remove(0, np.array([True])),
        lambda memory: memory.half(),
        apply_nan_gradients,
    ],
)
def test_dnd_invalid_input_raises_and_changes_nothing(invalid_call):
    memory = make_two_entry_dnd()
    with pytest.raises(InputError):
        invalid_call(memory)
    assert len(memory) == 2
    assert memory.keys[0, :2].tolist() == [[1, 0], [0, 2]]
    assert memory.values[0, :2].tolist() == [10, 20]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"neighbours": 0}, "neighbours must be >= 1, got 0"),
        ({"delta": 0}, "delta must be > 0, got 0"),
        ({"alpha": 2}, r"alpha must be in \[0, 1\], got 2"),
    ],
)
def test_dnd_constructor_error_names_argument(settings, message):
    with pytest.raises(InputError, match=message):
        DND(2, **settings)


@pytest.mark.parametrize("index", INDEXES)
def test_dnd_rekey_and_forget_before(index):
    old_keys, new_keys, ids = torch.randn(800, 4), torch.randn(800, 4), np.arange(800)
    memory = DND(4, 2, neighbours=1, index=index, alpha=1)
    memory.write(old_keys, ids, ids % 2, sources=ids, hashes=ids)
    memory.rekey(lambda sources: new_keys[sources])
    assert memory(new_keys, ids % 2).tolist() == ids.tolist()
    memory.forget_before(200)
    assert memory.sizes == [300, 300]
    assert memory(new_keys[200:], ids[200:] % 2).tolist() == ids[200:].tolist()
    memory.write(new_keys[[0, 400]], -1.0, hashes=[0, 400])  # hash 0 was removed, and hash 400 is a revisit
    assert memory.sizes == [301, 300]
    assert memory(new_keys[[0, 400]], 0).tolist() == [-1, -1]


@pytest.mark.parametrize("index", INDEXES)
def test_dnd_remove_updates_index(index):
    keys, ids = torch.randn(800, 4), np.arange(800)
    memory = DND(4, neighbours=1, index=index)
    memory.write(keys, ids)
    memory.remove(0, ids % 2 == 0)
    assert memory.sizes == [400]
    assert memory(keys[1::2], 0).tolist() == ids[1::2].tolist()


@pytest.mark.parametrize(("saved_index", "loaded_index"), [("ivf", "ivf"), ("exact", "torch")])
def test_dnd_state_dict_roundtrip(saved_index, loaded_index):
    original = DND(4, 2, capacity=400, neighbours=3, index=saved_index)
    restored = DND(4, 2, capacity=400, neighbours=3, index=loaded_index)
    keys = torch.randn(1100, 4)
    original.write(keys[:1000], torch.randn(1000), torch.randint(2, (1000,)))
    original(keys[:50])
    file = io.BytesIO()
    torch.save(original.state_dict(), file)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    torch.testing.assert_close(restored.eval()(keys), original.eval()(keys))
    for memory in original, restored:
        memory.write(keys[900:], 1.0)
    assert torch.equal(restored.keys, original.keys)
    assert torch.equal(restored.values, original.values)


def test_dnd_load_state_dict_rejects_other_key_size():
    with pytest.raises(InputError, match="key_size=2, actions=1; expected key_size=3, actions=1"):
        DND(3).load_state_dict(make_two_entry_dnd().state_dict())
