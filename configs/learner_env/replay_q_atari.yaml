# @package _global_
# For 100,000 steps. Based on data-efficient Rainbow (van Hasselt et al. 2019), with a quarter of its updates.
steps: 100_000
env:
  count: 8
agent:
  encoder: efficient
  embedding: 256
  hidden: 0
  learning_rate: 0.0003
  adam_epsilon: 0.00015
  max_gradient: 10.0
  horizon: 10
  double: false # it takes 20% of the run time, and 10-step returns already limit overestimation
  priority: 0.5
  learn_from: 2_000
  target_every: 1_000
  epsilon_from: 2_000
  epsilon_until: 10_000
  epsilon: 0.01
  eval_epsilon: 0.01
  reward_clip: 1.0
  cut_at_failure: true
