"""The gradients of the DND's keys and values."""

import torch
from helpers.episodic import make_two_entry_dnd

from memrl import DND


def test_sparse_gradients_match_dense_reference_and_update_only_retrieved_rows():
    keys, values = torch.randn(60, 4), torch.randn(60)
    memory = DND(4, 2, neighbours=5, delta=0.1)
    memory.write(keys, values, 1)
    queries = torch.randn(3, 4).repeat(2, 1).requires_grad_()  # repeated queries accumulate gradients
    memory(queries, 1).square().sum().backward()
    memory.apply_gradients(0.01, decay=0.9, epsilon=0.01)

    dense_queries, dense_keys, dense_values = (
        tensor.detach().clone().requires_grad_() for tensor in (queries, keys, values)
    )
    squared_distances, nearest = (dense_queries[:, None] - dense_keys).square().sum(-1).topk(5, largest=False)
    kernel = 1 / (squared_distances + 0.1)
    ((kernel * dense_values[nearest]).sum(1) / kernel.sum(1)).square().sum().backward()
    torch.testing.assert_close(queries.grad, dense_queries.grad)
    key_scale = (0.1 * dense_keys.grad.square().mean(1, keepdim=True)).sqrt() + 0.01
    torch.testing.assert_close(memory.keys[1, :60], keys - 0.01 * dense_keys.grad / key_scale)
    critic_target_scale = (0.1 * dense_values.grad.square()).sqrt() + 0.01
    torch.testing.assert_close(memory.values[1, :60], values - 0.01 * dense_values.grad / critic_target_scale)
    updated_slots = (memory.keys[1, :60] != keys).any(1).nonzero().flatten()
    assert updated_slots.tolist() == nearest.unique().tolist()


def test_sparse_gradients_skip_reassigned_slot():
    memory = make_two_entry_dnd(capacity=2)
    memory([[0.0, 0.0]]).sum().backward()
    memory.write([[9.0, 9.0]], 1.0)
    memory.apply_gradients(0.1)
    assert memory.keys[0, 0].tolist() == [9, 9]
    assert memory.values[0, 0] == 1
    assert memory.values[0, 1] < 20


def test_sparse_gradients_accumulate_until_zero_grad():
    memory = make_two_entry_dnd(kernel="mean")
    for _ in range(100):
        memory([[0.0, 0.0]]).sum().backward()
    memory.apply_gradients(1.0, decay=1.0, epsilon=100.0)  # equivalent to SGD with learning rate 0.01
    assert memory.values[0, :2].tolist() == [9.5, 19.5]
    memory([[0.0, 0.0]]).sum().backward()
    memory.zero_grad()
    memory.apply_gradients(1.0)
    assert memory.values[0, :2].tolist() == [9.5, 19.5]
