import pytest

from memrl.sweeps.resources import estimate_resources
from memrl.sweeps.trials import resolve_trials


def test_estimate_resources_counts_replay_buffer_at_final_size():
    grid = {
        "agent": "dqn",
        "env": "helpers.components:Corridor",
        "steps": "10k,60k,1M",
        "agent.replay": "110k",
    }
    requests = estimate_resources(resolve_trials(grid)).values()
    bytes_at_10k, bytes_at_60k, bytes_at_capacity = (request.memory_bytes for request in requests)
    frame_bytes = 64
    assert 50_000 * frame_bytes < bytes_at_60k - bytes_at_10k < 50_000 * 4 * frame_bytes
    assert bytes_at_capacity - bytes_at_60k == pytest.approx(bytes_at_60k - bytes_at_10k, rel=0.01)


def test_estimate_resources_counts_doom_engines():
    """Also fails if `env.threads`, which is looked up by name, is renamed."""
    grid = {"agent": "random", "env": "vizdoom", "env.count": 3, "threads": 1}
    (request,) = estimate_resources(resolve_trials(grid)).values()
    assert request.count_cores(available_cores=2) == 2
    assert request.count_cores(available_cores=64) == 3
