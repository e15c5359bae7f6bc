"""Search over a step function, knowing no model."""
