"""Envs, agents and functions that several test modules share."""
