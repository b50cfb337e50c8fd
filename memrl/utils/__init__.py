"""Helpers that depend on no other part of memrl but its errors."""
