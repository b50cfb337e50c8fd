# @package _global_
steps: 150_000
eval_episodes: 200
threads: 1 # the remaining cores run the ViZDoom processes
env:
  count: 16
