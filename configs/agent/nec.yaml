# @package _global_
# For Gymnasium IDs, and for any env without a specific preset.
agent:
  encoder: fixed
  key_loss: none
  key_size: 64
  neighbours: 16
  revisit: append
  horizon: 1
  write_every: 32
  round_every: 2_000
  plan_sweeps: 100
  distance_cost: 0.3
  epsilon: 0.1
  epsilon_from: 2_000
  epsilon_until: 2_000
  eval_epsilon: 0.0
  hold: 8
