import itertools
import json

import numpy as np
import pytest
import torch
from helpers.continuous_envs import SMALL_SGDPG

import memrl
from memrl.training.collector import Collector

PENDULUM_SGDPG = (
    "agent=sgdpg env=gym env.id=Pendulum-v1 agent.rollout=10 agent.explorer_rollout=20 agent.novelty=0 "
    "agent.learn_from=0 agent.trial_updates=5 steps=40 log_every=40"
)
PENDULUM_MAX_TORQUE = 2


def test_sgdpg_logs_every_rollout_with_its_role(train, read_csv_rows):
    run = train(
        "agent=sgdpg env=sparse env.task=point agent.rollout=30 agent.explorer_rollout=70 "
        "agent.trial_updates=1 steps=260"
    )
    expected = 2 * [("actor", 30), ("explorer", 50), ("explorer", 20), ("trial", 30)]
    episodes = read_csv_rows(run)
    assert [(episode["role"], int(episode["length"])) for episode in episodes] == expected
    expected_steps = list(itertools.accumulate(length for _, length in expected))
    assert [int(episode["step"]) for episode in episodes] == expected_steps
    assert not run.agent.replay.columns["terminal"].any()  # a rollout ends by truncation


def test_sgdpg_gain_is_trial_return_minus_actor_return(train, read_csv_rows):
    run = train(PENDULUM_SGDPG)
    actor_return, _, trial_return = (float(episode["return"]) for episode in read_csv_rows(run))
    metrics = json.loads((run.path / "metrics.jsonl").read_text())
    assert metrics["explorer/gain"] == pytest.approx(trial_return - actor_return, abs=1e-3)


def test_sgdpg_trains_trial_on_explorer_batch_and_rewards_explorer_with_gain(train, monkeypatch):
    run = train(PENDULUM_SGDPG)
    agent = run.agent
    initial_weights = agent.learner.actor.weights.clone()
    load_batch = agent._load_batch
    sampled_ids, explorer_updates = [], []

    def record_batch(ids):
        sampled_ids.append(set(ids))
        return load_batch(ids)

    def record_explorer_update(states, samples, advantages):
        explorer_updates.append((samples, advantages))
        return 0.0

    monkeypatch.setattr(agent, "_load_batch", record_batch)
    monkeypatch.setattr(agent.explorer, "run_gradient_steps", record_explorer_update)
    episodes = memrl.Episodes(run.config.env_class(run.config.env), 1, seed=5)
    collector = Collector(agent, episodes, np.random.default_rng(0))
    agent.replay = memrl.Replay(agent.context.env, 1000)
    step_ids, actions = [], []
    for _ in range(40):
        assert torch.equal(agent.learner.actor.weights, initial_weights)
        step, decision, *_ = collector.collect_step(training=True)
        step_ids.append(step.id[0])
        actions.append(decision.action[0, 0])
        if agent.role != "explorer":
            learner = agent.trial if agent.role == "trial" else agent.learner
            expected_action = learner.compute_actions(agent.normalize_observations(step.observation))
            assert decision.action == pytest.approx(PENDULUM_MAX_TORQUE * expected_action)
        metrics = agent.learn()

    explorer_steps = slice(10, 30)
    assert sampled_ids[0] == set(step_ids[explorer_steps])
    assert sampled_ids[1] == set(step_ids)
    assert agent.trial.actor.updates == 20 + 5
    ((samples, (reward,)),) = explorer_updates
    assert PENDULUM_MAX_TORQUE * samples.tanh()[:, 0] == pytest.approx(actions[explorer_steps], abs=1e-6)
    assert reward != 0
    assert np.sign(reward) == np.sign(metrics["explorer/gain"])


def test_compute_bonuses_is_mean_distance_to_nearest_states(train):
    agent = train(f"{SMALL_SGDPG} agent.neighbours=3 steps=420").agent
    query_ids = np.arange(30, 50)
    stored_ids = agent.memory.column("source", 0)
    queries = agent.normalize_observations(agent.replay.observations(query_ids))
    keys = agent.normalize_observations(agent.replay.observations(stored_ids))
    expected = (queries - keys.T).abs().sort().values[:, :3].mean(1)
    assert len(stored_ids) == 105
    assert agent.compute_bonuses(query_ids) == pytest.approx(expected, abs=1e-5)


def test_sgdpg_finds_sparse_reward_only_with_novelty(train, read_csv_rows):
    def count_explorer_successes(run):
        return sum(
            episode["success"] == "1" for episode in read_csv_rows(run) if episode["role"] == "explorer"
        )

    overrides = f"{SMALL_SGDPG} agent.n_step=10 agent.saturation_cost=0.001"
    with_novelty = train(f"{overrides} steps=4200")
    assert count_explorer_successes(with_novelty) > 20
    assert with_novelty.evaluate(1).success_rate == 1

    without_novelty = train(f"{overrides} steps=4200 agent.novelty=0")
    assert count_explorer_successes(without_novelty) == 0
    assert without_novelty.evaluate(1).success_rate == 0
    # The gain is always 0, so the explorer keeps its initial weights.
    initial_network = train(f"{overrides} steps=1").agent.explorer.network
    torch.testing.assert_close(
        without_novelty.agent.explorer.network.state_dict(), initial_network.state_dict()
    )


@pytest.mark.slow
def test_sgdpg_solves_sparse_mountain_car(train):
    assert train("agent=sgdpg env=sparse steps=30k seed=20").evaluate(5).success_rate == 1
