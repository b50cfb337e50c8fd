"""Presets: where an agent, an env, or an agent on an env departs from the declared defaults."""
