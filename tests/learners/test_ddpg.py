import copy
from dataclasses import dataclass

import pytest
import torch
from helpers.continuous_envs import SMALL_SGDPG
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import memrl
from memrl.learners.ddpg import ActorCritic, Batch, DDPGSettings

CPU = torch.device("cpu")
STATE_SIZE = 4


def convert_to_sequential(fused_mlp):
    layers = []
    for matrix, bias in fused_mlp.layers:
        linear = nn.Linear(*matrix.shape)
        linear.load_state_dict({"weight": matrix.T, "bias": bias})
        layers += [linear, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def minimize_loss(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@settings(max_examples=8)
@given(
    hidden=st.lists(st.integers(2, 9), max_size=3),
    action_size=st.integers(1, 3),
    saturation_cost=st.sampled_from([0.0, 0.3]),
)
def test_actor_critic_update_matches_autograd(hidden, action_size, saturation_cost):
    torch.manual_seed(0)
    ddpg_settings = DDPGSettings(hidden=hidden, tau=0.25, saturation_cost=saturation_cost, learning_rate=0.01)
    learner = ActorCritic(STATE_SIZE, action_size, ddpg_settings, CPU)
    for online, target in (learner.actor, learner.target_actor), (learner.critic, learner.target_critic):
        target.weights.copy_(online.weights.detach().normal_(std=0.5))
    actor, critic = convert_to_sequential(learner.actor), convert_to_sequential(learner.critic)
    target_actor, target_critic = copy.deepcopy(actor), copy.deepcopy(critic)
    actor_optimizer = torch.optim.Adam(actor.parameters(), 0.01)
    critic_optimizer = torch.optim.Adam(critic.parameters(), 0.01)

    for _ in range(4):
        batch = Batch(*(torch.randn(16, size) for size in (STATE_SIZE, action_size, 1, 1, STATE_SIZE)))
        next_q = target_critic(torch.cat([batch.next_state, target_actor(batch.next_state).tanh()], 1))
        q = critic(torch.cat([batch.state, batch.action], 1))
        minimize_loss(
            critic_optimizer, nn.functional.mse_loss(q, batch.reward + batch.discount * next_q.detach())
        )
        expected_values = critic(torch.cat([batch.state, actor(batch.state).tanh()], 1))
        saturation = (actor(batch.state).abs() - 1).relu().square().sum(1).mean()
        minimize_loss(actor_optimizer, saturation_cost * saturation - expected_values.mean())
        for target, online in (target_actor, actor), (target_critic, critic):
            for target_parameter, parameter in zip(target.parameters(), online.parameters(), strict=True):
                target_parameter.data = 0.75 * target_parameter.data + 0.25 * parameter.data

        _, values = learner.update(batch)
        torch.testing.assert_close(values, expected_values.detach(), atol=1e-4, rtol=1e-4)
        # Adam is invariant to the gradient's scale, so compare the gradient itself too.
        bias_gradient = learner.actor.gradient[-action_size:]
        torch.testing.assert_close(bias_gradient, actor[-1].bias.grad, atol=1e-5, rtol=1e-3)

    for network, expected in [
        (learner.actor, actor),
        (learner.critic, critic),
        (learner.target_actor, target_actor),
        (learner.target_critic, target_critic),
    ]:
        actual = convert_to_sequential(network)
        torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)


def test_ddpg_settings_subclass_rejects_polyak():
    with pytest.raises(memrl.InputError, match=r"CustomSettings\.polyak has no effect: rename it to tau"):

        @dataclass
        class CustomSettings(DDPGSettings):
            polyak: float = memrl.setting(0.01, "Soft update coefficient")


@pytest.mark.parametrize("agent", ["ddpg", "sgdpg agent.explorer_rollout=100 agent.trial_updates=1"])
def test_ddpg_learns_delayed_reward_with_asymmetric_bounds(train, agent):
    run = train(
        f"agent={agent} env=helpers.continuous_envs:OffsetTarget steps=2400 "
        "agent.learn_from=200 agent.tau=0.05 agent.batch=64"
    )
    assert run.evaluate(20).return_mean > -0.15  # the center of the action space returns -0.5


@pytest.mark.parametrize("env_count", [1, 7])
def test_ddpg_update_count_is_independent_of_env_count(train, env_count):
    agent = train(f"agent=ddpg env=sparse env.count={env_count} steps=210 agent.learn_from=100").agent
    assert agent.learner.actor.updates + agent.pending_updates == 55
    assert agent.pending_updates <= 5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("agent=sgdpg env=gym", "needs Box actions.*take them: ddn_sdrl, dnc, dqn,.* nec, "),
        ("agent=nec env=sparse", "needs Discrete actions.*take them: ddpg, random, sgdpg$"),
        ("agent=ddpg env=helpers.continuous_envs:UnboundedActionEnv", "finite bounds"),
        ("agent=ddpg env=helpers.continuous_envs:ImageObservationEnv", "contain images"),
        ("agent=ddpg env=sparse agent.hidden=64,0", "1 to 8192"),
        ("agent=sgdpg env=sparse env.count=4", "needs env.count=1"),
        ("agent=sgdpg env=sparse agent.replay=1000", "iteration's rollouts"),
    ],
)
def test_ddpg_rejects_incompatible_config(train, tmp_path, overrides, message):
    with pytest.raises(memrl.InputError, match=message):
        train(overrides)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "overrides",
    [
        f"{SMALL_SGDPG} agent.replay=300 agent.capacity=50",
        "agent=ddpg env=gym env.id=Hopper-v5 env.count=2 agent.learn_from=100 agent.batch=16",
    ],
    ids=["sgdpg", "ddpg"],
)
def test_ddpg_resume_matches_uninterrupted_run(train, read_csv_rows, overrides):
    uninterrupted = train(f"{overrides} steps=600")
    resumed = train(f"{overrides} steps=150")
    for steps in 200, 270, 600:  # SGDPG is interrupted in each of its roles
        resumed = memrl.resume(resumed.path, steps=steps, quiet=True, trust=True)
    assert read_csv_rows(resumed) == read_csv_rows(uninterrupted)
    assert torch.equal(resumed.agent.learner.actor.weights, uninterrupted.agent.learner.actor.weights)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "overrides", ["agent=ddpg env=sparse agent.learn_from=100", SMALL_SGDPG], ids=["ddpg", "sgdpg"]
)
def test_ddpg_resumes_across_devices(train, overrides):
    run = train(f"{overrides} steps=400 device=cuda")
    for steps, device in (800, "cpu"), (1200, "cuda"):
        resumed = memrl.resume(run.path, steps=steps, device=device, eval_episodes=1, quiet=True, trust=True)
        assert resumed.agent.learner.actor.weights.device.type == device
