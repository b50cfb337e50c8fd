"""Each example runs with the command in its docstring, and outperforms a control without its mechanism."""

import ast
import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import memrl

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(path.stem for path in (ROOT / "examples").glob("*.py"))
READ_NAME_BY_EXAMPLE = {
    "highlights": "memory",
    "episodic_dqn": "store",
    "curious_map": "visits",
    "safe_nec": "danger",
}


@pytest.fixture(autouse=True)
def _chdir_to_repository_root(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.fixture
def train_example(tmp_path):
    """Train with the command in an example's docstring, plus overrides."""
    run_indices = itertools.count()

    def run_example(name, **overrides):
        settings = parse_documented_command(name) | {"threads": 1, "device": "cpu", "eval_episodes": 0}
        settings |= overrides
        agent = settings.pop("agent", None)
        env = settings.pop("env", None)
        return memrl.train(agent, env, settings, out=tmp_path / str(next(run_indices)), quiet=True)

    return run_example


def parse_example(name):
    return ast.parse((ROOT / "examples" / f"{name}.py").read_bytes())


def parse_documented_command(name):
    command = ast.get_docstring(parse_example(name)).split("\n\n")[1]
    return dict(pair.split("=") for pair in command.removeprefix("memrl train").split())


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_uses_only_the_public_api(name):
    for node in ast.walk(parse_example(name)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("memrl"):
            assert node.module.startswith("memrl.agents.")
        if isinstance(node, ast.Attribute):
            assert node.attr == "__init__" or not node.attr.startswith("_")
            if isinstance(node.value, ast.Name) and node.value.id == "memrl":
                assert node.attr in memrl.__all__


@pytest.mark.parametrize(("name", "read_name"), READ_NAME_BY_EXAMPLE.items())
def test_example_reads_have_source_ids_in_the_replay_buffer(train_example, name, read_name):
    run = train_example(name, steps=640)
    with run.config.env_class(run.config.env) as env:
        step = memrl.Episodes(env, run.config.env.count, seed=0).step
    mode = memrl.Mode(np.random.default_rng(0), training=False, evidence=True)
    with torch.no_grad():
        decision = run.agent.act(step, run.agent.initial(len(step.id)), mode)
    sources = decision.reads[read_name].sources
    assert sources.max() >= 0
    assert run.agent.replay.kept(sources[sources >= 0].numpy()).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", READ_NAME_BY_EXAMPLE)
def test_example_passes_check_agent(train_example, name):
    config = train_example(name, steps=1).config
    memrl.testing.check_agent(config.agent_name, config.find_user_code())


def test_dnd_alone_trains_its_encoder():
    train_and_evaluate = runpy.run_path(ROOT / "examples" / "dnd_alone.py")["train_and_evaluate"]
    assert train_and_evaluate(learning_rate=0.02, seed=7, updates=200) > 0.85
    assert train_and_evaluate(learning_rate=0, seed=7, updates=20) < 0.7


@pytest.mark.slow
def test_highlights_recalls_a_delayed_cue(train):
    settings = (
        "agent=ppo env=helpers.components:DelayedCue agent.rollout=320 agent.batch=320 "
        "agent.learning_rate=0.003 agent.eval_temperature=0 steps=6400 seed=7"
    )
    assert train(f"{settings} agent.memory=examples/highlights.py:Highlights").evaluate(100).success_rate == 1
    assert train(settings).evaluate(100).success_rate < 0.7


@pytest.mark.slow
def test_episodic_dqn_reaches_the_goal_earlier_than_dqn(train_example, read_csv_rows):
    def count_successful_evaluations(**overrides):
        runs = [
            train_example("episodic_dqn", steps=4000, eval_every=500, eval_episodes=1, seed=seed, **overrides)
            for seed in (7, 8)
        ]
        evaluations = [row for run in runs for row in read_csv_rows(run, "evaluations.csv")]
        return sum(float(row["return_mean"]) for row in evaluations)

    assert count_successful_evaluations() >= count_successful_evaluations(agent="dqn") + 4


@pytest.mark.slow
@pytest.mark.parametrize("seed", [7, 8])
def test_curious_map_solves_a_combination_lock_only_with_the_bonus(train, seed):
    settings = (
        "agent=examples/curious_map.py:CuriousMap env=helpers.components:CombinationLock env.length=20 "
        "env.start=0 env.limit=40 env.count=16 agent.rollout=512 agent.batch=256 agent.sequence=8 "
        f"agent.memory.cells=3 agent.memory.channels=4 agent.eval_temperature=0.5 steps=16k seed={seed}"
    )
    assert train(f"{settings} agent.bonus=0.1").evaluate(20).success_rate >= 0.9
    assert train(f"{settings} agent.bonus=0").evaluate(20).success_rate == 0


@pytest.mark.slow
def test_safe_nec_shield_reduces_training_failures(train_example):
    shielded = train_example("safe_nec", steps=5000, seed=7, **{"agent.shield": True})
    unshielded = train_example("safe_nec", steps=5000, seed=7, **{"agent.shield": False})
    assert shielded.summary["failures"] < 0.6 * unshielded.summary["failures"]
    assert shielded.evaluate(10).return_mean > 150
