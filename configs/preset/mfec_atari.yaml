# @package _global_
agent:
  replay: 400_000 # returns are truncated unless all unfinished episodes fit in half the buffer
env:
  count: 8
