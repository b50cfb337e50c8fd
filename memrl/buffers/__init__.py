"""Experience buffers that learners write to and sample from."""
