import subprocess
import sys
from dataclasses import dataclass

import pytest
from helpers.components import Corridor, CorridorSettings
from memrl.agents.nec import NEC
from memrl.agents.ppo import PPO

import memrl


def test_public_names_are_importable():
    for name in memrl.__all__:
        assert getattr(memrl, name).__name__ == name


def test_testing_package_loads_on_attribute_access():
    assert memrl.__getattr__("testing").check_agent  # as after a plain `import memrl`


def test_config_file_reader_does_not_import_torch():
    program = "import sys, memrl.configuration.yaml_io; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


class RedeclaringPPO(PPO):
    @dataclass
    class Settings(PPO.Settings):
        anneal_until: int = memrl.setting(500, "A new default")


class RedeclaringNEC(NEC):
    @dataclass
    class Settings(NEC.Settings):
        index: str = "exact"


@pytest.mark.parametrize(
    ("agent", "name", "value"),
    [
        ("ppo", "anneal_until", 900),
        (f"{__name__}:RedeclaringPPO", "anneal_until", 900),
        ("nec", "index", "torch"),
        (f"{__name__}:RedeclaringNEC", "index", "torch"),
    ],
)
def test_resume_changes_resumable_agent_setting(train, agent, name, value):
    run = train(f"agent={agent} env=gym env.count=2 steps=4")
    resumed = memrl.resume(run.path, {f"agent.{name}": value}, steps=8, trust=True, quiet=True)
    assert getattr(resumed.config.agent, name) == value


def test_resume_changes_every_run_setting_except_seed(train):
    run = train("agent=random env=gym env.count=2 steps=4")
    settings = vars(run.config.run) | {"steps": 8}
    del settings["seed"]
    assert memrl.resume(run.path, settings, quiet=True).agent.steps == 8


@pytest.mark.parametrize("key", ["seed", "agent.alpha", "agent.eval_epsilon", "env.count", "env.options.a"])
def test_resume_rejects_non_resumable_setting(train, key):
    run = train("agent=nec env=gym env.count=2 steps=4")
    with pytest.raises(memrl.InputError, match=f"resume cannot change {key}; it can change steps, device"):
        memrl.resume(run.path, {key: 1})


def test_load_rejects_training_only_setting():
    with pytest.raises(memrl.InputError, match="steps does not apply to a trained run"):
        memrl.load("run", steps=5)


class ThreadedCorridor(Corridor):
    @dataclass
    class Settings(CorridorSettings):
        workers: int = memrl.setting(1, "Worker threads", affects_episodes=False)


@pytest.mark.parametrize(
    ("key", "expected"), [("threads", True), ("env.workers", True), ("env.limit", False)]
)
def test_load_reports_whether_env_is_as_trained(train, key, expected):
    run = train(f"agent=random env={__name__}:ThreadedCorridor steps=10")
    assert memrl.load(run.path, {key: 1}, trust=True).env_is_as_trained is expected
