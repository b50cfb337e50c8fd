import dataclasses

import numpy as np
import pytest
import torch
from helpers.working_memories import ENV_SPEC, INPUT_SIZE, make_memory, make_step_at

from memrl import InputError, MemoryChoice

NEURAL_MAP = "neural_map cells=4 channels=4 filters=2"  # cells of 1 x 2 units, starting at (-2, 0)


def test_get_cell_indices_scales_and_clips_poses():
    step = make_step_at((-2, 0), (-1.01, 1.9), (-0.5, 0), (-2, 2.1), (2, 8), (99, -99))
    assert make_memory(NEURAL_MAP).get_cell_indices(step).tolist() == [0, 0, 1, 4, 15, 3]


@pytest.mark.parametrize("variant", ["", "write=hard", "key_value=true"])
def test_neural_map_matches_paper_equations(variant):
    memory = make_memory(f"{NEURAL_MAP} {variant}")
    s = torch.randn(1, INPUT_SIZE).double()
    grid = torch.randn(1, 16, 4).double()
    _, initial_sources = memory.initial(1)
    agent_cell = 6
    read, (next_grid, sources) = memory(s, (grid, initial_sources), make_step_at((0.5, 3), step_id=7))

    cells = grid[0]
    m = grid[:, agent_cell]
    image = cells.T.reshape(1, 4, 4, 4)
    r = memory.summary(memory.convolution(image).relu().permute(0, 2, 3, 1).flatten(1)).tanh()
    keys, values = (cells[:, :2], cells[:, 2:]) if "key_value" in variant else (cells, cells)
    alpha = torch.stack([memory.query(torch.cat([s, r], 1))[0] @ key for key in keys]).softmax(0)
    c = sum(weight * value for weight, value in zip(alpha, values, strict=True))[None]
    if "hard" in variant:
        w = memory.writer(torch.cat([s, r, c, m], 1)).tanh()
    else:
        w = memory.writer(torch.cat([s, r, c], 1), m)

    torch.testing.assert_close(read.value, torch.cat([r, c, w], 1))
    torch.testing.assert_close(read.weights[0], alpha)
    torch.testing.assert_close(read.values[0], values)
    torch.testing.assert_close(next_grid[:, agent_cell], w)
    assert (next_grid != grid).any(2)[0].nonzero().tolist() == [[agent_cell]]
    assert (sources[0] == 7).nonzero().tolist() == [[agent_cell]]


def find_nonzero_features(memory, grid, position):
    """Return the (y, x) of each nonzero input of the global read's linear layer."""
    features = []
    with memory.summary.register_forward_pre_hook(lambda module, inputs: features.append(inputs[0])):
        memory(torch.zeros(1, INPUT_SIZE).double(), (grid, memory.initial(1)[1]), make_step_at(position))
    side = round((features[0].numel() / 2) ** 0.5)
    return features[0].view(side, side, 2).any(2).nonzero().tolist()


def test_neural_map_ego_view_shifts_with_agent_position():
    egocentric = make_memory(f"{NEURAL_MAP} ego=true")
    allocentric = make_memory(NEURAL_MAP)
    for memory in egocentric, allocentric:
        memory.convolution.weight.detach().zero_()[:, :, 1, 1] = 1
    grid = torch.zeros(1, 16, 4).double()
    grid[0, 2 * 4 + 1] = 1  # a landmark at x = 1, y = 2
    center = 3
    for x, y in np.ndindex(4, 4):
        position = (x - 1.5, 2 * y + 1)
        assert find_nonzero_features(allocentric, grid, position) == [[2, 1]]
        assert find_nonzero_features(egocentric, grid, position) == [[center + 2 - y, center + 1 - x]]


@pytest.mark.parametrize("agent", ["neural_map", "dqn agent.memory=neural_map"])
def test_neural_map_rejects_env_without_pose(train, agent):
    with pytest.raises(InputError, match="neural_map needs a pose, which this env does not provide"):
        train(f"agent={agent} env=gym")


def test_neural_map_rejects_env_without_bounds():
    with pytest.raises(InputError, match="bounds"):
        MemoryChoice.from_name("neural_map", {}).build(INPUT_SIZE, dataclasses.replace(ENV_SPEC, bounds=None))
