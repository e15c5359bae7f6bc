"""The readers that take the pairs from one table."""
