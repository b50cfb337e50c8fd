# @package _global_
eval_episodes: 30
env:
  count: 2
