# @package _global_
threads: 1
agent:
  encoder: centred
  neighbours: 12
  kernel: relative
  revisit: blend
  alpha: 0.3
  discount: 0.95
  horizon: 100
  write_every: 25
  replay: 300_000
  round_every: 4_000
  round_growth: 1.0
  plan_sweeps: 0
  epsilon_from: 4_000
  epsilon_until: 4_000
  epsilon: 0.0
  routes: 100
env:
  count: 4
  stack: 2
