import dataclasses
from pathlib import Path

import pytest
from hydra import initialize_config_module
from hydra.core.global_hydra import GlobalHydra

import memrl
from memrl.configuration import presets


@pytest.mark.parametrize("env", ["atari", "vizdoom", "gym"])
def test_nec_paper_preset_has_published_hyperparameters(env):
    expected = {"neighbours": 50, "delta": 1e-3, "capacity": 500_000, "horizon": 100, "discount": 0.99}
    expected |= {"replay": 100_000, "batch": 32, "update_every": 4, "kernel": "inverse", "encoder": "dqn"}
    expected |= {"key_size": 128, "alpha": 0.1, "learning_rate": 7.9e-6, "learn_from": 50_000}
    expected |= {"key_loss": "return", "history": 0, "round_every": 0, "hold": 1, "cut_at_failure": True}
    assert dataclasses.asdict(memrl.config("nec_paper", env).agent).items() >= expected.items()


def test_presets_merge_under_overrides():
    settings = memrl.config("nec", "vizdoom", {"agent.batch": 7}).agent
    assert (settings.revisit, settings.key_loss) == ("append", "temporal")
    assert settings.batch == 7


def test_presets_apply_to_subclass():
    Path("custom.py").write_text("from memrl.agents.nec import NEC\nclass Custom(NEC): ...")
    assert memrl.config("custom.py:Custom", "atari").agent == memrl.config("nec", "atari").agent


def test_load_preset_works_inside_hydra_application():
    presets._compose_preset.cache_clear()
    with initialize_config_module("memrl.configs", version_base="1.3"):
        caller_hydra = GlobalHydra.instance().hydra
        assert memrl.config("mfec", "gym").agent.neighbours == 11
        assert GlobalHydra.instance().hydra is caller_hydra
