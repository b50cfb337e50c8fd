# @package _global_
# These networks are too small to benefit much from a second thread, which is very slow under CPU contention.
threads: 1
