"""The user's resource limits, and estimates of the cores and memory that each trial needs."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from memrl.checkpoint.serialization import serialize_state
from memrl.configuration.run_config import Config
from memrl.env import EnvSettings
from memrl.settings import setting
from memrl.step import EnvSpec
from memrl.sweeps.trials import Trial, annotate_errors
from memrl.training.factory import isolate_torch_state, make_agent
from memrl.training.memory_estimate import estimate_memory, open_env_and_measure_rss


@dataclass
class ResourceLimits:
    """The settings of `sweep` that control how many runs train concurrently."""

    jobs: int | None = setting(
        None, "Number of concurrent runs; null for as many as the cores and memory allow", low=1, high=1000
    )
    cpus: float | None = setting(
        None, "CPU cores reserved per run; null for the larger of its torch and env thread counts", low=0.01
    )
    gpus: float | None = setting(
        None, "GPUs reserved per run on Ray; null for 1 if the cluster has a GPU", low=0
    )


@dataclass(frozen=True)
class ResourceRequest:
    """The resources that one run needs.

    Attributes:
        torch_threads: Threads used by torch.
        env_threads: Simulators that step in parallel, given enough cores.
        memory_bytes: Estimated memory use at the end of the run.
    """

    torch_threads: int
    env_threads: int
    memory_bytes: int

    def count_cores(self, available_cores: int) -> int:
        """Return the cores to reserve. The agent and the envs alternate, so this is a maximum, not a sum."""
        return max(self.torch_threads, min(self.env_threads, available_cores))


def estimate_resources(trials: Iterable[Trial], device: str | None = None) -> dict[str, ResourceRequest]:
    """Build the env and the agent of each variant once, to validate them and to estimate their resources.

    Args:
        trials: The trials of a sweep.
        device: Overrides each trial's device, which may exist only on a remote node.

    Returns:
        A request for each `Trial.variant`.

    Raises:
        InputError: An env or an agent cannot be built, or an agent cannot be checkpointed.
    """
    measured_envs: dict[str, tuple[EnvSpec, int]] = {}
    requests = {}
    for trial in trials:
        if trial.variant in requests:
            continue
        run_settings = dataclasses.replace(trial.config.run, device=device or trial.config.run.device)
        config = dataclasses.replace(trial.config, run=run_settings)
        env_key = f"{config.env_name} {config.env!r}"
        with annotate_errors(trial.swept_overrides), isolate_torch_state(config, seed=0):
            if env_key not in measured_envs:
                with open_env_and_measure_rss(config) as (env, env_bytes):
                    measured_envs[env_key] = env.spec, env_bytes
            memory_bytes = _estimate_memory_bytes(config, *measured_envs[env_key])
        requests[trial.variant] = ResourceRequest(
            run_settings.threads, _count_env_threads(config.env), memory_bytes
        )
    torch.cuda.empty_cache()
    return requests


def _estimate_memory_bytes(config: Config, spec: EnvSpec, env_bytes: int) -> int:
    agent = make_agent(config, spec)
    serialize_state({"agent": agent})  # raises if a member cannot be checkpointed
    return estimate_memory(config, agent, env_bytes).total


def _count_env_threads(settings: EnvSettings) -> int:
    """An env that steps in parallel declares a `threads` setting, where null means one thread per env."""
    threads = getattr(settings, "threads", 1) or settings.count
    return min(threads, settings.count)
