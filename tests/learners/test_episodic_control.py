import numpy as np
import pytest
import torch
from helpers.episodic import NEC_WITH_LEARNED_KEYS, train_live_and_from_recording

import memrl
from memrl.training.collector import Collector

MFEC_ON_LIFE_COUNTER = (
    "agent=mfec env=helpers.components:LifeCounter env.count=1 agent.discount=0.5 agent.neighbours=1"
)


@pytest.mark.parametrize(
    ("settings", "expected_returns", "expected_successors"),
    [
        # The first life has rewards 1, 2, 3. The second has 4, 5, 6, and bootstraps at the time limit.
        (
            "agent.cut_at_failure=true agent.horizon=9",
            [2.75, 3.5, 3, 8 + 3 / 8, 8 + 3 / 4, 6 + 3 / 2],
            [1, 2, -1, 4, 5, 6],
        ),
        ("agent.cut_at_failure=false", [3.75, 5.5, 7, 8, 8, 6], [1, 2, 3, 4, 5, 6]),
    ],
)
def test_episodic_agent_writes_returns_of_episode(train, settings, expected_returns, expected_successors):
    memory = train(f"{MFEC_ON_LIFE_COUNTER} steps=6 {settings}").agent.memory
    assert memory.values[0, :6].tolist() == expected_returns
    assert memory.column("source", 0).tolist() == [0, 1, 2, 3, 4, 5]
    assert memory.column("reward", 0).tolist() == [1, 2, 3, 4, 5, 6]
    assert memory.column("successor", 0).tolist() == expected_successors


def test_episodic_agent_bootstraps_from_estimate_n_steps_later(train):
    settings = f"{MFEC_ON_LIFE_COUNTER} agent.horizon=2 agent.write_every=1"
    first_values = train(f"{settings} steps=6").agent.memory.values[0]
    second_values = train(f"{settings} steps=9").agent.memory.values[0]
    # In the first episode the memory is empty at time 2, and at time 3 the nearest entry has value 2.
    assert first_values[:2].tolist() == [1 + 2 / 2, 2 + 3 / 2 + 2 / 4]
    # In the second episode, time 2 has an entry.
    assert second_values[0].item() == 1 + 2 / 2 + first_values[2].item() / 4


def test_episodic_agent_read_details_reproduce_q_values(train):
    run = train(f"{NEC_WITH_LEARNED_KEYS} steps=300")
    episodes = memrl.Episodes(run.config.env_class(run.config.env), 10, 0)
    collector = Collector(run.agent, episodes, np.random.default_rng(0))
    previous_step, decision_without_evidence, *_ = collector.collect_step(training=False)
    step, decision, *_ = collector.collect_step(training=False, evidence=True)
    read = decision.reads["memory"]
    assert decision_without_evidence.reads["memory"].weights is None
    assert run.agent.replay.kept(read.sources.numpy().ravel()).all()
    np.testing.assert_allclose((read.weights * read.values).sum(-1), decision.values, atol=1e-6)
    trace_sources = decision.reads["trace"].sources[:, 0].numpy()
    assert (trace_sources == np.where(step.first, step.id, previous_step.id)).all()


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("mfec", {"agent.horizon": 2, "agent.write_every": 1}),
        ("nec", {"agent.round_every": 100, "agent.write_every": 2, "agent.routes": 3}),
        ("nec_paper", {"agent.horizon": 2, "agent.write_every": 1, "agent.learn_from": 200}),
    ],
)
def test_episodic_agent_learns_identically_from_recorded_actions(agent, settings):
    config = memrl.config(agent, "gym", settings | {"env.count": 2})
    live_agent, offline_agent = train_live_and_from_recording(config, step_count=120)
    assert len(offline_agent.memory) > 100
    for action in range(2):
        torch.testing.assert_close(
            offline_agent.memory.get_entries(action), live_agent.memory.get_entries(action)
        )
