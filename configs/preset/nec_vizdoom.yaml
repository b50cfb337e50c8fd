# @package _global_
agent:
  encoder: tiny
  key_size: 32
  unit_keys: true
  history: 12
  key_loss: temporal
  learning_rate: 0.001
  batch: 128
  discount: 0.98
  replay: 300_000
  round_every: 3_000
  temporal_updates: 80
  temperature: 0.05
  distance_cost: 0.0 # before the first reward, any cost would confine the agent to visited states
  epsilon_from: 3_000
  epsilon_until: 3_000
  eval_epsilon: 0.1
