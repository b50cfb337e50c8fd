# @package _global_
agent:
  rollout: 200 # limits the steps spent on evaluating an untrained actor
  explorer_rollout: 1000 # long enough to reach distant states
