"""PPO variants. Their presets in configs/agent/ select the default of `agent.memory`."""

from memrl.learners.ppo import PPOAgent


class PPO(PPOAgent):
    """Proximal Policy Optimization with no memory. Needs discrete actions."""


class RecurrentPPO(PPOAgent):
    """PPO with an LSTM. Needs discrete actions."""


class NeuralMapAgent(PPOAgent):
    """PPO with a Neural Map. Needs discrete actions and a pose."""


class DNCAgent(PPOAgent):
    """PPO with a Differentiable Neural Computer. Needs discrete actions."""
