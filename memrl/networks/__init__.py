"""Observation encoders, output heads and other network components."""
