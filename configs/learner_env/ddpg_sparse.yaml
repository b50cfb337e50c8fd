# @package _global_
agent:
  n_step: 10 # propagates a sparse reward to earlier steps
  saturation_cost: 0.001 # otherwise tanh saturates and blocks the gradient before the first reward
