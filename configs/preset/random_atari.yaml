# @package _global_
env:
  count: 16
