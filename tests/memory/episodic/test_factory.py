"""Selecting an episodic memory with `agent.episodic_memory`."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers.episodic import ATTENTION_TABLE, RANDOM_POLICY_WITHOUT_REPEATS, AttentionTable

import memrl

CORRIDOR = "env=helpers.components:Corridor"


@dataclass
class OffsetSettings(memrl.MemorySettings):
    offset: float = memrl.setting(0.0, "Unused")


class DNDSubclass(memrl.DND):
    Settings = OffsetSettings


class ValueOnlyTable(AttentionTable):
    def read(self, queries, *, evidence=True, touch=True):
        return memrl.Read(super().read(queries).value.detach())


class TransposedTable(AttentionTable):
    def read(self, queries, *, evidence=True, touch=True):
        return memrl.Read(super().read(queries).value.T)


class TensorReturningTable(AttentionTable):
    def read(self, queries, *, evidence=True, touch=True):
        return super().read(queries).value


class LearnedScaleTable(AttentionTable):
    def __init__(self, settings, key_size, actions, device):
        super().__init__(settings, key_size, actions, device)
        self.scale = torch.nn.Parameter(torch.ones(()))

    def read(self, queries, *, evidence=True, touch=True):
        return memrl.Read(self.scale * super().read(queries).value)


def test_default_episodic_memory_is_dnd(train):
    assert type(train(f"agent=mfec {CORRIDOR} steps=8").agent.memory) is memrl.DND


@pytest.mark.parametrize("agent", ["nec", "nec_paper", "mfec"])
def test_custom_memory_runs_under_default_presets(train, agent):
    run = train(
        f"agent={agent} env=gym steps=2100 agent.episodic_memory={ATTENTION_TABLE} "
        "agent.episodic_memory.capacity=300"
    )
    assert run.agent.memory.sizes == [300, 300]
    assert run.evaluate(2).return_mean > 0


@pytest.mark.parametrize(("sweeps", "expected_success_rate"), [(100, 1), (0, 0)])
def test_custom_memory_learns_by_planning(train, sweeps, expected_success_rate):
    # Training episodes last 2 steps, so only planning can connect the start to the goal.
    run = train(
        f"agent=nec {CORRIDOR} env.length=24 env.limit=2 steps=2000 agent.plan_sweeps={sweeps} "
        f"agent.episodic_memory={ATTENTION_TABLE} {RANDOM_POLICY_WITHOUT_REPEATS}"
    )
    evaluation = memrl.evaluate(run.path, {"env.start": 0, "env.limit": 23}, episodes=10, trust=True)
    assert evaluation.success_rate == expected_success_rate


def test_custom_memory_resumes_like_uninterrupted_run(train):
    settings = f"agent=nec {CORRIDOR} agent.round_every=200 agent.episodic_memory={ATTENTION_TABLE}"
    expected = train(f"{settings} steps=480").agent.memory
    resumed = memrl.resume(train(f"{settings} steps=240").path, steps=480, trust=True, quiet=True)
    torch.testing.assert_close(resumed.agent.memory.tables, expected.tables)


@pytest.mark.slow
def test_custom_memory_trains_encoder_on_return(train):
    settings = (
        "agent=nec_paper env=helpers.components:NoisyFeatureBandit steps=2000 agent.key_size=8 "
        f"agent.learn_from=100 agent.update_every=5 {RANDOM_POLICY_WITHOUT_REPEATS} "
        f"agent.episodic_memory={ATTENTION_TABLE} agent.episodic_memory.capacity=150 "
        "agent.episodic_memory.temperature=0.1"
    )
    assert train(f"{settings} agent.learning_rate=0.003").evaluate(100).success_rate > 0.95
    assert train(f"{settings} agent.learning_rate=0").evaluate(100).success_rate < 0.85


def test_custom_memory_parameters_are_trained(train):
    run = train(
        f"agent=nec_paper {CORRIDOR} steps=400 agent.encoder=tiny agent.learn_from=300 "
        f"agent.learning_rate=0.01 agent.episodic_memory={__name__}:LearnedScaleTable"
    )
    assert run.agent.memory.scale != 1


def test_custom_memory_entries_expire_with_replay_buffer(train):
    agent = train(
        f"agent=nec {CORRIDOR} steps=1000 agent.replay=400 agent.round_every=200 "
        f"agent.episodic_memory={ATTENTION_TABLE}"
    ).agent
    sources = agent.memory.get_statistics().sources
    assert len(sources) > 100
    assert agent.replay.kept(sources).all()


@torch.no_grad()
def test_agent_adds_store_and_query_to_custom_read(train):
    agent = train(f"agent=nec {CORRIDOR} steps=100 agent.episodic_memory={ATTENTION_TABLE}").agent
    mode = memrl.Mode(np.random.default_rng(0), training=False, evidence=True)
    decision = agent.act(agent.replay.steps(np.array([0])), agent.initial(1), mode)
    assert decision.reads["memory"].store is agent.memory
    assert decision.reads["memory"].query.shape == (1, agent.memory.key_size)


def test_dnd_subclass_receives_dnd_settings_and_custom_settings(train):
    memory = train(
        f"agent=nec {CORRIDOR} steps=8 agent.neighbours=3 agent.episodic_memory={__name__}:DNDSubclass "
        "agent.episodic_memory.offset=2"
    ).agent.memory
    assert memory.neighbours == 3
    assert memory.settings.offset == 2


@pytest.mark.parametrize(
    ("memory", "settings", "message"),
    [
        ("lstm", "", "unknown episodic memory"),
        ("dnd", "agent.episodic_memory.top_k=1", r"unknown setting 'agent\.episodic_memory\.top_k'"),
        (f"{__name__}:OffsetSettings", "", r"not a subclass of memrl\.EpisodicMemory"),
        (f"{__name__}:TransposedTable", "", r"\[batch=3, action=2\], got \[2, 3\]"),
        (f"{__name__}:TensorReturningTable", "", r"must return a memrl\.Read, got Tensor"),
        (f"{__name__}:ValueOnlyTable", "agent.round_every=200", r"Read\.weights and Read\.entries"),
        (
            f"{__name__}:ValueOnlyTable",
            "agent.encoder=tiny agent.key_loss=return agent.learn_from=0",
            "differentiable",
        ),
    ],
)
def test_invalid_episodic_memory_raises(train, memory, settings, message):
    with pytest.raises(memrl.InputError, match=message):
        train(f"agent=nec {CORRIDOR} steps=400 agent.episodic_memory={memory} {settings}")
