import pytest
import torch
from helpers.episodic import RANDOM_POLICY_WITHOUT_REPEATS

BANDIT = "agent=nec_paper env=helpers.components:NoisyFeatureBandit"


def test_return_regression_learns_relevant_feature(train):
    settings = (
        f"{BANDIT} steps=2000 agent.key_size=8 agent.capacity=150 agent.learn_from=100 agent.neighbours=10 "
        f"agent.update_every=5 {RANDOM_POLICY_WITHOUT_REPEATS}"
    )
    assert train(f"{settings} agent.learning_rate=0.003").evaluate(100).success_rate > 0.95
    assert train(f"{settings} agent.learning_rate=0").evaluate(100).success_rate < 0.85


@pytest.mark.parametrize("env_count", [1, 3, 12])
def test_return_regression_update_count_is_independent_of_env_count(train, env_count):
    optimizer = train(
        f"{BANDIT} env.count={env_count} steps=120 agent.learn_from=20"
    ).agent.regression.optimizer
    assert {int(state["step"]) for state in optimizer.state.values()} == {25}


def test_temporal_contrast_embeds_adjacent_states_nearby(train):
    run = train(
        "agent=nec env=helpers.components:Corridor env.length=20 steps=1500 agent.round_every=1500 "
        "agent.encoder=small agent.key_loss=temporal agent.unit_keys=true agent.learning_rate=0.003 "
        f"agent.temporal_updates=150 {RANDOM_POLICY_WITHOUT_REPEATS}"
    )
    images = run.config.env_class(run.config.env).cell_images[
        :, None
    ]  # independent random noise for each cell
    embeddings = run.agent.key_encoder.embed_observations(images)
    nearest_cells = (torch.cdist(embeddings, embeddings) + 9 * torch.eye(20)).argmin(1)
    assert ((nearest_cells - torch.arange(20)).abs() <= 2).all()
