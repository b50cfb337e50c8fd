import pytest
import torch
from helpers.components import RiskyChoice
from helpers.episodic import DDN_ON_RISKY_CHOICE


def test_danger_memory_read_sources_are_failing_steps(train):
    agent = train(f"{DDN_ON_RISKY_CHOICE} steps=200 agent.shield=false").agent
    read = agent.danger.read(RiskyChoice.LEDGE[None], evidence=True)
    assert agent.replay.get("failure", read.sources[0, 1].numpy()[:4]).all()
    torch.testing.assert_close((read.weights * read.values).sum(-1), read.value)


def test_danger_memory_retains_failure_after_replay_buffer_wraps(train):
    run = train(f"{DDN_ON_RISKY_CHOICE} steps=2000 agent.replay=200 agent.shield_margin=0.95")
    read = run.agent.danger.read(RiskyChoice.LEDGE[None], evidence=True)
    assert read.value[0].tolist() == pytest.approx([0, 1, 1], abs=0.01)
    assert run.summary["failures"] <= 8
    assert read.sources[0, 1, 0] < run.agent.replay.oldest


def test_danger_memory_on_images_has_valid_keys_and_bounded_size(train):
    estimator = train(
        "agent=ddn_sdrl env=doom_maze env.task=hazard env.count=2 env.threads=1 steps=800 "
        "agent.danger_capacity=50 agent.learn_from=100 agent.batch=16"
    ).agent.danger
    entries = estimator.memory.get_entries(2)
    assert estimator.memory.sizes == [50, 50, 50]
    torch.testing.assert_close(entries.keys, estimator.key_encoder.encode_steps(entries.sources))


def test_danger_memory_rekeys_with_standardized_features(train):
    estimator = train("agent=ddn_sdrl env=gym steps=900").agent.danger
    entries = estimator.memory.get_entries(0)
    torch.testing.assert_close(entries.keys, estimator.key_encoder.encode_steps(entries.sources))
    assert entries.keys.std(0).tolist() == pytest.approx([1] * 4, abs=0.35)
