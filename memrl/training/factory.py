"""Construct an agent from a config, with the run's device, threads and seed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from memrl.agent import Agent, Context
from memrl.configuration import registry
from memrl.configuration.run_config import Config
from memrl.errors import InputError
from memrl.step import EnvSpec
from memrl.utils.seeding import derive_seed, seed_cuda


def resolve_device(name: str) -> torch.device:
    """Return the device for a `device=` setting. `auto` is CUDA where it is available."""
    name = name.lower()
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d*))?", name):
        raise InputError(f"device={name}: choose auto, cpu, cuda or cuda:N")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name != "cpu" and int(name.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device={name}: torch finds {torch.cuda.device_count()} CUDA devices; try device=cpu"
        )
    return torch.device(name)


@contextmanager
def isolate_torch_state(config: Config, seed: int) -> Iterator[None]:
    """Seed torch and set the run's thread count, and restore the caller's state afterwards."""
    device = resolve_device(config.run.device)
    previous_thread_count = torch.get_num_threads()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        seed_cuda(device, seed)
        torch.set_num_threads(config.run.threads)
        try:
            yield
        finally:
            torch.set_num_threads(previous_thread_count)


def make_agent(config: Config, env: EnvSpec) -> Agent:
    """Construct the config's agent.

    Raises:
        InputError: The agent does not support the env, or cannot be allocated.
    """
    agent_class = config.agent_class
    if not isinstance(env.actions, agent_class.action_spaces):
        expected = " or ".join(space.__name__ for space in agent_class.action_spaces)
        raise InputError(
            f"agent={config.agent_name} needs {expected} actions, and this env has {env.actions}; "
            f"these agents take them: {', '.join(_find_compatible_agents(env))}"
        )
    if agent_class.uses_pose and not env.has_pose:
        raise InputError(f"agent={config.agent_name} needs a pose, and env={config.env_name} provides none")
    context = Context(
        env, config.env.count, resolve_device(config.run.device), derive_seed(config.run.seed, "agent")
    )
    try:
        return agent_class(config.agent, context)
    except MemoryError as error:
        raise InputError(f"the agent is too large for this machine; lower its capacities: {error}") from error


def _find_compatible_agents(env: EnvSpec) -> Iterator[str]:
    for name, entry_point in registry.list_entry_points("agents").items():
        with suppress(ImportError):  # a broken plug-in must not hide the real error
            agent_class = entry_point.load()
            if isinstance(env.actions, agent_class.action_spaces) and (
                env.has_pose or not agent_class.uses_pose
            ):
                yield name
