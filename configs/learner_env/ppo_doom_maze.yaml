# @package _global_
# `steps` is chosen to match the wall-clock time of neural_map.
log_every: 10_000
env:
  count: 32
  smallest: 2
  curriculum: 400_000
steps: 1_050_000
agent:
  anneal_until: 1_050_000
  pose: true
  products: 64
  rollout: 2048
  batch: 512
  epochs: 3
  value_weight: 2.0
  barrier_weight: 0.003
  eval_temperature: 1.0
