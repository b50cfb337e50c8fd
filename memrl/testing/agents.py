"""Checks of a complete agent, after a short training run."""

import copy
import dataclasses
import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from memrl.agent import Agent, Mode
from memrl.configuration.run_config import Config
from memrl.env import Env
from memrl.memory.base import WorkingMemory
from memrl.step import Step
from memrl.testing.assertions import (
    UNSAVED_STATE_CAUSE,
    CheckFailed,
    check_condition,
    flatten_tree,
    format_changed_names,
    format_names,
    roundtrip_checkpoint,
    seed_torch,
    snapshot_state,
    tree_allclose,
)
from memrl.testing.dummy_env import DummyEnv, collect_random_steps
from memrl.testing.memories import MemoryChecker
from memrl.training.collector import Collector
from memrl.training.env_runner import Episodes
from memrl.training.evaluation import evaluate_agent
from memrl.training.factory import isolate_torch_state, make_agent
from memrl.utils.pytree import tree_detach, tree_map, tree_reset
from memrl.utils.torch_utils import collect_weights

_ENV_COUNT = 4
_TRAINING_CHUNK_STEPS = 128
_SEQUENCE_LENGTH = 8
# The built-in learners start after thousands of steps. A setting with one of these names is capped, in a
# custom agent too. The tests check that each name exists.
SETTING_CAPS = {
    "learn_from": 48,
    "epsilon_from": 0,
    "epsilon_until": 128,
    "update_every": 32,
    "target_every": 64,
    "rollout": 64,
    "explorer_rollout": 32,
    "trial_updates": 2,
    "epochs": 1,
    "write_every": 4,
    "round_every": 64,
    "temporal_updates": 2,
    "replay": 4096,
}


def check_agent(
    agent: str | type,
    overrides: Mapping[str, Any] | None = None,
    *,
    env: str | type | None = None,
    steps: int = 4096,
) -> None:
    """Train an agent briefly on the CPU, and check its gradients, checkpoints and evaluation.

    Args:
        agent: A class, or a name as `agent=` takes it.
        overrides: Settings by dotted key, such as `{"agent.memory": "gru"}`. Those that delay learning, such
            as `agent.learn_from`, are lowered unless they are given here.
        env: A class or a name. The default has random vectors, poses, failures and suitable actions.
        steps: The number of steps within which every trainable weight must change.

    Raises:
        CheckFailed: At the first defect.
    """
    config = _make_config(agent, env, overrides or {})
    with ExitStack() as stack:

        def make_env(env_count: int) -> Env:
            return stack.enter_context(config.env_class(dataclasses.replace(config.env, count=env_count)))

        def make_collector() -> Collector:
            episodes = Episodes(make_env(config.env.count), config.env.count, config.run.seed)
            return Collector(make_agent(config, episodes.env.spec), episodes, np.random.default_rng(0))

        def collect_sequence(env_count: int, seed: int) -> list[Step]:
            transitions = collect_random_steps(make_env(env_count), env_count, _SEQUENCE_LENGTH, seed)
            return [step for step, _, _ in transitions]

        stack.enter_context(isolate_torch_state(config, config.run.seed))
        collector = make_collector()
        _check_working_memories(make_collector())
        _check_weights_change(collector, steps)
        _check_checkpoint(collector, make_collector())

        env_count = config.agent_class.env_count or _ENV_COUNT
        sequences = [collect_sequence(env_count, seed) for seed in (1, 2)]
        before = snapshot_state(collector.agent)
        for module in collector.agent.find_members(nn.Module).values():
            module.eval()
        _check_episode_isolation(collector.agent, *sequences)
        _check_env_isolation(collector.agent, *sequences)
        evaluate_agent(collector.agent, config, episodes=env_count, seed=0)
        changed_names = format_changed_names(before, snapshot_state(collector.agent))
        check_condition(
            not changed_names,
            f"Evaluation changes the agent's {changed_names}",
            "act writes or counts without testing mode.training, or draws from self.rng instead of mode.rng",
        )


def _make_config(agent: str | type, env: str | type | None, overrides: Mapping[str, Any]) -> Config:
    uncapped = Config.from_overrides(agent, env or DummyEnv, overrides)
    agent_class = uncapped.agent_class
    values: dict[str, Any] = {"device": "cpu", "threads": 1, "env.count": agent_class.env_count or _ENV_COUNT}
    if env is None:
        values["env.continuous"] = spaces.Discrete not in agent_class.action_spaces
    for name, value in vars(uncapped.agent).items():
        if name in SETTING_CAPS and isinstance(value, int):
            values[f"agent.{name}"] = min(value, SETTING_CAPS[name])
    return Config.from_overrides(agent, env or DummyEnv, {**values, **overrides})


def _train_steps(collector: Collector, steps: int) -> list[np.ndarray]:
    """Train for at least `steps`, and return the actions taken."""
    actions = []
    for _ in range(math.ceil(steps / collector.episodes.count)):
        actions.append(collector.collect_step(training=True)[1].action)
        collector.agent.learn()
    return actions


