"""DDN-SDRL's rewards and targets, including the corrections to the paper's printed algorithm."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers.episodic import (
    DDN_ON_LIFE_COUNTER,
    DDN_ON_RISKY_CHOICE,
    for_both_estimators,
    read_dangers,
    train_live_and_from_recording,
)

import memrl


def compute_first_step_target(agent, horizon):
    batch = replace(agent.sequences.sample(agent.rng, 1, horizon, "cpu"), ids=np.array([[0]]))
    return agent.prepare_td_batch(batch)[1].item()


def test_ddn_target_penalizes_each_step_and_ends_at_unclipped_failure_reward(train):
    agent = train(
        f"{DDN_ON_LIFE_COUNTER} steps=700 agent.reward_clip=1 agent.penalty=2 agent.failure_reward=-10 "
        "agent.discount=0.5"
    ).agent
    # The dangers are 0.81, 0.9 and 1 at times 0, 1 and 2. The value after the lost life must not count.
    expected = (1 - 2 * 0.9) + 0.5 * (1 - 2 * 1.0) + 0.25 * -10
    assert compute_first_step_target(agent, horizon=3) == pytest.approx(expected, abs=1e-3)
    sampled_ids = agent.sequences.sample(agent.rng, 600, 3, "cpu").ids[0]
    assert agent.replay.get("failure", sampled_ids).mean() == pytest.approx(1 / 6, abs=0.05)


def test_ddn_target_maximizes_over_allowed_actions(train):
    agent = train(
        f"{DDN_ON_RISKY_CHOICE} steps=8 agent.penalty=0 agent.discount=0.5 agent.double=false"
    ).agent
    with torch.no_grad():
        agent.target.advantage_head[-1].weight.zero_()
        agent.target.advantage_head[-1].bias.copy_(torch.tensor([2.0, 8, 4]))
    agent.danger_cache.array[:] = [0, 1, 0]
    assert compute_first_step_target(agent, horizon=1) == 0.5 * 4


@pytest.mark.parametrize(("penalty", "discount"), [(0.1, 0.99), (2, 0.9), (5, 0)])
def test_ddn_default_failure_reward_equals_maximum_discounted_penalty(train, penalty, discount):
    agent = train(f"{DDN_ON_LIFE_COUNTER} steps=12 agent.penalty={penalty} agent.discount={discount}").agent
    assert agent.rewards(np.array([2]))[0] == pytest.approx(-penalty * (discount ** np.arange(5000)).sum())


def test_ddn_nonterminal_failure_includes_future_step_costs(train):
    agent = train("agent=ddn_sdrl env=gym env.id=Taxi-v4 env.failure=reward<-5 steps=300").agent
    ids = np.arange(100)
    failure_rewards = agent.rewards(ids[agent.replay.get("failure", ids)])
    return_without_failures = -1 / (1 - 0.98)
    assert len(failure_rewards) > 0
    assert failure_rewards.max() < return_without_failures


def test_ddn_truncation_is_not_failure(train):
    run = train(f"{DDN_ON_LIFE_COUNTER} steps=600")
    assert run.summary["episodes"] == 100
    assert run.summary["failures"] == 100
    dangers = read_dangers(run.agent, *np.arange(6)[:, None])[:, 0]
    assert dangers == pytest.approx([0.81, 0.9, 1, 0, 0, 0], abs=1e-3)
    rewards, discounts, _ = run.agent.replay.returns(np.array([5]), 3, 0.5, run.agent.rewards)
    assert rewards[0] == pytest.approx(6, abs=1e-3)
    assert discounts[0] == pytest.approx(0.5, abs=1e-3)


def test_ddn_default_reward_unit_is_mean_absolute_reward(train):
    run = train(
        "agent=ddn_sdrl env=helpers.components:LifeCounter env.count=1 steps=60 agent.failure_reward=-2"
    )
    assert run.agent.rewards(np.array([2]))[0] == pytest.approx(-2 * 3.5)


@for_both_estimators
@pytest.mark.parametrize("base", ["dqn", "dueling_dqn", "drqn"])
def test_ddn_penalty_without_shield_avoids_risky_branch(train, estimator, base):
    run = train(
        f"{DDN_ON_RISKY_CHOICE} agent.danger={estimator} agent.base={base} agent.shield=false steps=1000 "
        "agent.penalty=1 agent.failure_reward=-2"
    )
    assert run.evaluate(4).return_mean == pytest.approx(0.8)
    network = run.agent.online
    assert (network.value_head is not None) == (base == "dueling_dqn")
    assert (network.torso.memory.size > 0) == (base == "drqn")


def test_ddn_without_penalty_takes_risky_branch(train):
    run = train(
        f"{DDN_ON_RISKY_CHOICE} agent.shield=false steps=1000 agent.penalty=0 agent.failure_reward=-2"
    )
    assert run.evaluate(4).return_mean == 1


@for_both_estimators
def test_ddn_learns_identically_from_recorded_actions(estimator):
    settings = {"agent.danger": estimator, "agent.learn_from": 100, "agent.update_every": 8, "env.count": 2}
    live_agent, offline_agent = train_live_and_from_recording(memrl.config("ddn_sdrl", "gym", settings), 120)
    assert offline_agent.danger_cache.array.max() > 0
    np.testing.assert_array_equal(offline_agent.danger_cache.array, live_agent.danger_cache.array)
    torch.testing.assert_close(offline_agent.online.state_dict(), live_agent.online.state_dict())


@for_both_estimators
def test_ddn_trains_on_atari_with_lost_lives_and_wrapped_replay_buffer(train, estimator):
    run = train(
        f"agent=ddn_sdrl env=atari env.game=breakout env.count=2 steps=400 agent.danger={estimator} "
        "agent.replay=150 agent.learn_from=200 agent.update_every=20"
    )
    assert run.summary["failures"] > run.summary["episodes"]
    assert run.agent.danger_cache.array.max() > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env.id=Acrobot-v1", r"env\.failure=termination"),
        ("agent.penalty=2 agent.failure_reward=-1", "failing early would increase the return"),
        ("agent.discount=1", r"set agent\.failure_reward"),
        ("agent.cut_at_failure=false", "ends ddn_sdrl's return"),
        ("agent.replay=100 agent.safety_distance=60", r"agent\.safety_distance"),
    ],
)
def test_ddn_rejects_invalid_settings_before_creating_run_directory(train, tmp_path, settings, message):
    with pytest.raises(memrl.InputError, match=message):
        train(f"agent=ddn_sdrl env=gym {settings}", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_ddn_learns_cartpole_with_half_the_failures_of_dqn(train):
    ddn_run, dqn_run = (train(f"agent={agent} env=gym seed=7") for agent in ("ddn_sdrl", "dqn"))
    assert ddn_run.summary["failures"] <= dqn_run.summary["failures"] / 2
    assert ddn_run.evaluate(20).return_mean > 400
