"""Only `observe` writes training data, for live and for recorded steps."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from memrl.agents.ppo import RecurrentPPO

import memrl
from memrl.testing.assertions import format_changed_names, snapshot_state
from memrl.training.collector import Collector
from memrl.training.factory import make_agent
from memrl.utils.pytree import tree_reset

MAZE = {"env.count": 3, "env.max_steps": 7, "env.size": 5, "agent.embedding": 8, "agent.sequence": 4}
DQN = MAZE | {
    "agent.burn_in": 2,
    "agent.batch": 8,
    "agent.learn_from": 30,
    "agent.update_every": 12,
    "agent.replay": 200,
    "agent.reward_clip": 0.01,
}
PPO = MAZE | {"agent.rollout": 36, "agent.batch": 12, "agent.epochs": 1}
SGDPG = {"agent.rollout": 4, "agent.explorer_rollout": 40, "agent.hidden": [8]}
TORSO_CASES = {
    "dqn": ("dqn", "goal_search", DQN),
    "drqn": ("drqn", "goal_search", DQN),
    "dqn_reward_sum": ("dqn", "goal_search", DQN | {"agent.memory": f"{__name__}:RewardSumMemory"}),
    "ppo": ("ppo", "goal_search", PPO),
    "ppo_composite": ("neural_map", "goal_search", PPO | {"agent.memories.recent": "lstm"}),
}
CASES = TORSO_CASES | {
    "ddpg": ("ddpg", "sparse", {"env.count": 2}),
    "sgdpg": ("sgdpg", "sparse", SGDPG),
}
STEP_COUNT = 30


class RewardSumMemory(memrl.WorkingMemory):
    """Depends on `Step.reward`, so its state shows whether the rewards were clipped."""

    size = 1

    def __init__(self, settings, inputs, env):
        super().__init__()

    def initial(self, count):
        return torch.zeros(count, 1)

    def forward(self, x, state, step):
        state = state + torch.from_numpy(step.reward).to(state)[:, None]
        return memrl.Read(state), state


def make_collector(agent_name, env_name, overrides):
    config = memrl.config(agent_name, env_name, overrides, device="cpu")
    env = config.env_class(config.env)
    torch.manual_seed(0)
    episodes = memrl.Episodes(env, config.env.count, 0)
    return Collector(make_agent(config, env.spec), episodes, np.random.default_rng(0))


def train_on_live_and_recorded_steps(case, is_live=lambda time: False):
    """Return an agent that acted in the env, and an initially equal one that only observed those steps."""
    collector = make_collector(*CASES[case])
    observer = make_collector(*CASES[case]).agent
    for time in range(STEP_COUNT):
        rng = copy.deepcopy(collector.rng)
        carry = tree_reset(
            collector.carry, observer.initial(collector.episodes.count), collector.episodes.step.first
        )
        step, decision, outcome, _ = collector.collect_step(training=True)
        collector.agent.learn()
        recorded_decision = memrl.Decision(decision.action)
        if is_live(time):
            with torch.no_grad():
                recorded_decision = observer.act(
                    observer.mask_step(step), carry, memrl.Mode(rng, training=True)
                )
        observer.steps += len(step.id)
        observer.observe(observer.mask_step(step), recorded_decision, observer.mask_step(outcome))
        observer.learn()
    return collector.agent, observer


@pytest.mark.parametrize("case", CASES)
def test_act_does_not_modify_agent_in_training(case):
    collector = make_collector(*CASES[case])
    agent = collector.agent
    for _ in range(8):  # reaches SGDPG's explorer rollout
        collector.collect_step(training=True)
        agent.learn()
    before = snapshot_state(agent)
    with torch.no_grad():
        step = agent.mask_step(collector.episodes.step)
        agent.act(step, collector.carry, memrl.Mode(np.random.default_rng(0), training=True))
    assert not format_changed_names(before, snapshot_state(agent))


@pytest.mark.parametrize("is_live", [lambda time: False, lambda time: time % 3], ids=["never", "sometimes"])
@pytest.mark.parametrize("case", TORSO_CASES)
def test_observe_of_recorded_steps_matches_live_training(case, is_live):
    live_agent, observer = train_on_live_and_recorded_steps(case, is_live)
    assert not format_changed_names(snapshot_state(live_agent), snapshot_state(observer))


def test_sgdpg_observe_recovers_samples_from_actions():
    live_agent, observer = train_on_live_and_recorded_steps("sgdpg")
    assert len(live_agent.pre_tanh_samples) == STEP_COUNT - SGDPG["agent.rollout"]
    np.testing.assert_allclose(observer.pre_tanh_samples, live_agent.pre_tanh_samples, atol=1e-4)


@pytest.mark.parametrize("case", ["drqn", "ppo"])
def test_observe_after_act_does_not_rerun_torso(case):
    collector = make_collector(*CASES[case])
    torso = collector.agent.torso if case == "ppo" else collector.agent.online.torso
    calls = []
    torso.register_forward_hook(lambda *arguments: calls.append(arguments))
    collector.collect_step(training=True)
    assert len(calls) == 1


def test_ppo_observe_stores_sampled_action_if_executed_action_differs():
    collector = make_collector(*CASES["ppo"])
    agent = collector.agent
    step = agent.mask_step(collector.episodes.step)
    with torch.no_grad():
        decision = agent.act(step, None, memrl.Mode(np.random.default_rng(0), training=True))
    executed = dataclasses.replace(decision, action=(decision.action + 1) % agent.context.env.action_count)
    outcome, _ = collector.episodes.advance(executed.action)
    agent.observe(step, executed, agent.mask_step(outcome))
    assert agent.rollout.columns["action"][0].tolist() == decision.action.tolist()


class InvertedObservationPPO(RecurrentPPO):
    def act(self, step, carry, mode):
        decision = super().act(dataclasses.replace(step, observation=1 - step.observation), carry, mode)
        return memrl.Decision(decision.action, decision.carry)


def test_ppo_observe_stores_step_that_network_saw_if_subclass_rebuilds_decision():
    collector = make_collector(InvertedObservationPPO, "goal_search", PPO)
    step = collector.collect_step(training=True)[0]
    np.testing.assert_array_equal(collector.agent.rollout.steps["observation"][0], 1 - step.observation)
