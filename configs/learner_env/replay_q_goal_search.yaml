# @package _global_
# Tuned for frmqn. `steps` is chosen to match the wall-clock time of neural_map.
log_every: 20_000
env:
  count: 128
steps: 2_800_000
agent:
  anneal_until: 2_800_000
  pose: true
  skip: true
  products: 64
  hidden: 64
  dueling: true
  replay: 200_000
  batch: 1024
  burn_in: 4
  horizon: 5
  update_every: 512
  target_every: 10_000
  learning_rate: 0.002
  epsilon_from: 0
  epsilon_until: 100_000
  epsilon: 0.05
  eval_epsilon: 0.01
