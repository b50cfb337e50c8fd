# @package _global_
defaults:
  - dqn_doom_maze
  - _self_

env:
  task: hazard # the only task with failures
agent:
  shield_margin: 0.7 # frames rarely repeat, so a danger averages several neighbours and is rarely near 1
  refresh: 1
