"""Checks for the defects that let an agent run without an error, but stop it from learning or resuming."""

from memrl.testing.agents import check_agent
from memrl.testing.assertions import CheckFailed
from memrl.testing.memories import check_memory
from memrl.testing.stores import check_store

__all__ = ["CheckFailed", "check_agent", "check_memory", "check_store"]
