"""Scores and significance tests. No JAX."""
