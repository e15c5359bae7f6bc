"""Settings: what exists, what is allowed, and how config files are read. No JAX."""
