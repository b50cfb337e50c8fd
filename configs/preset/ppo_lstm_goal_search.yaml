# @package _global_
# `steps` is chosen to match the wall-clock time of neural_map.
steps: 10_500_000
agent:
  anneal_until: 10_500_000
