"""From a config to a model, its data and its loss."""
