"""Encoder-decoders for other sources and targets than translation's."""
