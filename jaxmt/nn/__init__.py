"""Model parts. They take plain arguments: no config, path or text."""
