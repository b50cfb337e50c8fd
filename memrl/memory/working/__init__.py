"""Working memories, whose state lasts for one episode."""
