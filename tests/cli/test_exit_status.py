import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import memrl
from memrl.cli import main

SHORT_RUN_SETTINGS = ["steps=20", "eval_episodes=0", "threads=1", "env.count=1"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "did you mean 'train'"),
        ("list extra", "see `memrl list --help`"),
        ("train env=gym", "give agent=NAME"),
        ("train agent=nek env=gym", "did you mean 'nec'"),
        ("train agent=NEK env=gym", "did you mean 'nec'"),
        ("train agent=nec env=gym steps 5", "KEY=VALUE"),
        ("train agent=nec env=gym --fast", "--fast"),
        ("train agent=nec env=gym steps=0", "steps must be >= 1, got 0"),
        ("train agent=nec env=gym steps=1.5", "steps=1.5: expected an integer"),
        ("train agent=nec env=gym steps=many", "expected a number"),
        ("train agent=nec env=gym agent.discount=nan", "finite"),
        ("train agent=nec env=gym agent.discount=2", "agent.discount must be <= 1, got 2.0"),
        ("train agent=nec env=gym agent.index=hnsw", "choose from"),
        ("train agent=nec env=gym agent.replay=9", "agent.replay must be >= "),
        ("train agent=nec env=gym agent.key_loss=return", "nothing to train"),
        ("train agent=nec env=gym agent.replay=1e16", "too large for this machine"),
        ("train agent=nec env=gym agent.hold=1e30", "agent.hold must be <= "),
        ("train agent=nec env=gym agent.epsilon_from=1M", "agent.epsilon_until"),
        ("train agent=nec env=gym env.options.day=2024-13-01", "expected a number, string"),
        ("train agent=memrl:Agent env=gym", "does not define act"),
        ("train agent=nec env=gym device=tpu", "choose auto"),
        ("train agent=nec env=gym device=cuda:99", "CUDA devices"),
        ("train agent=nec env=gym out=", "empty"),
        (f"train agent=nec env=gym out={'x' * 300}", "too long"),
        ("train agent=nec env=gym env.id=Pendulum-v1", "needs Discrete actions"),
        ("train agent=nec env=atari env.game=ms_pakman", "ms_pacman"),
        ("train agent=nec env=atari env.game=ALE/MSPAKMAN-v5", "did you mean 'ms_pacman'"),
        ("train agent=helpers.components:PoseAgent env=gym", "needs a pose"),
        ("train agent=helpers.components:UnserializableMemberAgent env=gym", "cannot save agent.notes.log"),
        ("train agent=helpers.components:Corridor env=gym", "not a subclass of memrl.Agent"),
        ("train agent=missing.py:Agent env=gym", "no such file"),
        ("eval missing", "not a run directory"),
        (f"eval {'x' * 300}", "too long"),
        ("eval run --jsno", "did you mean '--json'"),
        ("resume missing", "not a run directory"),
        ("resume", "RUN"),
    ],
    ids=lambda text: text[:60],
)
def test_invalid_input_prints_one_line_and_writes_nothing(capsys, command, message):
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert err.count("\n") == 1
    assert not out
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("agent=random env=helpers.components:NonFiniteObservationEnv", "non-finite observation"),
        ("agent=helpers.components:StubAgent env=gym agent.action=2", "not in"),
        (
            "agent=helpers.components:LateModuleAgent env=gym",
            "agent.target: an agent must make its objects in its constructor",
        ),
        ("agent=helpers.components:InvalidDecisionAgent env=gym", "must return a memrl.Decision"),
    ],
)
def test_contract_violation_exits_with_status_2(capsys, arguments, message):
    assert main(["train", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


class NonFiniteEnv(gymnasium.Env):
    """Returns `value` in `target` ("reward", "vector", or "mixture" to add an image) at step `step_index`."""

    action_space = spaces.Discrete(2)

    def __init__(self, target, value, step_index):
        self.target = target
        self.value = float(value)
        self.step_index = step_index
        image_space = {"image": spaces.Box(0, 255, (9, 9), np.uint8)} if target == "mixture" else {}
        self.observation_space = spaces.Dict({"vector": spaces.Box(-np.inf, np.inf, (3,)), **image_space})

    def reset(self, *, seed=None, options=None):
        self.time = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.time += 1
        value = self.value if self.time == self.step_index else 0.0
        reward, feature = (value, 0.0) if self.target == "reward" else (0.0, value)
        observation = {
            "vector": np.array([0, 0, feature], np.float32),
            "image": np.full((9, 9), 255, np.uint8),
        }
        return observation, reward, False, False, {}


@pytest.mark.parametrize("value", ["nan", "-inf"])
@pytest.mark.parametrize(
    ("target", "step_index"), [("vector", 0), ("vector", 5), ("mixture", 5), ("reward", 5)]
)
def test_non_finite_env_output_exits_with_status_2(target, step_index, value, capsys, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("NonFinite-v0", NonFiniteEnv)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    options = f"env.options={{target: {target}, value: {value}, step_index: {step_index}}}"
    arguments = ["agent=random", "env=gym", f"env.id={spec.id}", options, "out=run"]
    assert main(["train", *arguments, *SHORT_RUN_SETTINGS]) == 2
    name = "reward" if target == "reward" else "observation"
    assert f"non-finite {name} ({value})" in capsys.readouterr().err.splitlines()[-1]
    if step_index == 0:
        assert not Path("run").exists()
    else:
        assert memrl.load("run").agent.steps == 4


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_closed_stdout_exits_with_status_141(unbuffered):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with os.fdopen(write_descriptor) as pipe:
        command = [sys.executable, "-m", "memrl", "--help"]
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, env=environment)
    assert process.returncode == 141
    assert process.stderr == b""


def test_broken_pipe_in_agent_propagates():
    Path("custom.py").write_text(
        "from memrl.agents.random_agent import RandomAgent\n"
        "class Custom(RandomAgent):\n"
        "    def learn(self): raise BrokenPipeError"
    )
    with pytest.raises(BrokenPipeError):
        main(["train", "agent=custom.py:Custom", "env=gym", *SHORT_RUN_SETTINGS])


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_to_process_group_saves_and_exits(signal_number):
    arguments = ["train", "agent=nec", "env=vizdoom", "env.count=2", "out=run", "log_every=10"]
    command = [sys.executable, "-m", "memrl", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        metrics_file = Path("run/metrics.jsonl")
        while process.poll() is None and not (metrics_file.exists() and metrics_file.stat().st_size):
            time.sleep(0.05)
        os.killpg(process.pid, signal_number)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 128 + signal_number
    assert "memrl resume run" in err
    assert "Traceback" not in err
    run = memrl.load("run")
    assert run.agent.steps > 0
    assert run.agent.steps == run.summary["steps"]
    assert [path.name for path in Path().iterdir()] == ["run"]
