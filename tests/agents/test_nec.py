"""NEC on tasks that require one of its mechanisms, each with an ablation as the control."""

import pytest
import torch
from helpers.episodic import RANDOM_POLICY_WITHOUT_REPEATS

import memrl


class FitCountingEncoder(memrl.Encoder):
    """Outputs the number of calls to `fit_to_replay`."""

    def __init__(self, settings, outputs, env):
        super().__init__()
        self.register_buffer("fit_count", torch.zeros(outputs))

    def forward(self, observations):
        return self.fit_count.repeat(len(observations), 1)

    def fit_to_replay(self, replay, rng):
        self.fit_count += 1
        return {"encoder/replay_size": len(replay)}


@pytest.mark.parametrize(("sweeps", "expected_success_rate"), [(100, 1), (0, 0)])
def test_nec_plans_path_longer_than_any_training_episode(train, sweeps, expected_success_rate):
    run = train(
        "agent=nec env=helpers.components:Corridor env.length=24 env.limit=2 steps=2000 "
        f"agent.plan_sweeps={sweeps} {RANDOM_POLICY_WITHOUT_REPEATS}"
    )
    evaluation = memrl.evaluate(run, {"env.start": 0, "env.limit": 23}, episodes=10)
    assert evaluation.success_rate == expected_success_rate


def test_nec_recalls_cue_only_with_history(train):
    settings = "agent=nec env=helpers.components:DelayedCue steps=1000 agent.round_every=500"
    assert train(f"{settings} agent.history=4").evaluate(100).success_rate == 1
    assert train(f"{settings} agent.history=0").evaluate(100).success_rate < 0.7


def test_nec_fits_custom_encoder_before_rekeying(train):
    run = train(
        "agent=nec env=helpers.components:Corridor steps=240 agent.round_every=100 "
        f"agent.encoder={__name__}:FitCountingEncoder"
    )
    assert run.agent.memory.get_entries(0).keys.unique().tolist() == [2]
    assert "encoder/replay_size" in (run.path / "metrics.jsonl").read_text()


@pytest.mark.slow
def test_nec_learns_cartpole(train):
    assert train("agent=nec env=gym env.id=CartPole-v1 seed=7").evaluate(50).return_mean > 400


@pytest.mark.slow
def test_nec_learns_my_way_home_with_ivf_index(train):
    run = train("agent=nec env=vizdoom steps=80k seed=7 threads=2")
    assert run.agent.memory.metrics()["recall"] >= 0.9
    assert run.evaluate(50).success_rate >= 0.75
