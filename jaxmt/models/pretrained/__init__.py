"""Converters from other libraries' models, one for each family."""
