"""Measures the wall-clock throughput of `memrl.train`, including its logging."""

import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import memrl


class _StopTraining(Exception):
    """Exits the run before its checkpoint and final evaluation."""


def measure_training_rate(
    agent: str,
    env: str,
    settings: dict[str, Any],
    warmup_steps: int,
    steps: int,
    prepare_agent: Callable[[Any], None] = lambda agent: None,
) -> float:
    """Return the steps per second of a training run.

    Args:
        agent: The agent's name.
        env: The env's name.
        settings: Overrides by dotted key.
        warmup_steps: The number of steps before the timing starts.
        steps: The number of steps to time.
        prepare_agent: Called with the agent before its first step.
    """
    agent_class: Any = memrl.config(agent, env).agent_class
    samples: list[tuple[int, float]] = []  # (step count, time) at the start and at the end

    class TimedAgent(agent_class):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            prepare_agent(self)

        def learn(self) -> dict[str, float]:
            metrics = super().learn()
            if self.steps >= warmup_steps + steps * len(samples):
                samples.append((self.steps, time.perf_counter()))
                if len(samples) == 2:
                    raise _StopTraining
            return metrics

    defaults = {"device": "cpu", "steps": 2 * (warmup_steps + steps), "checkpoint_seconds": 1e6}
    with tempfile.TemporaryDirectory() as run_directory, suppress(_StopTraining):
        memrl.train(TimedAgent, env, defaults | settings, out=run_directory, quiet=True)
    (start_step, start_time), (end_step, end_time) = samples
    return (end_step - start_step) / (end_time - start_time)
