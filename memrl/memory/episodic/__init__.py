"""Episodic memories, which map keys to values for a whole run."""
