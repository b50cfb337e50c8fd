"""A DQN agent with a filled replay buffer, for the tests of the learner and of its buffers."""

import numpy as np

import memrl
from memrl.training.collector import Collector
from memrl.training.factory import make_agent

_ENV_COUNT = 3
_OVERRIDES = {
    "env.count": _ENV_COUNT,
    "env.max_steps": 17,
    "env.size": 5,
    "agent.embedding": 8,
    "agent.pose": True,
    # ε stays at 1.
    "agent.epsilon_from": "1M",
    "agent.epsilon_until": "1M",
}


def collect_dqn_steps(overrides, step_count=60):
    """Run a random policy without updates, with different online and target weights.

    Returns:
        The agent, and the Q-values that `act` computed at each step ID.
    """
    config = memrl.config("dqn", "goal_search", _OVERRIDES | overrides, device="cpu")
    env = config.env_class(config.env)
    agent = make_agent(config, env.spec)
    for parameter in [*agent.online.advantage_head.parameters(), *agent.target.advantage_head.parameters()]:
        parameter.detach().normal_()
    collector = Collector(agent, memrl.Episodes(env, _ENV_COUNT, 0), np.random.default_rng(0))
    q_by_id = {}
    for _ in range(step_count):
        step, decision, *_ = collector.collect_step(training=True)
        q_by_id |= dict(zip(step.id.tolist(), decision.values, strict=True))
    return agent, q_by_id
