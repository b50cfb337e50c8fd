# @package _global_
agent:
  noise: 1.5 # with 0.6 or less, the agent never reaches the mountain_car goal
