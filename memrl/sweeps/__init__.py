"""Hyperparameter sweeps, on the local machine or on a Ray cluster.

Importing this package does not import torch, so that the Ray task that supervises a run uses little memory.
"""

from memrl.sweeps.results import Sweep
from memrl.sweeps.runner import sweep

__all__ = ["Sweep", "sweep"]
