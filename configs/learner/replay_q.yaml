# @package _global_
# These networks are too small to benefit from a second thread.
threads: 1
