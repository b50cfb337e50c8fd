"""The training loop, evaluation, logging and the run directory."""
