import pytest
import torch
from helpers.working_memories import INPUT_SIZE, make_memory, make_sequence, make_step_at
from torch import tensor
from torch.testing import assert_close

from memrl.memory.working import dnc

TOLERANCE = {"atol": 1e-4, "rtol": 0}
ON = 30  # a logit that saturates a gate


def test_compute_content_weights_is_softmax_of_cosine_similarity():
    matrix = tensor([[[2.0, 0], [0, 5], [-1, 0], [0, 0]]])
    weights = dnc.compute_content_weights(matrix, keys=tensor([[[3.0, 0]]]), strengths=tensor([[2.0]]))
    assert_close(weights, tensor([[[2.0, 0, -2, 0]]]).softmax(2), **TOLERANCE)


def test_compute_usage_increases_with_writes_and_decreases_with_freed_reads():
    usage = dnc.compute_usage(
        usage=tensor([[1.0, 0.5, 0]]),
        write_weights=tensor([[0, 0.5, 0.2]]),
        read_weights=tensor([[[1.0, 0, 0], [0.5, 0.5, 0]]]),
        free_gates=tensor([[0.5, 1]]),
    )
    assert_close(usage, tensor([[0.25, 0.375, 0.2]]))


def test_compute_allocation_weights_prefers_lowest_usage():
    weights = dnc.compute_allocation_weights(tensor([[0.5, 0.2, 1.0], [0, 0, 0], [1, 1, 1]]))
    assert_close(weights, tensor([[0.1, 0.8, 0], [1, 0, 0], [0, 0, 0]]), **TOLERANCE)


def test_compute_links_records_write_order():
    one_hot = torch.eye(4)[:, None]
    links, precedence = torch.zeros(1, 4, 4), torch.zeros(1, 4)
    for slot in 2, 0, 3:
        links, precedence = dnc.compute_links(links, precedence, one_hot[slot])
    assert links[0].nonzero().tolist() == [[0, 2], [3, 0]]
    assert precedence.tolist() == [[0, 0, 0, 1]]

    modes = tensor([[[0.2, 0.3, 0.5]]])  # backward, content, forward
    read_weights = dnc.compute_read_weights(one_hot[1][None], links, one_hot[0][None], modes)
    assert_close(read_weights, tensor([[[0, 0.3, 0.2, 0.5]]]))

    links, _ = dnc.compute_links(links, precedence, one_hot[0])  # rewriting a slot removes its old links
    assert links[0].nonzero().tolist() == [[0, 3]]


def test_dnc_with_scripted_controller_reads_items_in_write_order():
    memory = make_memory("dnc size=2 slots=4 width=3 heads=1")
    items = torch.eye(3)[[1, 2, 0]].tolist()
    memory.interface.weight.detach().zero_()
    state = memory.initial(1)

    def run_step(write_vector=(0, 0, 0), key=(0, 0, 0), write_gate=-ON, modes=(0, ON, 0), step_id=9):
        nonlocal state
        keys = [*key, 0, 0, 0]
        strengths = [ON, 0]
        gates = [ON, ON, ON, -ON, ON, write_gate]  # erase (3), free, allocation, write
        memory.interface.bias.detach().copy_(tensor([*keys, *write_vector, *strengths, *gates, *modes]))
        read, state = memory(
            torch.zeros(1, INPUT_SIZE).double(), state, make_step_at((0, 0), step_id=step_id)
        )
        slot = read.weights[0, 0].argmax()
        return read.value[0, 2:].round().tolist(), read.sources[0, 0, slot].item()

    for index, item in enumerate(items):
        run_step(item, write_gate=ON, step_id=index)
    assert run_step(key=items[0]) == (items[0], 0)
    assert [run_step(modes=(0, 0, ON)) for _ in range(2)] == [(items[1], 1), (items[2], 2)]
    assert run_step(modes=(ON, 0, 0)) == (items[1], 1)


@pytest.mark.parametrize("scale", [0, 1e3], ids=["zero_rows", "saturated_gates"])
def test_dnc_gradients_are_finite(scale):
    memory = make_memory("dnc size=6 slots=4 width=3").float()
    x, steps = make_sequence(0, length=60, reset_probability=0.02)
    for parameter in memory.interface.parameters():
        parameter.detach().mul_(scale)
    outputs, _ = memory.unroll(x.float(), memory.initial(4), steps)
    outputs.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in memory.parameters())
