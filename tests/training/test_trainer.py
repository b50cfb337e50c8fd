"""The training loop: seeding, signals, divergence and failures."""

import itertools
import json
import os
import signal

import numpy as np
import pytest
import torch
from helpers import components
from helpers.runs import CORRIDOR, SMALL_NEC, STUB_AGENT, STUB_RUN, list_checkpoint_names

import memrl
from memrl.buffers.sequence_buffer import SequenceReplayBuffer
from memrl.checkpoint import storage
from memrl.cli import main
from memrl.training import trainer


class SigtermAgent(components.StubAgent):
    def learn(self):
        if self.steps == 130:
            os.kill(os.getpid(), signal.SIGTERM)
        return super().learn()


class NonFiniteWeightAgent(components.StubAgent):
    """A weight becomes NaN at step 50, and no metric shows it."""

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.head = torch.nn.Linear(1, 1)

    def learn(self):
        if self.steps == 50:
            self.head.bias.data[:] = torch.nan

    def act(self, step, carry, mode):
        torch.distributions.Normal(self.head.bias, 1)  # raises on NaN
        return super().act(step, carry, mode)


def test_train_is_seeded_with_ivf_index(train, read_csv_rows):
    runs = [
        train(f"{SMALL_NEC} steps=2000 agent.round_every=500 agent.index=ivf seed={seed}")
        for seed in (1, 1, 2)
    ]
    assert "recall" in runs[0].agent.memory.metrics()
    assert read_csv_rows(runs[0]) == read_csv_rows(runs[1]) != read_csv_rows(runs[2])


def test_train_saves_on_sigint(train, read_csv_rows, tmp_path):
    overrides = f"{STUB_AGENT} {CORRIDOR} steps=500"
    with pytest.raises(memrl.Stopped, match="step 230"):
        train(f"{overrides} agent.interrupt_at=230", out=tmp_path / "stopped")
    assert read_csv_rows(memrl.resume(tmp_path / "stopped", trust=True, quiet=True)) == read_csv_rows(
        train(overrides)
    )


def test_collector_masks_pose_unless_declared(train, read_csv_rows):
    assert not train(f"{STUB_AGENT} {CORRIDOR} steps=30").agent.saw_pose
    run = train(f"agent=helpers.components:PoseAgent {CORRIDOR} steps=90")
    assert run.agent.saw_pose
    assert run.config.env.count == 3
    assert read_csv_rows(run)[0]["role"] == "scout"


def test_train_restores_torch_state(train):
    before = torch.get_rng_state()
    train(f"{STUB_AGENT} env=gym steps=30 threads=2 eval_episodes=1")
    assert torch.equal(before, torch.get_rng_state())
    assert torch.get_num_threads() == 1


def test_train_saves_on_sigterm(train, read_csv_rows, tmp_path, capsys):
    line, run = (
        f"{CORRIDOR} steps=300 eval_episodes=0 threads=1 device=cpu",
        tmp_path / "stopped",
    )
    assert main(["train", f"agent={__name__}:SigtermAgent", *line.split(), f"out={run}"]) == 143
    assert "stopped at step 130 and saved" in capsys.readouterr().err
    assert list_checkpoint_names(run) == ["step-130"]
    uninterrupted = train(f"{STUB_AGENT} {line}").path
    assert read_csv_rows(memrl.resume(run, trust=True, quiet=True)) == read_csv_rows(uninterrupted)
    losses = [json.loads((each / "metrics.jsonl").read_text())["loss"] for each in (run, uninterrupted)]
    assert losses == [155, 155]  # the mean of 10, 20, ... 300


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{STUB_RUN} agent.diverge_at=50", "loss is nan"),
        (f"{CORRIDOR} agent={__name__}:NonFiniteWeightAgent", r"head\.bias is not finite"),
    ],
)
def test_divergence_preserves_last_checkpoint(train, tmp_path, line, message):
    with pytest.raises(FloatingPointError, match=rf"step 50: the agent's {message}; its last .*0040$"):
        train(f"{line} checkpoint_seconds=0", out=tmp_path / "run")
    assert list_checkpoint_names(tmp_path / "run") == ["step-030", "step-040"]


def test_divergence_is_reported_for_error_from_nonfinite_weights(train):
    with pytest.raises(FloatingPointError, match=r"head\.bias is not finite; it has no checkpoint yet"):
        train(f"{CORRIDOR} agent={__name__}:NonFiniteWeightAgent")


def test_divergence_is_detected_in_ddpg_weights(train, monkeypatch):
    monkeypatch.setattr("memrl.agents.ddpg.DDPG.learn", lambda self: set_infinite_weight(self.learner.actor))

    def set_infinite_weight(network):
        network.weights.detach()[0] = torch.inf
        return {}

    with pytest.raises(FloatingPointError, match=r"actor\.weights is not finite"):
        train("agent=ddpg env=sparse steps=1")


def test_checkpoint_interval_grows_after_slow_save(train, monkeypatch):
    class FakeClock:
        """A step takes a second, and a save 36."""

        now = 0

        def perf_counter(self):
            return self.now

        def learn(self):
            self.now += 1

        def save(self, run, steps, parts, initial_tree):
            self.now += 36
            saves.append(steps)

    clock, saves = FakeClock(), []
    monkeypatch.setattr(trainer, "time", clock)
    monkeypatch.setattr(components.StubAgent, "learn", clock.learn)
    monkeypatch.setattr(storage, "save_checkpoint", clock.save)
    train(f"{STUB_AGENT} {CORRIDOR} env.count=1 steps=1400")
    assert saves == [120, 1320, 1400]


@pytest.mark.parametrize("method", ["step", "reset"])
@pytest.mark.parametrize(
    "line",
    [
        "agent=nec env=gym agent.round_every=100",
        "agent=drqn env=gym agent.learn_from=100",
        "agent=dqn env=gym agent.learn_from=100 agent.priority=0.5",
        "agent=ppo_lstm env=gym agent.rollout=128",
        "agent=sgdpg env=gym env.id=Pendulum-v1 agent.rollout=20 agent.explorer_rollout=30",
    ],
)
def test_train_saves_on_env_failure(train, read_csv_rows, tmp_path, monkeypatch, line, method):
    env_class, calls = memrl.config("random", "gym").env_class, itertools.count()
    original_method = getattr(env_class, method)

    def fail_once(*arguments):
        if next(calls) == (30 if method == "step" else 2):
            raise OSError("the simulator failed")
        return original_method(*arguments)

    monkeypatch.setattr(env_class, method, fail_once)
    with pytest.raises(OSError, match="simulator"):
        train(f"{line} steps=900", out=tmp_path / "run")
    saved, before = memrl.load(tmp_path / "run").agent, read_csv_rows(tmp_path / "run")
    assert saved.steps == 30 * saved.context.env_count if method == "step" else saved.steps > 0
    run = memrl.resume(tmp_path / "run", quiet=True)
    assert all(
        np.isfinite(buffer.priorities.weights).all()
        for buffer in run.agent.find_members(SequenceReplayBuffer).values()
    )
    assert run.agent.steps >= 900
    assert read_csv_rows(run)[: len(before)] == before != read_csv_rows(run)


def test_train_saves_on_evaluation_failure(train, tmp_path, monkeypatch):
    monkeypatch.setattr("memrl.training.trainer.evaluate_agent", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train("agent=mfec env=gym env.count=2 steps=100 eval_every=40 eval_episodes=1", out=tmp_path / "run")
    assert memrl.load(tmp_path / "run").agent.steps == 40
