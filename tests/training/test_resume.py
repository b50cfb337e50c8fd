"""A resumed run equals an uninterrupted one."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from helpers.runs import (
    CORRIDOR,
    EARLY_WRITES,
    REFRESHING,
    SMALL_NEC,
    STUB_AGENT,
    serialize_agent,
)

import memrl
from memrl.checkpoint import storage

BENCHMARK = Path(__file__).parents[2] / "benchmarks/durability.py"
MAZE = "env.count=3 env.max_steps=21"
EARLY_REPLAY = (
    "agent.replay=200 agent.learn_from=50 agent.update_every=30 agent.target_every=100 agent.batch=32 "
    "agent.sequence=6 agent.burn_in=2 agent.priority=0.6 agent.epsilon_from=0 agent.epsilon_until=300"
)
SHORT_ROLLOUTS = "agent.rollout=48 agent.sequence=8 agent.batch=16"
CONTINUOUS = "agent.learn_from=50 agent.update_every=10 agent.batch=16 agent.replay=300"
# `check_agent` takes every agent through a checkpoint. These add the run directory and the envs.
RUNS = {
    "nec on doom": "agent=nec env=vizdoom env.count=3 env.max_tics=200 "
    f"agent.temporal_updates=2 {REFRESHING}",
    "nec, evicting by source": f"agent=nec env=gym env.count=3 agent.replay=150 {REFRESHING}",
    "sticky atari": "agent=random env=atari env.count=2 env.game=breakout env.sticky=0.25 env.max_frames=320",
    "nec, following trajectories": f"agent=nec env=helpers.components:CombinationLock "
    f"env.count=3 agent.routes=4 {REFRESHING}",
    "nec_paper, evicting": f"agent=nec_paper env=gym agent.learn_from=100 agent.capacity=40 {EARLY_WRITES}",
    "mfec": "agent=mfec env=gym env.id=FrozenLake-v1 env.count=2",
    "random": "agent=random env=gym env.id=Pendulum-v1 env.max_steps=25",
    **{agent: f"agent={agent} env=goal_search {MAZE} {SHORT_ROLLOUTS}" for agent in ("neural_map", "dnc")},
    **{agent: f"agent={agent} env=i_maze {MAZE} {EARLY_REPLAY}" for agent in ("frmqn", "dqn")},
    "a map under q-learning on doom": "agent=drqn agent.memory=neural_map env=doom_maze env.size=2 "
    f"env.layouts=4 env.count=2 agent.encoder=tiny {EARLY_REPLAY}",
    "ddn_sdrl": f"agent=ddn_sdrl env=gym env.count=3 agent.base=drqn agent.danger_capacity=60 {EARLY_REPLAY}",
    "a curriculum": f"{STUB_AGENT} env=helpers.components:CurriculumCorridor env.count=3",
    "torch's generator": f"{STUB_AGENT} {CORRIDOR}",
    "ppo": f"agent=ppo env=gym env.count=3 {SHORT_ROLLOUTS}",
    "dueling_dqn": f"agent=dueling_dqn env=gym env.count=3 {EARLY_REPLAY}",
    "ddpg": f"agent=ddpg env=gym env.id=Pendulum-v1 env.max_steps=25 env.count=2 {CONTINUOUS}",
}
SLOW_RUNS = {
    "nec on sticky atari": f"agent=nec env=atari env.game=breakout env.sticky=0.25 "
    f"env.max_frames=400 {EARLY_WRITES} agent.round_every=60",
    "ppo_lstm on doom": "agent=ppo_lstm env=doom_maze env.size=2 env.layouts=4 env.count=2 env.threads=1 "
    f"agent.encoder=tiny {SHORT_ROLLOUTS}",
    "mqn": f"agent=mqn env=i_maze {MAZE} {EARLY_REPLAY}",
    "rmqn": f"agent=rmqn env=goal_search {MAZE} {EARLY_REPLAY}",
    "a danger network": f"agent=ddn_sdrl agent.danger=network env=gym env.count=3 {EARLY_REPLAY}",
    **{
        f"sgdpg on {task}": f"agent=sgdpg env=sparse env.task={task} {CONTINUOUS} agent.rollout=20 "
        "agent.explorer_rollout=20 agent.trial_updates=2 agent.novelty_updates=2"
        for task in ("mountain_car", "pendulum", "point", "hopper")
    },
}


def read_checkpoint_state(run):
    """Return the latest checkpoint without the parts that depend on wall-clock time."""
    checkpoint = storage.load_latest_checkpoint(run)
    parts = {name: part for name, part in checkpoint.parts.items() if name not in ("seconds", "logs")}
    return json.dumps(parts), {name: tensor.numpy().tobytes() for name, tensor in checkpoint.tensors.items()}


@pytest.mark.parametrize(
    "overrides",
    [
        *(pytest.param(overrides, id=name) for name, overrides in RUNS.items()),
        *(pytest.param(overrides, id=name, marks=pytest.mark.slow) for name, overrides in SLOW_RUNS.items()),
    ],
)
def test_resume_equals_uninterrupted_run(train, read_csv_rows, overrides):
    uninterrupted, interrupted = train(f"{overrides} steps=420"), train(f"{overrides} steps=102")
    memrl.resume(interrupted.path, steps=250, trust=True, quiet=True)
    resumed = memrl.resume(interrupted.path, steps=420, trust=True, quiet=True)
    assert len(read_csv_rows(uninterrupted)) > 3
    assert read_csv_rows(resumed) == read_csv_rows(uninterrupted)
    assert serialize_agent(resumed.agent) == serialize_agent(uninterrupted.agent)
    assert read_checkpoint_state(resumed.path) == read_checkpoint_state(uninterrupted.path)
    assert all(
        resumed.summary[key] == uninterrupted.summary[key] for key in ("steps", "episodes", "failures")
    )
    assert len(storage.list_checkpoints(resumed.path)) == 2


@pytest.mark.parametrize("group", ["agent", "env"])
def test_resume_cases_cover_every_builtin(group):
    tested = {re.search(rf"{group}=(\S+)", overrides)[1] for overrides in (RUNS | SLOW_RUNS).values()}
    points = entry_points(group=f"memrl.{group}s")
    assert tested >= {point.name for point in points if point.module.startswith("memrl.")} > set()


@pytest.mark.parametrize(
    "overrides",
    [
        f"{SMALL_NEC} steps=1200 agent.index=ivf agent.round_every=500",
        f"agent=dqn {CORRIDOR} env.repeats=false steps=200 {EARLY_REPLAY}",
    ],
    ids=["ivf", "nondeterministic env"],
)
def test_resume_restores_agent_state_when_episodes_can_diverge(train, overrides):
    run = train(overrides)
    assert "ivf" not in overrides or "recall" in run.agent.memory.metrics()
    assert serialize_agent(memrl.resume(run.path, trust=True, quiet=True).agent) == serialize_agent(run.agent)


def test_resume_repeats_interrupted_evaluation(train, read_csv_rows, tmp_path):
    overrides = f"{STUB_AGENT} {CORRIDOR} steps=300 eval_every=100 eval_episodes=5"
    with pytest.raises(memrl.Stopped):
        train(f"{overrides} agent.interrupt_at=200", out=tmp_path / "stopped")
    assert len(read_csv_rows(tmp_path / "stopped", "evaluations.csv")) == 1
    resumed = memrl.resume(tmp_path / "stopped", trust=True, quiet=True)
    assert read_csv_rows(resumed, "evaluations.csv") == read_csv_rows(train(overrides), "evaluations.csv")


def test_resume_of_finished_run_preserves_summary(train):
    run = train(f"{SMALL_NEC} eval_episodes=2")
    summary = run.summary
    assert summary["evaluation"]
    assert memrl.resume(run.path, eval_episodes=0, quiet=True).summary == summary


def test_resume_truncates_logs_to_checkpoint(train, read_csv_rows):
    overrides = f"{SMALL_NEC} log_every=100 eval_every=200 eval_episodes=2"
    uninterrupted, killed = train(overrides), train(f"{overrides} steps=300")
    memrl.resume(killed.path, steps=600, quiet=True)
    shutil.rmtree(storage.list_checkpoints(killed.path)[-1])
    with (killed.path / "episodes.csv").open("a") as file:
        file.write("610,0.")
    memrl.resume(killed.path, quiet=True)
    assert read_csv_rows(killed) == read_csv_rows(uninterrupted)
    assert read_csv_rows(killed, "evaluations.csv") == read_csv_rows(uninterrupted, "evaluations.csv")
    steps = [json.loads(line)["step"] for line in (killed.path / "metrics.jsonl").read_text().splitlines()]
    assert steps == [100, 200, 300, 400, 500, 600]


def test_resume_restarts_episodes_of_nondeterministic_env(train):
    run = train(f"agent=nec {CORRIDOR} env.repeats=false env.length=99 env.limit=99 env.start=0 steps=50")
    memory = memrl.resume(run.path, steps=60, trust=True, quiet=True).agent.memory
    assert len(memory) == 50  # the dropped episodes were written, and not joined to the new ones
    assert max(memory.column("successor", action).max() for action in range(2)) == 59


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [["kills", "--count", "8"], ["cuts"]], ids=["at random", "at each file operation"]
)
def test_resume_after_sigkill_equals_uninterrupted_run(command):
    process = subprocess.run([sys.executable, BENCHMARK, *command], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "equal to an uninterrupted run" in process.stdout
