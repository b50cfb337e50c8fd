"""Checkpoint serialization, storage and migration."""
