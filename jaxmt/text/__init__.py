"""Reading lines of text, and splitting them into tokens. Nothing here imports JAX."""
