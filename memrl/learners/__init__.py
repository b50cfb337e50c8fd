"""Learning algorithms that the built-in agents share."""
