"""Evaluation, and the overrides that it accepts."""

import pytest
from helpers.runs import CORRIDOR, EARLY_WRITES, SMALL_NEC, STUB_AGENT, read_files, serialize_agent

import memrl
from memrl import InputError


@pytest.mark.parametrize(
    "overrides",
    [
        f"{SMALL_NEC} steps=1200 agent.index=ivf",
        f"agent=nec_paper env=gym steps=1200 {EARLY_WRITES} "
        "agent.learn_from=300 agent.update_every=50 agent.capacity=99",
        f"{STUB_AGENT} env=gym steps=1200",
    ],
)
def test_evaluation_does_not_affect_training(train, read_csv_rows, overrides):
    unevaluated, evaluated = train(overrides), train(f"{overrides} eval_every=400 eval_episodes=3")
    assert read_csv_rows(evaluated) == read_csv_rows(unevaluated)
    assert serialize_agent(evaluated.agent) == serialize_agent(unevaluated.agent)
    curve = read_csv_rows(evaluated, "evaluations.csv")
    assert [(row["step"], row["episodes"]) for row in curve] == [("400", "3"), ("800", "3"), ("1200", "3")]
    before = read_files(evaluated.path)
    repeated = memrl.evaluate(evaluated.path, episodes=3, trust=True, device="cpu")
    assert (
        repeated.return_mean
        == evaluated.summary["evaluation"]["return_mean"]
        == float(curve[-1]["return_mean"])
    )
    assert read_files(evaluated.path) == before


def test_evaluation_is_not_biased_to_short_episodes(train):
    run = train(f"{STUB_AGENT} {CORRIDOR} agent.action=1 env.length=200 env.limit=200 steps=10")
    means = [run.evaluate(10, seed).length_mean for seed in range(20)]
    assert sum(means) / 20 == pytest.approx(100, abs=10)  # starts are uniform; the first ten to end give 65


def test_load_override_reaches_member_copied_from_setting(train):
    run = train(f"{STUB_AGENT} {CORRIDOR} steps=50 agent.action=0")
    agent = memrl.load(run.path, {"agent.action": 1}, trust=True).agent
    assert (agent.action, agent.steps) == (1, 50)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent.key_size": 3}, "agent.key_size is fixed by training"),
        ({"agent.epsilon": 0}, "can change: eval_epsilon"),
        ({"env.id": "Acrobot-v1"}, "was trained with"),
        ({"steps": 5}, "steps does not apply"),
    ],
)
def test_evaluate_rejects_incompatible_overrides(train, change, message):
    with pytest.raises(InputError, match=message):
        memrl.evaluate(train(SMALL_NEC).path, change)


def test_evaluate_accepts_nonstructural_overrides(train):
    run = train(SMALL_NEC)
    assert memrl.load(run.path, {"agent.neighbours": 3, "agent.index": "torch"}).agent.memory.neighbours == 3
    assert memrl.evaluate(run.path, {"env.max_steps": 4}, episodes=5).length_mean == 4
