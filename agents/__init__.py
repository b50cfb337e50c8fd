"""The built-in agents. Each module combines a learner with memories."""
