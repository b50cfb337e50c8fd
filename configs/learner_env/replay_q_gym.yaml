# @package _global_
# Sparse-reward tasks such as MiniGrid need prioritized replay and the slow ε decay.
# CartPole scores higher without them.
agent:
  batch: 128
  update_every: 10
  target_every: 250
  horizon: 5
  discount: 0.98
  learning_rate: 0.001
  priority: 0.6
  anneal_until: 60_000
  epsilon_from: 1_000
  epsilon_until: 40_000
  epsilon: 0.05
  hold: 4
