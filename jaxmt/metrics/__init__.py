"""Scores and statistical tests. Nothing here imports JAX."""
