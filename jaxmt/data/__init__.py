"""Corpora and batches. No JAX."""
