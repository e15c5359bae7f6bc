"""Attention of a recurrent decoder: a score, inside a window, through a normalizer."""
