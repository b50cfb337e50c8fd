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
  name: ddpg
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
  noise: 1.5
  burst: 50
env:
  name: sparse
  count: 2
  task: point
