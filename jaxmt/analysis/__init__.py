"""Tables made from finished runs. No JAX."""
