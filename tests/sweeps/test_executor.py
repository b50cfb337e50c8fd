import pytest
import torch

from memrl.sweeps import executor
from memrl.sweeps.resources import ResourceLimits, ResourceRequest
from memrl.sweeps.trials import resolve_trials
from memrl.utils import system_resources


@pytest.mark.parametrize(
    ("threads", "limits", "available_gigabytes", "expected_count"),
    [
        (1, {}, 100, 4),
        (2, {}, 100, 2),
        (8, {}, 100, 1),
        (1, {}, 1.5, 2),
        (1, {}, 0.1, 1),
        (1, {"cpus": 4}, 100, 1),
        (2, {"jobs": 5}, 0.1, 5),
    ],
)
def test_local_executor_limits_concurrency_and_balances_gpus(
    monkeypatch, tmp_path, threads, limits, available_gigabytes, expected_count
):
    assigned_gpus = []

    def record_gpu(job, environment):
        assigned_gpus.append(environment["CUDA_VISIBLE_DEVICES"])

    request = ResourceRequest(torch_threads=threads, env_threads=1, memory_bytes=600_000_000)
    monkeypatch.setattr(system_resources, "count_available_cores", lambda: 4)
    monkeypatch.setattr(system_resources, "get_available_memory", lambda: available_gigabytes * 1e9)
    monkeypatch.setattr(executor, "estimate_resources", lambda trials: {trials[0].variant: request})
    monkeypatch.setattr(executor, "WorkerProcess", record_gpu)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    trials = resolve_trials({"agent": "random", "env": "gym", "seed": "0..5", "threads": threads})
    local_executor = executor.LocalExecutor(ResourceLimits(**limits), print)
    local_executor.prepare_trials(trials)

    started = [local_executor.try_start(tmp_path / str(index), trial) for index, trial in enumerate(trials)]

    assert sum(started) == expected_count
    assert assigned_gpus == ["3", "5", "3", "5", "3"][:expected_count]
