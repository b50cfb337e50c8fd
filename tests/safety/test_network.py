import numpy as np
import pytest
import torch
from helpers.episodic import DDN_ON_RISKY_CHOICE


def test_danger_network_target_is_one_at_failure_and_bootstraps_before_it(train):
    agent = train(f"{DDN_ON_RISKY_CHOICE} agent.danger=network steps=40 agent.shield=false").agent
    estimator = agent.danger
    critical_ids = estimator.critical_ids
    with torch.no_grad():
        estimator.target.head[-1].weight.zero_()
        estimator.target.head[-1].bias.copy_(torch.tensor([0.1, 0.5, 0.2]).logit())
    is_on_ledge = agent.replay.observations(critical_ids)[:, 1] == 1
    assert len(critical_ids) > 0
    assert is_on_ledge.mean() == 0.5
    assert estimator.compute_targets(critical_ids).numpy() == pytest.approx(
        np.where(is_on_ledge, 1, 0.9 * 0.5)
    )


def test_danger_network_blocks_no_action_before_training(train):
    estimator = train("agent=ddn_sdrl env=gym agent.danger=network steps=100").agent.danger
    dangers = estimator.read(10 * np.eye(4, dtype=np.float32)).value.numpy()
    assert estimator.compute_action_mask(dangers).all()
