# @package _global_
# `steps` is chosen to match the wall-clock time of neural_map.
steps: 3_300_000
agent:
  anneal_until: 3_300_000
  sequence: 32
