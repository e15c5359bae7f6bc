"""From a user's files or a named corpus to batches of ids. Nothing here imports JAX."""
