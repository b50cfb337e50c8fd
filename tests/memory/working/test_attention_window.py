import pytest
import torch
from helpers.working_memories import make_memory, make_sequence


@pytest.mark.parametrize("context", ["linear", "lstm", "feedback"])
def test_attention_window_matches_paper_equations(context):
    memory = make_memory(f"window size=6 length=3 context={context}")
    x, steps = make_sequence(0, length=6, env_count=1, reset_probability=0)
    state = memory.initial(1)
    lstm_state = None
    o = torch.zeros(1, 6).double()
    for time, e in enumerate(x):
        read, state = memory(e, state, steps[time])
        if context == "linear":
            h = memory.context(e)
        else:
            lstm_state = memory.context.cell(torch.cat([e, o], 1) if context == "feedback" else e, lstm_state)
            h = lstm_state[0]
        window = slice(max(time - 3, 0), time)  # excludes the current step
        p = (memory.key(x[window, 0]) @ h[0]).softmax(0)
        o = (p @ memory.value(x[window, 0]))[None]
        g = memory.from_context(h) + o
        torch.testing.assert_close(read.value, torch.cat([g[:, :3].relu(), g[:, 3:]], 1))
        is_filled = read.sources[0] >= 0
        assert read.sources[0, is_filled].tolist() == steps.id[window, 0].tolist()
        torch.testing.assert_close(read.weights[0, is_filled], p)
        assert not read.weights[0, ~is_filled].any()
