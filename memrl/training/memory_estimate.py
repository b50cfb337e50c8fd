"""Estimate the main memory that a run uses by its last step, and check that the machine has it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import psutil

from memrl.agent import Agent
from memrl.configuration.run_config import Config
from memrl.env import Env
from memrl.errors import InputError
from memrl.memory.base import Store
from memrl.utils import system_resources
from memrl.utils.torch_utils import collect_weights

# benchmarks/durability.py compares the estimate with measured peaks.
_PROCESS_BYTES = 800_000_000  # Python and its libraries, with the code of PyPI's torch for Linux
_WORKING_BYTES = 100_000_000  # a batch's temporaries, and the code that learning loads
_WEIGHT_COPIES = 5  # with gradients, two moments, and the copy that a checkpoint makes
_ARRAY_COPIES = 2  # a checkpoint copies the arrays that are not in a store


@dataclass(frozen=True)
class MemoryEstimate:
    initial_bytes: int  # in use once the envs are open
    growth_bytes: int  # that training adds

    @property
    def total(self) -> int:
        return self.initial_bytes + self.growth_bytes

    def check_fits(self, steps: int) -> str:
        """Return the estimate as a log message. Call it after the envs are open.

        Raises:
            InputError: The growth exceeds the available memory.
        """
        available_bytes = system_resources.get_available_memory()
        description = (
            f"needs about {self.total / 1e9:.2f} GB of memory by step {steps:,}, "
            f"and {(self.initial_bytes + available_bytes) / 1e9:.2f} GB are available"
        )
        if self.growth_bytes > available_bytes:
            raise InputError(
                f"this run {description}; lower steps, or in a new run agent.replay or agent.capacity"
            )
        return f"It {description}"


@contextmanager
def open_env_and_measure_rss(config: Config) -> Iterator[tuple[Env, int]]:
    """Yield the training envs, and the resident bytes that opening them added, child processes included."""
    process = psutil.Process()
    bytes_before = system_resources.get_process_memory(process)
    with config.env_class(config.env) as env:
        yield env, max(system_resources.get_process_memory(process) - bytes_before, 0)


def estimate_memory(config: Config, agent: Agent, env_bytes: int) -> MemoryEstimate:
    """Estimate from a newly constructed `agent`, whose stores allocate memory only as they fill."""
    growth = _WORKING_BYTES
    if config.run.eval_every:
        growth += env_bytes  # evaluation opens separate envs
    growth += _WEIGHT_COPIES * sum(
        weight.nbytes for weight in collect_weights(agent).values() if weight.is_cpu
    )
    growth += _ARRAY_COPIES * sum(array.nbytes for array in agent.find_members(np.ndarray).values())
    for store in agent.find_members(Store).values():  # type: ignore[type-abstract]
        growth += store.bytes_after(config.run.steps)
    return MemoryEstimate(_PROCESS_BYTES + env_bytes, int(growth))
