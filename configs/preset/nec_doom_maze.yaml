# @package _global_
defaults:
  - nec_vizdoom
  - _self_

threads: 2
agent:
  encoder: small
  round_every: 10_000
  temporal_updates: 200
  epsilon_from: 10_000
  epsilon_until: 10_000
  distance_cost: -3.0 # a random policy rarely finds the exit, so planning favours novel states
