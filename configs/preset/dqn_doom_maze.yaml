# @package _global_
# Tuned on fixed layouts of the hazard task, with pixels as the only input.
steps: 120_000
log_every: 2_000
env:
  count: 16
  curriculum: 0
agent:
  pose: false
  encoder: tiny
  replay: 130_000
  batch: 64
  update_every: 16
  target_every: 500
  learning_rate: 0.001
  anneal_until: 160_000
  priority: 0.6
  discount: 0.98
  horizon: 6
  epsilon_from: 20_000
  epsilon_until: 90_000
  eval_epsilon: 0.05
  hold: 8
