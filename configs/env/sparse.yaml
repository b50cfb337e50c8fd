# @package _global_
steps: 100_000
eval_episodes: 20
