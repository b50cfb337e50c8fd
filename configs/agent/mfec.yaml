# @package _global_
agent:
  key_size: 64
  neighbours: 11
  kernel: mean
  exact_match: true
  revisit: max
  discount: 1.0
  horizon: null
  cut_at_failure: false
  epsilon_start: 0.005
  epsilon: 0.005
  eval_epsilon: 0.005
