"""Deep Q-network variants. They differ only in their presets, which are in configs/agent/."""

from memrl.learners.dqn import ReplayQAgent


class DQN(ReplayQAgent):
    """Double, n-step Q-learning from replay, with no memory. Needs discrete actions."""


class DuelingDQN(ReplayQAgent):
    """DQN with separate value and advantage heads. Needs discrete actions."""


class DRQN(ReplayQAgent):
    """DQN with an LSTM, stored states and burn-in. Needs discrete actions."""
