"""Action selection for exploration."""
