"""Record an agent's memory reads and render them as an HTML report."""
