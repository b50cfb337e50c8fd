# @package _global_
# `steps` is chosen to match the wall-clock time of neural_map.
log_every: 50_000
env:
  count: 128
steps: 28_000_000
agent:
  anneal_until: 28_000_000
  pose: true
  products: 64
  rollout: 8192
  sequence: 64
  batch: 2048
  epochs: 2
  learning_rate: 0.003
  gae_lambda: 0.9
  entropy_weight: 0.0
  barrier_weight: 0.007
  eval_temperature: 0.5
