"""Memory Q-networks (Oh et al. 2016). Their presets in configs/agent/ select the attention context."""

from memrl.learners.dqn import ReplayQAgent


class MQN(ReplayQAgent):
    """DQN with attention over recent frames, queried by the current frame. Needs discrete actions."""


class RMQN(ReplayQAgent):
    """MQN whose attention query comes from an LSTM. Needs discrete actions."""


class FRMQN(ReplayQAgent):
    """RMQN whose LSTM also receives the previous attention output. Needs discrete actions."""
