"""Sparse-reward continuous control. Importing this package registers its tasks with Gymnasium."""

from .env import Sparse, SparseSettings

__all__ = ["Sparse", "SparseSettings"]