def _check_working_memories(collector: Collector) -> None:
    """Check each working memory that the agent acts with, at the input size that the agent gives it."""
    memories = collector.agent.find_members(WorkingMemory)  # type: ignore[type-abstract]
    unused_copies = copy.deepcopy(memories)
    input_sizes: dict[str, int] = {}
    for name, memory in memories.items():
        memory.register_forward_pre_hook(
            lambda _, args, name=name: input_sizes.update({name: args[0].shape[1]})
        )
    collector.collect_step(training=True)
    for name, input_size in input_sizes.items():
        try:
            with seed_torch(0):
                MemoryChecker(unused_copies[name], input_size, collector.agent.context.env).check_all()
        except CheckFailed as error:
            raise CheckFailed(f"agent.{name}: {error}") from None


def _check_weights_change(collector: Collector, max_steps: int) -> None:
    weights = collect_weights(collector.agent)
    unchanged = {name: weight.detach().clone() for name, weight in weights.items() if weight.requires_grad}
    while True:
        _train_steps(collector, _TRAINING_CHUNK_STEPS)
        unchanged = {name: start for name, start in unchanged.items() if torch.equal(weights[name], start)}
        if not unchanged or collector.agent.steps >= max_steps:
            break
    check_condition(
        not unchanged,
        f"Weights get no gradient: {format_names(list(unchanged))} did not change "
        f"in {collector.agent.steps} steps",
        "they are detached from the loss or missing from the optimizer. If they are frozen on purpose, call "
        "requires_grad_(False); if learning starts later, raise steps=",
    )


def _check_checkpoint(original: Collector, restored: Collector) -> None:
    roundtrip_checkpoint(
        {"agent": original.agent, "collector": original}, {"agent": restored.agent, "collector": restored}
    )
    actions = []
    for collector in original, restored:
        with seed_torch(1):
            actions.append(_train_steps(collector, _TRAINING_CHUNK_STEPS))
    changed_names = format_changed_names(snapshot_state(original.agent), snapshot_state(restored.agent))
    check_condition(
        not changed_names and tree_allclose(*actions),
        "State is lost by a checkpoint: after more training, a restored agent differs "
        f"in its {changed_names or 'actions'}",
        f"{UNSAVED_STATE_CAUSE}; or it draws from a generator other than mode.rng, self.rng and torch's",
    )


def _collect_decisions(agent: Agent, sequence: list[Step]) -> list[dict[str, Any]]:
    """Return the arrays [env, ...] of the agent's evaluation decision at each step, by name."""
    env_count = len(sequence[0].id)
    carry = agent.initial(env_count)
    decisions = []
    for t, step in enumerate(sequence):
        mode = Mode(np.random.default_rng(t), training=False, evidence=True)
        with torch.no_grad(), seed_torch(t):
            carry = tree_reset(carry, agent.initial(env_count), step.first)
            decision = agent.act(agent.mask_step(step), carry, mode)
        carry = decision.carry
        outputs = {
            "action": decision.action,
            "values": decision.values,
            "reads": {name: read.value for name, read in decision.reads.items()},
            "carry": tree_map(copy.copy, tree_detach(carry)),
        }
        decisions.append(flatten_tree(outputs))
    return decisions


def _check_episode_isolation(agent: Agent, sequence: list[Step], other_sequence: list[Step]) -> None:
    before = snapshot_state(agent)
    decisions = _collect_decisions(agent, sequence)
    _collect_decisions(agent, other_sequence)
    is_repeatable = tree_allclose(decisions, _collect_decisions(agent, sequence))
    changed_names = format_changed_names(before, snapshot_state(agent))
    check_condition(
        is_repeatable,
        "State leaks across episodes: in evaluation, an episode's decisions depend on the previous episode"
        + (f". Evaluation changes the agent's {changed_names}" if changed_names else ""),
        "act stores episode state on self instead of in the carry, learns without testing mode.training, "
        "or draws from a generator other than mode.rng",
    )


def _check_env_isolation(agent: Agent, sequence: list[Step], other_sequence: list[Step]) -> None:
    env_count = len(sequence[0].id)
    if env_count == 1:
        return
    decisions = _collect_decisions(agent, sequence)
    for env_index in 0, env_count - 1:
        indices = np.array([env_index])
        mixed_sequence = [
            other.replace_envs(indices, step[indices])
            for step, other in zip(sequence, other_sequence, strict=True)
        ]
        differing_names = {
            name.lstrip(".")
            for expected, actual in zip(decisions, _collect_decisions(agent, mixed_sequence), strict=True)
            for name in expected
            if not tree_allclose(expected[name][env_index], actual[name][env_index])
        }
        check_condition(
            not differing_names,
            f"State leaks across the batch dimension: "
            f"other envs changed the {format_names(sorted(differing_names))} "
            f"of env {env_index}",
            "a mean, softmax, normalization or step.first.any() reduces over the first (env) axis",
        )
