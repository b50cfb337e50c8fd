import numpy as np
import pytest
import torch

import memrl
from memrl.training.collector import Collector

SMALL_PPO = (
    "env.count=16 agent.rollout=128 agent.sequence=8 agent.batch=64 agent.embedding=16 agent.hidden=16"
)
DELAYED_CUE = "env=helpers.components:DelayedCue"


def train_delayed_cue(train, memory):
    """Return the success rate of the greedy policy."""
    run = train(
        f"agent=ppo agent.memory={memory} {DELAYED_CUE} {SMALL_PPO} env.count=32 steps=8192 "
        "agent.rollout=256 agent.batch=256 agent.anneal_until=9000 agent.learning_rate=0.004 "
        "agent.barrier_weight=0.1 agent.products=16"
    )
    return memrl.evaluate(run, {"agent.eval_temperature": 0}).success_rate


@pytest.mark.parametrize("memory", ["lstm", "neural_map", "window", "dnc"])
def test_ppo_replayed_policy_matches_acting_policy(train, memory):
    """With constant weights every ratio is 1, unless a state, a pose or a reset is replayed incorrectly."""
    run = train(
        f"agent=ppo agent.memory={memory} env=goal_search env.max_steps=13 {SMALL_PPO} steps=16 "
        "agent.rollout=256 agent.learning_rate=0 agent.epochs=1 agent.pose=true"
    )
    agent = run.agent
    agent.actor[-1].weight.detach().normal_()  # so that the policy depends on the state
    agent.rollout.clear()
    env = run.config.env_class(run.config.env)
    collector = Collector(agent, memrl.Episodes(env, 16, 0), np.random.default_rng(0))
    divergences = []
    for _ in range(32):
        collector.collect_step(training=True)
        if metrics := agent.learn():
            divergences.append(metrics["policy/kl"])
    assert divergences == pytest.approx([0, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("env", "last_observation", "expected_value"),
    [
        pytest.param("LifeCounter", [5], 2, id="truncated"),  # 1 + 1/2 + 1/4 + ...
        pytest.param("DelayedCue", np.eye(6)[4], 0.5, id="terminal"),  # the reward of a random choice
    ],
)
def test_ppo_bootstraps_only_at_truncation(train, env, last_observation, expected_value):
    agent = train(
        f"agent=ppo env=helpers.components:{env} {SMALL_PPO} steps=5120 agent.anneal_until=5120 "
        "agent.learning_rate=0.01 agent.discount=0.5 agent.reward_clip=1"
    ).agent
    with torch.no_grad():
        features, _, _ = agent.torso(memrl.Step.start(np.float32([last_observation])), None)
        assert agent._compute_values(features).item() == pytest.approx(expected_value, abs=0.15)


@pytest.mark.parametrize("memory", ["lstm", "gru", "trace", "neural_map", "window", "dnc"])
def test_ppo_solves_delayed_cue_with_memory(train, memory):
    assert train_delayed_cue(train, memory) == 1


def test_ppo_fails_delayed_cue_without_memory(train):
    assert train_delayed_cue(train, "none") < 0.65


def test_ppo_log_barrier_bounds_min_action_probability(train):
    def compute_min_probability(barrier_weight):
        run = train(
            f"agent=ppo env=helpers.components:Corridor env.length=2 {SMALL_PPO} steps=2560 "
            f"agent.learning_rate=0.01 agent.entropy_weight=0 agent.barrier_weight={barrier_weight}"
        )
        step = memrl.Episodes(run.config.env_class(run.config.env), 16, 0).step
        with torch.no_grad():
            return run.agent.act(step, None, memrl.Mode(run.agent.rng, training=False)).values.min()

    assert compute_min_probability(0) < 0.002
    assert compute_min_probability(0.3) > 0.02


@pytest.mark.parametrize(("overrides", "expected"), [("", False), ("agent.pose=true", True)])
def test_ppo_uses_pose_only_if_enabled(train, overrides, expected):
    assert train(f"agent=ppo_lstm {DELAYED_CUE} {SMALL_PPO} steps=16 {overrides}").agent.uses_pose == expected


def test_ppo_with_pose_rejects_env_without_pose(train):
    with pytest.raises(memrl.InputError, match="needs a pose"):
        train("agent=ppo env=gym agent.pose=true")


def test_ppo_resume_can_extend_anneal_until(train):
    run = train(f"agent=ppo env=gym {SMALL_PPO} steps=128 agent.anneal_until=128 agent.learning_rate=0.01")
    resumed = memrl.resume(run.path, {"agent.anneal_until": 512}, steps=256, quiet=True)
    assert run.agent.network_optimizer.adam.param_groups[0]["lr"] == pytest.approx(0.0005)
    assert resumed.agent.network_optimizer.adam.param_groups[0]["lr"] == pytest.approx(0.00525)
