# @package _global_
steps: 150_000
