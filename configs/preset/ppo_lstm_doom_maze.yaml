# @package _global_
# `steps` is chosen to match the wall-clock time of neural_map.
steps: 950_000
agent:
  anneal_until: 950_000
