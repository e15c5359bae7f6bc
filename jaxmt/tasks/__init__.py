"""The tasks: their data, models and evaluation. `task.py` puts these together for a config."""
