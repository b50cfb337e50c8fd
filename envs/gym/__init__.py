"""Gymnasium interoperability: `Gym` runs Gymnasium envs in memrl, and `export` does the reverse."""

from .env import Gym, GymSettings

__all__ = ["Gym", "GymSettings"]
