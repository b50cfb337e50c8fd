"""Properties of `forward` and `unroll` that all working memories share."""

import pytest
import torch
from helpers.working_memories import make_memory, make_sequence
from hypothesis import given, settings
from hypothesis import strategies as st

from memrl import WorkingMemory
from memrl.utils.pytree import tree_map, tree_select

NEURAL_MAP = "neural_map cells=3 channels=4 filters=2"
STATEFUL_MEMORIES = [
    "trace length=3",
    "lstm size=6",
    "gru size=6",
    NEURAL_MAP,
    f"{NEURAL_MAP} write=hard",
    f"{NEURAL_MAP} key_value=true",
    f"{NEURAL_MAP} ego=true",
    "neural_map cells=1 channels=4",
    "window size=6 length=3 context=linear",
    "window size=6 length=3 context=lstm",
    "window size=6 length=3 context=feedback",
    "dnc size=6 slots=4 width=3 heads=2",
]


def unroll_stepwise(memory, x, state, steps):
    """The reference `unroll`: one env and one step at a time."""
    outputs, final_states = [], []
    for env_index in range(x.shape[1]):
        env_state = tree_select(state, [env_index])
        env_outputs = []
        for time in range(len(x)):
            if steps.first[time, env_index]:
                env_state = memory.initial(1)
            read, env_state = memory(x[time, [env_index]], env_state, steps[time, [env_index]])
            env_outputs.append(read.value[0])
        outputs.append(torch.stack(env_outputs))
        final_states.append(env_state)
    return torch.stack(outputs, 1), tree_map(lambda *leaves: torch.cat(leaves), *final_states)


@pytest.mark.parametrize("description", ["none", *STATEFUL_MEMORIES])
@settings(max_examples=6)
@given(seed=st.integers(0, 99), length=st.integers(1, 9), reset_probability=st.sampled_from([0.2, 0, 0.7]))
def test_unroll_matches_stepwise_reference(description, seed, length, reset_probability):
    torch.manual_seed(seed)
    memory = make_memory(description)
    warmup_x, warmup_steps = make_sequence(seed + 100, length=4)
    x, steps = make_sequence(seed, length, reset_probability=reset_probability)
    results = []
    for unroll in (unroll_stepwise, type(memory).unroll):
        _, state = unroll(memory, warmup_x, memory.initial(4), warmup_steps)
        outputs, state = unroll(memory, x, state, steps)
        assert outputs.shape == (length, 4, memory.size)
        loss = outputs.sin().sum() + x.sum()
        gradients = torch.autograd.grad(loss, [x, warmup_x, *memory.parameters()], materialize_grads=True)
        results.append((outputs, () if state is None else state, gradients))
    torch.testing.assert_close(*results)


def test_lstm_unroll_matches_default_unroll_in_float32():
    """torch uses the fused kernel only in float32."""
    memory = make_memory("lstm size=32").float()
    x, steps = make_sequence(0, length=20)
    results = []
    for unroll in (WorkingMemory.unroll, type(memory).unroll):
        outputs, state = unroll(memory, x.float(), memory.initial(4), steps)
        results.append((outputs, state, torch.autograd.grad(outputs.sum(), [*memory.parameters()])))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("description", STATEFUL_MEMORIES)
def test_unroll_gradients_stay_within_episode(description):
    memory = make_memory(description)
    x, steps = make_sequence(0, length=6, reset_probability=0)
    steps.first[3, 1] = True
    outputs, _ = memory.unroll(x, memory.initial(4), steps)
    has_gradient = torch.autograd.grad(outputs[5, 1].sum(), x)[0].abs().sum(2) > 0
    assert has_gradient[3:5, 1].all()
    assert not has_gradient[:3].any()
    assert not has_gradient[:, [0, 2, 3]].any()


@pytest.mark.parametrize("description", STATEFUL_MEMORIES)
def test_forward_and_unroll_do_not_modify_input_state(description):
    memory = make_memory(description)
    x, steps = make_sequence(0)
    with torch.no_grad():
        _, state = memory.unroll(x, memory.initial(4), steps)
        expected_state = tree_map(torch.clone, state)
        memory(x[0], state, steps[0])
        memory.unroll(x, state, steps)
    torch.testing.assert_close(state, expected_state)


@pytest.mark.parametrize("description", STATEFUL_MEMORIES)
def test_forward_and_unroll_accept_steps_without_ids(description):
    memory = make_memory(description)
    x, steps = make_sequence(0)
    expected_outputs, _ = unroll_stepwise(memory, x, memory.initial(4), steps)
    steps.id[:] = -1
    for unroll in unroll_stepwise, type(memory).unroll:
        outputs, _ = unroll(memory, x, memory.initial(4), steps)
        torch.testing.assert_close(outputs, expected_outputs)
