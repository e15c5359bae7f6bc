"""The parts of neural models. They take plain arguments: no config, path or text."""
