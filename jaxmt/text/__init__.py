"""Lines of text and their tokens. No JAX."""
