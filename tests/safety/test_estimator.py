"""The behaviour that both danger estimators share, including the shield."""

import numpy as np
import pytest
from helpers.components import RiskyChoice
from helpers.episodic import (
    DDN_ON_LIFE_COUNTER,
    DDN_ON_RISKY_CHOICE,
    RANDOM_POLICY,
    for_both_estimators,
    read_dangers,
)

import memrl


@for_both_estimators
def test_estimator_is_high_before_failure_and_low_at_safe_steps(train, estimator):
    agent = train(f"{DDN_ON_RISKY_CHOICE} agent.danger={estimator} agent.shield=false steps=1200").agent
    start, ledge, meadow = read_dangers(agent, RiskyChoice.START, RiskyChoice.LEDGE, RiskyChoice.MEADOW)
    assert ledge == pytest.approx([0, 1, 1], abs=0.05)
    assert meadow == pytest.approx([0, 0, 0], abs=0.05)
    assert 0.2 < start[0] < 0.91
    assert start[1:] == pytest.approx([0, 0], abs=0.05)


def test_shield_reduces_failures_of_random_policy(train):
    settings = (
        "agent=ddn_sdrl env=helpers.components:RiskyChoice env.count=1 steps=600 agent.shield_margin=0.95 "
        f"{RANDOM_POLICY}"
    )
    assert 1 <= train(settings).summary["failures"] <= 5
    assert train(f"{settings} agent.shield=false").summary["failures"] > 40


def test_shield_margin_is_strict_only_with_dense_positive_rewards(train):
    dense_reward_agent = train(f"{DDN_ON_LIFE_COUNTER} steps=12").agent
    sparse_reward_agent = train("agent=ddn_sdrl env=gym env.id=FrozenLake-v1 steps=4").agent
    assert dense_reward_agent.danger.margin == pytest.approx(0.02)
    assert sparse_reward_agent.danger.margin == pytest.approx(0.92)


def test_shield_threshold_is_relative_to_safest_action(train):
    estimator = train(f"{DDN_ON_RISKY_CHOICE} steps=4 agent.shield_margin=0.5").agent.danger
    dangers = np.array([[0, 0.49, 0.51], [0.6, 0.79, 0.81], [1, 1.000001, 1]])
    expected = [[True, True, False], [True, True, False], [True, True, True]]
    assert estimator.compute_action_mask(dangers).tolist() == expected


def test_guard_raises_if_agent_ignores_action_mask(train):
    estimator = train(f"{DDN_ON_RISKY_CHOICE} steps=200").agent.danger
    step = memrl.Step.start(np.tile(RiskyChoice.LEDGE, (2, 1)))
    mode = memrl.Mode(np.random.default_rng(0), training=False)
    with pytest.raises(memrl.InputError, match=r"mode\.allowed"):
        estimator.guard(lambda *_: memrl.Decision(np.array([1, 2])), step, None, mode)
