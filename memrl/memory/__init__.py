"""Working memories, which last for an episode, and episodic memories, which last for a run."""
