"""Tests of `agent.memory=` with presets, saved runs and user-defined memories."""

import pytest
import yaml

import memrl
from memrl import InputError
from memrl.memory.working.attention_window import AttentionWindow

DELAYED_CUE = "env=helpers.components:DelayedCue"
CUSTOM_MEMORY_SOURCE = """
from dataclasses import dataclass
from pathlib import Path

import torch

import memrl

Path(__file__).with_suffix(".imported").touch()


@dataclass
class FirstSettings(memrl.MemorySettings):
    gain: float = memrl.setting(1.0, "Scale of the output")


class First(memrl.WorkingMemory):
    Settings = FirstSettings

    def __init__(self, settings, inputs, env):
        super().__init__()
        self.size = inputs
        self.gain = settings.gain

    def initial(self, count):
        return torch.zeros(count, self.size)

    def forward(self, x, state, step):
        state = torch.where(torch.as_tensor(step.first)[:, None], x, state)
        return memrl.Read(self.gain * state), state
"""


def get_memory_config(agent, overrides=None):
    agent_overrides = {f"agent.{key}": value for key, value in (overrides or {}).items()}
    return memrl.config(agent, "gym", agent_overrides).agent.memory


def find_first_member(agent, cls):
    return next(iter(agent.find_members(cls).values()))


def test_memory_setting_keeps_preset_for_same_memory():
    assert get_memory_config("mqn").settings.context == "linear"
    assert get_memory_config("mqn", {"memory": "Window"}).settings.context == "linear"


def test_memory_setting_drops_preset_for_other_memory():
    assert get_memory_config("ppo", {"memory": "window"}).settings.context == "feedback"
    config = get_memory_config("mqn", {"memory.size": "1k", "memory": "GRU"})
    assert config.name == "gru"
    assert vars(config.settings) == {"size": 1000}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"memory": "lsmt"}, "unknown memory 'lsmt'; did you mean 'lstm'"),
        ({"memory": "dnd"}, r"agent\.memory=dnd is an episodic memory.*agent\.episodic_memory=dnd"),
        ({"memories.extra": "DND"}, r"agent\.memories\.extra=DND .*agent\.episodic_memory=dnd"),
        ({"memory": "memrl:Replay"}, "memrl:Replay is not a subclass of memrl.WorkingMemory"),
        ({"memory.cels": 3}, "did you mean 'agent.memory.cells'"),
        ({"memory.cells": 0}, "agent.memory.cells must be >= 1, got 0"),
        ({"memory.channels": 3, "memory.key_value": True}, "needs an even"),
    ],
)
def test_memory_setting_rejects_invalid_values(overrides, message):
    with pytest.raises(InputError, match=message):
        get_memory_config("neural_map", overrides)


def test_memory_setting_lists_nested_settings():
    lines = memrl.config("frmqn", "gym").format_settings().splitlines()
    assert lines[lines.index("agent.memory=window") + 1].startswith("agent.memory.context=feedback")


@pytest.mark.parametrize("agent", ["frmqn", "ppo agent.memory=window"])
def test_memory_setting_allows_only_non_structural_changes_on_load(train, agent):
    run = train(f"agent={agent} {DELAYED_CUE} steps=100 agent.memory.length=2")
    loaded = memrl.load(run.path, {"agent.memory.length": 9}, trust=True)
    assert loaded.evaluate(3).episodes == 3
    window, _, _ = find_first_member(loaded.agent, AttentionWindow).initial(1)
    assert window.shape[1] == 9
    for key, value in ("agent.memory.size", 8), ("agent.memory", "gru"):
        with pytest.raises(InputError, match=f"{key} is fixed by training"):
            memrl.load(run.path, {key: value}, trust=True)


def test_custom_memory_loads_only_if_trusted_or_overridden(train, tmp_path):
    source_path = tmp_path / "custom.py"
    import_marker = source_path.with_suffix(".imported")
    source_path.write_text(CUSTOM_MEMORY_SOURCE)
    run = train(
        f"agent=ppo env=gym agent.memory={source_path}:First agent.memory.gain=2 agent.rollout=320 steps=704"
    )
    moved_path = source_path.rename(tmp_path / "moved.py")
    source_path.write_text(CUSTOM_MEMORY_SOURCE + "# changed, so that the import is not cached")
    import_marker.unlink()
    with pytest.raises(InputError, match=r"would execute agent\.memory="):
        memrl.load(run.path)
    assert memrl.load(run.path, {"agent.memory": f"{moved_path}:First"}).agent.torso.memory.gain == 2

    config_path = run.path / "config.yaml"
    saved_config = yaml.safe_load(config_path.read_text())
    saved_config["agent"]["memory"] = f"{source_path}:First"  # a plain name instead of a mapping
    config_path.write_text(yaml.safe_dump(saved_config))
    for overrides in {}, {"agent.memory": "gru"}:
        with pytest.raises(InputError, match="would execute"):
            memrl.load(run.path, overrides)
    assert not import_marker.exists()
    assert memrl.load(run.path, trust=True).agent.steps == 704
    assert import_marker.exists()


@pytest.mark.parametrize("agent", ["ppo agent.rollout=320", "dqn agent.learn_from=300"])
def test_custom_memory_can_learn_initial_state(train, agent):
    memory = "agent.memory=helpers.components:LearnedInitialStateMemory"
    run = train(f"agent={agent} {memory} {DELAYED_CUE} steps=400")
    resumed = memrl.resume(run.path, steps=700, trust=True, quiet=True)
    assert find_first_member(resumed.agent, memrl.WorkingMemory).start.any()
