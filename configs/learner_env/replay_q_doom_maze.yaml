# @package _global_
# Tuned for frmqn. `steps` is chosen to match the wall-clock time of neural_map.
log_every: 10_000
env:
  count: 32
  smallest: 2
  curriculum: 400_000
steps: 750_000
agent:
  anneal_until: 750_000
  pose: true
  skip: true
  products: 64
  hidden: 64
  dueling: true
  replay: 60_000
  batch: 512
  burn_in: 4
  discount: 0.95
  horizon: 8
  update_every: 256
  target_every: 2_000
  learning_rate: 0.002
  epsilon_from: 0
  epsilon_until: 30_000
  epsilon: 0.1
  eval_epsilon: 0.1
  hold: 3
