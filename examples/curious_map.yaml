# The corridor is too long for a random policy to reach a goal often. agent.bonus=0 disables the exploration bonus.
steps: 150k
env:
  name: i_maze
  length: 15
  count: 32
agent:
  name: curious_map.py:CuriousMap
  memory: {channels: 16, filters: 2}
  products: 32
  rollout: 1024
  batch: 512
  epochs: 2
  learning_rate: 0.003
  entropy_weight: 0
  barrier_weight: 0.01
  eval_temperature: 0.5
