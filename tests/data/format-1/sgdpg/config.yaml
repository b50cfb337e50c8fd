format: 1
steps: 120
seed: 0
device: cpu
threads: 1
eval_every: 0
eval_episodes: 0
log_every: 1000
checkpoint_seconds: 120.0
agent:
  name: sgdpg
  hidden:
  - 8
  - 8
  learning_rate: 0.001
  batch: 8
  update_every: 2
  learn_from: 20
  discount: 0.99
  n_step: 10
  polyak: 0.005
  saturation_cost: 0.001
  standardise: true
  replay: 500
  rollout: 10
  explorer_rollout: 30
  trial_updates: 2
  explorer_rate: 0.001
  novelty: 1.0
  novelty_updates: 10
  novelty_discount: 0.95
  neighbours: 10
  capacity: 20000
env:
  name: sparse
  count: 1
  task: point
