"""Settings that select components: custom encoders, nested memories and groups of memories."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.user_files import ENCODER_SOURCE
from memrl.agents.ppo import PPO, RecurrentPPO

import memrl
from memrl import InputError
from memrl.training.collector import Collector


@pytest.mark.parametrize(
    ("agent", "is_trainable"),
    [
        ("ppo agent.rollout=64", True),
        ("ddn_sdrl agent.danger=network agent.learn_from=40", True),
        ("nec_paper agent.learn_from=90 agent.horizon=1 agent.write_every=1", True),
        ("mfec", False),
    ],
)
def test_custom_encoder_is_used_and_trained(train, agent, is_trainable):
    Path("custom.py").write_text(ENCODER_SOURCE)
    arguments = f"agent={agent} env=gym env.count=2 agent.encoder=custom.py:Flat agent.encoder.gain=2"
    initial_encoders = train(f"{arguments} steps=2").agent.find_members(memrl.Encoder)
    trained_encoders = train(f"{arguments} steps=100").agent.find_members(memrl.Encoder)
    assert initial_encoders
    for name, encoder in trained_encoders.items():
        assert encoder.gain == 2
        assert encoder.scale.weight.item() == 0.25
        is_updated = not torch.equal(encoder.layer.weight, initial_encoders[name].layer.weight)
        assert is_updated == (is_trainable and "target" not in name)


def test_custom_encoder_is_imported_only_if_trusted_or_named(train):
    Path("custom.py").write_text(ENCODER_SOURCE + "# never imported before")
    run = train("agent=dqn env=gym agent.encoder=custom.py:Flat agent.encoder.gain=2 steps=20")
    assert run.config.find_user_code() == {"agent.encoder": f"{Path('custom.py').resolve()}:Flat"}

    Path("custom.py").write_text(ENCODER_SOURCE + "# edited, so that it would be imported again")
    Path("imported").unlink()
    for open_run in memrl.load, memrl.resume:
        with pytest.raises(InputError, match=r"would execute agent\.encoder="):
            open_run(run.path)
    assert not Path("imported").exists()

    Path("custom.py").rename("moved.py")
    new_location = {"agent.encoder": "moved.py:Flat"}
    assert memrl.load(run.path, new_location | {"agent.encoder.gain": 3}).agent.online.torso.encoder.gain == 3
    assert memrl.resume(run.path, new_location, steps=40, quiet=True).agent.online.torso.encoder.gain == 2
    assert memrl.load(run.path, trust=True).agent.steps == 40


@dataclass
class TwoMemorySettings(memrl.PPOSettings):
    recent: memrl.MemoryChoice = memrl.memory_setting("trace")  # noqa: RUF009
    batch: int = memrl.setting(96, "A new default")
    table: dict[int, dict] = memrl.setting({1: {"name": "true"}}, "Not a component", structural=True)  # noqa: RUF009


class TwoMemoryAgent(RecurrentPPO):
    Settings = TwoMemorySettings


def collect_reads(run):
    with run.config.env_class(run.config.env) as env:
        episodes = memrl.Episodes(env, run.config.env.count, 0)
        collector = Collector(run.agent, episodes, np.random.default_rng(0))
        return collector.collect_step(training=False, evidence=True)[1].reads


def test_memory_setting_in_subclass_adds_memory_and_defaults_override_presets():
    overrides = {"agent.recent.length": 5, "agent.memory.size": 7}
    run = memrl.train(TwoMemoryAgent, "gym", overrides, steps=32, eval_episodes=0, quiet=True)
    loaded = memrl.load(run.path, trust=True)
    reads = collect_reads(loaded)
    assert reads["memory"].value.shape == (16, 7)
    assert reads["recent"].sources.shape == (16, 5)
    assert loaded.config.agent.batch == 96
    assert loaded.config.agent.rollout == 1024
    assert loaded.config.agent.table == {1: {"name": "true"}}


@dataclass
class WrapperSettings(memrl.MemorySettings):
    inner: memrl.MemoryChoice = memrl.memory_setting("gru")  # noqa: RUF009


class WrapperMemory(memrl.WorkingMemory):
    Settings = WrapperSettings

    def __init__(self, settings, inputs, env):
        super().__init__()
        self.inner = settings.inner.build(inputs, env)
        self.frozen = torch.nn.Dropout().eval()
        self.size = self.inner.size

    def initial(self, count):
        return self.inner.initial(count)

    def forward(self, x, state, step):
        return self.inner(self.frozen(x), state, step)


def test_nested_memory_with_frozen_layer_roundtrips():
    memrl.testing.check_memory(WrapperMemory, {"inner.size": 4})
    overrides = {"agent.memory": WrapperMemory, "agent.memory.inner.size": 4}
    run = memrl.train(TwoMemoryAgent, "gym", overrides, steps=16, eval_episodes=0, quiet=True)
    loaded = memrl.load(run.path, trust=True)
    assert loaded.config.agent == run.config.agent
    assert loaded.agent.torso.memory.members[0].size == 4
    with pytest.raises(InputError, match=r"agent\.table is fixed by training"):
        memrl.load(run.path, {"agent.table": "{1: {name: other}}"}, trust=True)


def test_memories_setting_adds_named_memories(train):
    overrides = {
        "agent.memories.map": "neural_map",
        "agent.memories.keys": "window",
        "agent.memories.keys.length": 2,
    }
    memrl.testing.check_agent(PPO, overrides)
    arguments = " ".join(f"{key}={value}" for key, value in overrides.items())
    run = train(f"agent=dqn env=helpers.components:DelayedCue steps=50 {arguments}")
    loaded = memrl.load(run.path, {"agent.memories.keys.length": 4}, trust=True)
    source_counts = {name: read.sources.shape[1] for name, read in collect_reads(loaded).items()}
    assert source_counts == {"keys": 4, "map": 64}
    assert "agent.memories.keys=window\nagent.memories.keys.context=" in run.config.format_settings()
    with pytest.raises(InputError, match=r"agent\.memories is fixed by training"):
        memrl.load(run.path, {"agent.memories.third": "gru"}, trust=True)


def test_second_memory_retains_cue_that_first_loses(train):
    arguments = (
        "agent=ppo env=helpers.components:DelayedCue agent.memory=trace agent.memory.length=1 "
        "agent.rollout=320 agent.batch=320 agent.sequence=8 agent.learning_rate=0.003 "
        "agent.eval_temperature=0 steps=6400"
    )
    assert train(f"{arguments} agent.memories.long=trace").evaluate(40).success_rate == 1
    assert train(arguments).evaluate(40).success_rate < 0.8
