"""Agents on the built-in env families: smoke tests, and slow tests that they learn."""

import pytest


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("nec", "agent.round_every=150 agent.temporal_updates=1"),
        ("nec_paper", "agent.learn_from=210"),
        ("mfec", ""),
        ("random", ""),
    ],
)
@pytest.mark.parametrize(
    "env",
    [
        "vizdoom env.max_tics=80",
        "atari env.max_frames=200",
        "gym env.id=Blackjack-v1",
        "gym env.id=MiniGrid-Empty-5x5-v0",
    ],
)
def test_episodic_and_random_agents_train_on_every_env_family(train, agent, settings, env):
    run = train(f"agent={agent} env={env} env.count=2 steps=220 {settings}")
    assert run.summary["steps"] == 220
    assert run.summary["episodes"] >= 2
    if agent != "random":
        assert len(run.agent.memory) > 0


@pytest.mark.parametrize("agent", ["ppo", "dnc", "dueling_dqn", "frmqn"])
@pytest.mark.parametrize("env", ["atari env.max_frames=200", "gym env.id=MiniGrid-Empty-5x5-v0"])
def test_ppo_and_dqn_agents_train_on_stacked_and_mixed_observations(train, agent, env):
    settings = "agent.rollout=64" if agent in ("ppo", "dnc") else "agent.learn_from=60 agent.update_every=4"
    run = train(f"agent={agent} env={env} env.count=2 steps=70 agent.batch=32 {settings}")
    assert "loss/gradient_norm" in (run.path / "metrics.jsonl").read_text()


def test_neural_map_bounds_contain_vizdoom_poses(train):
    agent = train("agent=neural_map env=vizdoom env.count=2 steps=40 agent.rollout=64").agent
    positions = agent.context.env.relative_position(agent.rollout.steps["pose"][:20])
    assert positions.min() > 0
    assert positions.max() < 1


def test_random_agent_supports_continuous_actions(train):
    assert -2000 < train("agent=random env=gym env.id=Pendulum-v1 steps=10").evaluate(3).return_mean < -500


@pytest.mark.slow
def test_frmqn_generalizes_to_longer_i_maze(train):
    assert train("agent=frmqn env=i_maze seed=7").evaluate(100).success_rate >= 0.9


@pytest.mark.slow
def test_neural_map_learns_goal_search(train):
    assert train("agent=neural_map env=goal_search steps=2500k seed=7").evaluate(100).success_rate >= 0.85


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "min_return"), [("ppo", 400), ("dqn", 150)])
def test_ppo_and_dqn_learn_cartpole(train, agent, min_return):
    assert train(f"agent={agent} env=gym seed=7").evaluate(20).return_mean > min_return
