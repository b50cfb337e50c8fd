"""Settings and factories shared by the tests of the episodic agents and the danger estimators."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import memrl

ATTENTION_TABLE = f"{Path(__file__).parents[2] / 'examples' / 'attention_table.py'}:AttentionTable"
AttentionTable = runpy.run_path(ATTENTION_TABLE.rpartition(":")[0])["AttentionTable"]

# Uniformly random in training, and greedy in evaluation.
RANDOM_POLICY = "agent.epsilon_start=1 agent.epsilon_from=1M agent.epsilon_until=1M agent.eval_epsilon=0"
RANDOM_POLICY_WITHOUT_REPEATS = f"{RANDOM_POLICY} agent.hold=1"
NEC_WITH_LEARNED_KEYS = (
    "agent=nec env=helpers.components:Corridor agent.encoder=small agent.key_size=8 agent.unit_keys=true "
    "agent.history=3 agent.key_loss=temporal agent.learning_rate=0.01 agent.temporal_updates=5 "
    "agent.round_every=200"
)
DDN_ON_RISKY_CHOICE = (
    "agent=ddn_sdrl env=helpers.components:RiskyChoice env.count=4 agent.learn_from=40 agent.target_every=40 "
    f"agent.learning_rate=0.005 agent.horizon=1 agent.reward_unit=1 {RANDOM_POLICY}"
)
DDN_ON_LIFE_COUNTER = (
    "agent=ddn_sdrl env=helpers.components:LifeCounter env.count=1 agent.learn_from=1M agent.reward_unit=1"
)

for_both_estimators = pytest.mark.parametrize("estimator", ["dnd", "network"])


def make_two_entry_dnd(**settings):
    memory = memrl.DND(2, **settings)
    memory.write([[1.0, 0.0], [0.0, 2.0]], [10.0, 20.0], sources=[7, 8])
    return memory


def make_attention_table(key_size, actions, **settings):
    return AttentionTable(AttentionTable.Settings(**settings), key_size, actions, torch.device("cpu"))


def read_dangers(agent, *observations):
    return agent.danger.read(np.array(observations, np.float32)).value.numpy()


def train_live_and_from_recording(config, step_count):
    """Return two agents: one acted in the env, and the other saw only its steps and actions."""
    env = config.env_class(config.env)
    episodes = memrl.Episodes(env, config.env.count, 0)
    context = memrl.Context(env.spec, config.env.count, torch.device("cpu"), seed=0)
    agents = []
    for _ in range(2):
        torch.manual_seed(0)
        agents.append(config.agent_class(config.agent, context))
    live_agent, offline_agent = agents
    carry = live_agent.initial(config.env.count)
    mode = memrl.Mode(np.random.default_rng(0), training=True)
    for _ in range(step_count):
        step = episodes.step
        with torch.no_grad():
            decision = live_agent.act(step, carry, mode)
        carry = decision.carry
        outcome, _ = episodes.advance(decision.action)
        for agent, observed in (live_agent, decision), (offline_agent, memrl.Decision(decision.action)):
            agent.steps += config.env.count
            agent.observe(step, observed, outcome)
            agent.learn()
    return live_agent, offline_agent
